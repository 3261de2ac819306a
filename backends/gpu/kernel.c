#include "gpu/kernel.h"

/* The kernels' element types, for their sizes. */
typedef uint32_t uint, uint2[2], uint4[4];
typedef float float2[2], float4[4];

/* NOLINTBEGIN(bugprone-macro-parentheses): these are terms of a sum */
#define ONE(index, type, name) +1
#define BIT(index, type, name) +(1U << (index))
#define NOTHING(index, type, name)
#define BYTES(type, name, count) +sizeof(type[count])
#define TRAITS(id, name, args, buffers, arrays)                               \
    [id] = {#name, sizeof(struct args), 0 arrays(BYTES), 1 buffers(ONE, ONE), \
            0 buffers(NOTHING, BIT)},
/* NOLINTEND(bugprone-macro-parentheses) */

const td_kernel_traits *td_kernel_traits_of(td_kernel kernel)
{
    static const td_kernel_traits traits[TD_KERNELS] = {TD_KERNEL_LIST(TRAITS)};
    return &traits[kernel];
}
