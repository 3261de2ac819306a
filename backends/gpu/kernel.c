#include "gpu/kernel.h"

#include <stddef.h>

#include "gpu/buffers.h"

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

/* buffers.h counts on a kernel declaring its buffers in the order of their bindings. */
#define CHECK_BINDING(index, type, name) \
    _Static_assert(offsetof(named, name) == (index) * sizeof(td_span), #name " is out of order");
#define CHECK_BINDINGS(id, name, args, buffers, arrays) \
    {                                                   \
        typedef TD_BUFFERS_OF(buffers) named;           \
        buffers(CHECK_BINDING, CHECK_BINDING)           \
    }

const td_kernel_traits *td_kernel_traits_of(td_kernel kernel)
{
    TD_KERNEL_LIST(CHECK_BINDINGS)
    static const td_kernel_traits traits[TD_KERNELS] = {TD_KERNEL_LIST(TRAITS)};
    return &traits[kernel];
}
