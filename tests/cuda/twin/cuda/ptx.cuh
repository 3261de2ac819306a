/* The host's twin of kernels/cuda/ptx.cuh, and of what nvcc has built in. */
#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "f16.h"
#include "standin.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads standin::meet_block
#define threadIdx standin::thread_index
#define blockIdx standin::block_index
#define UNROLL

/* For the copy of the kernels that faults.py makes. */
inline const long planted_fault = standin::setting("STANDIN_FAULT", 0);

struct alignas(8) float2 {
    float x, y;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

#define make_float2(...) (float2{__VA_ARGS__})
#define make_float4(...) (float4{__VA_ARGS__})
#define make_uint2(...) (uint2{__VA_ARGS__})
#define make_uint4(...) (uint4{__VA_ARGS__})

inline uint32_t min(uint32_t a, uint32_t b)
{
    return std::min(a, b);
}

inline uint32_t max(uint32_t a, uint32_t b)
{
    return std::max(a, b);
}

inline float rsqrtf(float x)
{
    return 1 / std::sqrt(x);
}

inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

inline uint32_t __float_as_uint(float x)
{
    return __builtin_bit_cast(uint32_t, x);
}

/* Every access is checked against the allocation or the array, and may be counted. */
template <class T> struct checked_array {
    T *elements;
    size_t count;
    uint64_t address; /* 0: it is shared memory */
    unsigned binding;

    __attribute__((always_inline)) T &operator[](size_t index) const
    {
        if (index >= count)
            standin::violation("a kernel uses element %zu of %zu", index, count);
        if (standin::is_counting && address)
            standin::count_global(binding, address + index * sizeof(T), sizeof(T));
        else if (standin::is_counting)
            standin::count_shared(elements + index, sizeof(T));
        return elements[index];
    }
};

template <class T> using global_array = checked_array<T>;
template <class T> using shared_array = checked_array<T>;

template <class T> checked_array<T> open_global(unsigned binding, uint64_t address)
{
    if (address % alignof(T))
        standin::violation("a kernel's buffer is misaligned");
    standin::region region = standin::resolve(address, 1);
    return {reinterpret_cast<T *>(region.start), region.bytes / sizeof(T), address, binding};
}

template <class T, size_t count> checked_array<T> open_shared(T (&array)[count])
{
    standin::claim_shared(array, sizeof(array));
    return {array, count, 0, 0};
}

#define GLOBAL_ARRAY(type, binding, address) open_global<type>(binding, address)
#define SHARED_ARRAY(array) open_shared(array)

inline float2 ptx_unpack_f16(uint32_t word)
{
    return {standin::from_f16(word), standin::from_f16(word >> 16)};
}

inline uint32_t ptx_pack_f16(float x, float y)
{
    return standin::to_f16(x) | standin::to_f16(y) << 16;
}
