/* What the devices of every GPU backend have in common. */
#ifndef TD_GPU_GPU_H
#define TD_GPU_GPU_H

#include "base/alloc.h"
#include "device/device.h"
#include "gpu/kernel.h"

typedef struct td_gpu_limits {
    uint32_t max_grid[3];
    uint32_t max_bindings;                     /* of a kernel; 0: TD_MAX_BINDINGS */
    uint32_t max_loop_rounds;                  /* over all loops of an invocation; 0: no limit */
    uint32_t matrix_shape[3], matrix_subgroup; /* Vulkan: M, N and K, and the width for them */
    bool lacks_device_fence;    /* no work-group can see what another of its dispatch has written */
    bool spoils_gated_rounding; /* its compiler does, to the barriers of gpu/gated_rounding.h */
    bool copies_through_registers; /* CUDA: from global to shared memory, as sm_75 does */
} td_gpu_limits;

/* A form, and the backend's handle for it. */
typedef struct td_compiled {
    td_form form;
    void *handle;
} td_compiled;

/* A backend puts this first in its device, and fills `limits`. */
typedef struct td_gpu {
    td_device base;
    td_gpu_limits limits;
    td_buffer *workspace; /* for vendor BLAS, made when first needed */
    td_bytes compiled;    /* td_compiled */
} td_gpu;

/* Fills what does not depend on the backend, once `kind` and `max_buffer_bytes` are set, and
 * `compute_units` if the driver knows them. */
void td_gpu_describe(td_device_info *info, uint32_t vendor_id);

/* Whether it is a GPU for phones and boards: a Mali, an Adreno, a VideoCore. `vendor_id` is the
 * driver's, which is the PCI number for the vendors that have one. */
bool td_gpu_is_mobile(td_device_kind kind, uint32_t vendor_id);

#define TD_VENDOR_AMD 0x1002U
#define TD_VENDOR_INTEL 0x8086U
#define TD_VENDOR_NVIDIA 0x10deU

/* Frees what is common, passing each compiled handle to `destroy`. Call it first on closing. */
void td_gpu_release(td_gpu *gpu, void (*destroy)(td_gpu *gpu, void *handle));

/* The handle of a form, which is compiled only the first time. */
typedef tandem_status td_compile_fn(td_gpu *gpu, const td_form *form, void **handle,
                                    tandem_error *err);
tandem_status td_gpu_compile(td_gpu *gpu, const td_form *form, td_compile_fn *compile,
                             void **handle, tandem_error *err);

/* For drivers whose waits have no time limit: true, after a short pause, if there is time left to
 * poll again. `began_ns` is td_now_ns() at the first poll. */
bool td_gpu_pause(uint64_t began_ns, uint64_t timeout_ns);

#endif
