/* Every kernel, as one CUDA module. */
#include <type_traits>

#include "cuda/dialect.cuh"

#include "abi/kernels.h"
#include "cuda/entries.h"

#define READ_MEMBER(index, type, name) const global_array<const type> name;
#define WRITE_MEMBER(index, type, name) const global_array<type> name;
#define ARRAY_MEMBER(type, name, count) const shared_array<type> name;
#define CONSTANT_MEMBER(number, NAME, name) const uint NAME;

#define ARRAY_STORAGE(type, name, count) __shared__ __align__(16) type name##_storage[count];

#define READ_VALUE(index, type, name) , GLOBAL_ARRAY(const type, name, buffers.at[index])
#define WRITE_VALUE(index, type, name) , GLOBAL_ARRAY(type, name, buffers.at[index])
#define ARRAY_VALUE(type, name, count) , SHARED_ARRAY(name##_storage)
#define CONSTANT_VALUE(number, NAME, name) , constants.name

#include "bodies.cuh" /* entry.cuh.in for each kernel */

/* The blocks that an SM must have registers for; 0 leaves that to ptxas, which would spill from the
 * large kernels to fit one block more. */
template <class Kernel> constexpr uint least_blocks(uint inputs, uint head_dim, uint codes)
{
    if (std::is_same_v<Kernel, norm_kernel>) /* or it would wait for some loads, to reuse theirs */
        return inputs == 1U ? 0U : 2U;
    if (std::is_same_v<Kernel, gemv_kernel>)
        return inputs == 1U ? 4U : inputs == 4U ? 3U : 2U;
    if (std::is_same_v<Kernel, gemm_matrix_int8_kernel> && codes != 0U) /* it looks up a book too */
        return 2U;
#if __CUDA_ARCH__ == 750 /* its shared memory holds only two */
    if (std::is_same_v<Kernel, gemm_matrix_int8_kernel>)
        return 2U;
#endif
    if (std::is_same_v<Kernel, gemm_kernel> || std::is_same_v<Kernel, gemm_int8_kernel> ||
        std::is_same_v<Kernel, gemm_matrix_kernel> ||
        std::is_same_v<Kernel, gemm_matrix_int8_kernel>)
        return inputs < 64U ? 3U : 2U;
    if (std::is_same_v<Kernel, attention_grouped_kernel> ||
        std::is_same_v<Kernel, attention_decode_kernel>)
        return inputs == 4U ? 3U : 2U;
    if (std::is_same_v<Kernel, attention_tiled_kernel> ||
        std::is_same_v<Kernel, attention_prompt_kernel> || std::is_same_v<Kernel, sample_kernel>)
        return 2U;
    if (std::is_same_v<Kernel, attention_matrix_kernel>)
        return head_dim == 64U ? 3U : 2U;
    return std::is_same_v<Kernel, attention_kernel> ? 8U : 0U;
}

/* All is inlined, so a fixed constant is as good as a literal. */
#define FIX(name, value) constants.name = (value);
#define ENTRY(kernel, symbol, fixed)                                                             \
    [[maybe_unused]] constexpr uint symbol##_blocks = [] {                                       \
        td_constants constants = {};                                                             \
        fixed return least_blocks<kernel##_kernel>(constants.inputs, constants.head_dim,         \
                                                   constants.codes);                             \
    }();                                                                                         \
    extern "C" __global__ void __launch_bounds__(TD_GROUP_SIZE, symbol##_blocks)                 \
        symbol(kernel##_kernel::args_type args, td_constants constants, td_cuda_buffers buffers) \
    {                                                                                            \
        fixed kernel##_kernel::enter(args, constants, buffers);                                  \
    }

/* To study a few entries: define this as their ENTRY(...) lines, in a header for nvcc -include. */
#ifdef TD_CUDA_ONLY
TD_CUDA_ONLY
#else
TD_CUDA_ENTRY_LIST(ENTRY, FIX)
#endif
