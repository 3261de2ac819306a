/* Every kernel, as one CUDA module. */
#include "cuda/dialect.cuh"

#include "abi/kernels.h"
#include "cuda/entries.h"

#define READ_MEMBER(index, type, name) const global_array<const type> name;
#define WRITE_MEMBER(index, type, name) const global_array<type> name;
#define ARRAY_MEMBER(type, name, count) const shared_array<type> name;
#define CONSTANT_MEMBER(number, NAME, name) const uint NAME;

#define ARRAY_STORAGE(type, name, count) __shared__ __align__(16) type name##_storage[count];

#define READ_VALUE(index, type, name) , GLOBAL_ARRAY(const type, index, buffers.at[index])
#define WRITE_VALUE(index, type, name) , GLOBAL_ARRAY(type, index, buffers.at[index])
#define ARRAY_VALUE(type, name, count) , SHARED_ARRAY(name##_storage)
#define CONSTANT_VALUE(number, NAME, name) , constants.name

#include "bodies.cuh" /* entry.cuh.in for each kernel */

/* All is inlined, so a fixed constant is as good as a literal. */
#define FIX(name, value) constants.name = (value);
#define ENTRY(kernel, symbol, fixed)                                                             \
    extern "C" __global__ void __launch_bounds__(TD_GROUP_SIZE)                                  \
        symbol(kernel##_kernel::args_type args, td_constants constants, td_cuda_buffers buffers) \
    {                                                                                            \
        fixed kernel##_kernel::enter(args, constants, buffers);                                  \
    }
TD_CUDA_ENTRY_LIST(ENTRY, FIX)
