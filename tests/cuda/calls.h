/* What every entry point of the stand-in driver starts with. */
#pragma once

#include <cuda.h>

#include <mutex>
#include <set>

#include "standin.h"

namespace standin
{

/* Holds the driver's lock, and checks that the thread has a context. */
class call
{
  public:
    explicit call(const char *name, bool needs_context = true);

    /* Counts the call, and gives the error that it is to fail with, if any. Calls that free
     * something never ask. */
    CUresult failure();

  private:
    std::lock_guard<std::recursive_mutex> lock;
    const char *name;
};

#define CALL_THAT_FREES() standin::call this_call(__func__)
#define CALL(...)                                     \
    standin::call this_call(__func__, ##__VA_ARGS__); \
    if (CUresult failure = this_call.failure())       \
    return failure

inline void require(bool holds, const char *what)
{
    if (!holds)
        violation("%s", what);
}

/* Objects that must be gone when the last reference to the context is. */
extern size_t live_objects;

/* The error that lost the device, if it is lost. */
extern CUresult sticky;

/* The live handles of one kind. */
template <class T> class handles
{
  public:
    T *make(T value = {})
    {
        live_objects++;
        return *live.insert(new T(std::move(value))).first;
    }

    T &operator[](T *handle)
    {
        require(live.count(handle), "a handle is null, destroyed or of another kind");
        return *handle;
    }

    CUresult destroy(T *handle)
    {
        delete &(*this)[handle];
        live.erase(handle);
        live_objects--;
        return CUDA_SUCCESS;
    }

  private:
    std::set<T *> live;
};

/* streams.cpp */
CUresult enqueue(CUstream stream, std::function<void()> work);

/* driver.cpp: checks a launch, and copies its arguments. */
std::function<void()> prepare_launch(const CUDA_KERNEL_NODE_PARAMS &launch);

} // namespace standin
