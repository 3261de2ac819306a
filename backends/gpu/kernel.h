/* The kernels of abi/kernels.h, as the host sees them. */
#ifndef TD_GPU_KERNEL_H
#define TD_GPU_KERNEL_H

#include "abi/kernels.h"

#define TD_KERNEL_ID(id, name, args, buffers, arrays) id,
typedef enum td_kernel {
    TD_KERNEL_LIST(TD_KERNEL_ID) TD_KERNELS
} td_kernel;

typedef struct td_kernel_traits {
    const char *name;
    uint32_t args_bytes, shared_bytes;
    uint32_t bindings; /* how many it has */
    uint32_t written;  /* a bit for each */
} td_kernel_traits;

const td_kernel_traits *td_kernel_traits_of(td_kernel kernel);

/* One compiled form of a kernel. It has no padding, so it may be compared as bytes. */
typedef struct td_form {
    uint32_t kernel;
    struct td_constants constants;
} td_form;

#define TD_CONSTANTS (sizeof(struct td_constants) / sizeof(uint32_t))

#endif
