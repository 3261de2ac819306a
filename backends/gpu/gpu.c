#include "gpu/gpu.h"

#include <string.h>
#include <time.h>

#include "os/thread.h"

/* Drivers reset a GPU whose submission runs for about two seconds, and Linux's for mobile GPUs
 * (panfrost, msm, v3d) after 500 ms. These are half of that at an estimated speed: 2 TFLOP/s for a
 * card, 17 GFLOP/s for each compute unit of an integrated GPU, and 69 GFLOP/s for a mobile one. */
#define DISCRETE_SUBMISSION_MACS ((uint64_t)1 << 40)
#define UNIT_SUBMISSION_MACS ((uint64_t)1 << 33)
#define MOBILE_SUBMISSION_MACS ((uint64_t)1 << 33)

/* Where the driver does not count them: those of an Arc A770, and of a laptop's GPU. */
#define DISCRETE_COMPUTE_UNITS 32U
#define SMALL_COMPUTE_UNITS 8U

/* The kernel's timers add about 50 us to a sleep, which matters little after a millisecond. */
#define SPIN_NS 1000000U
#define NAP_NS 20000

/* The others are not listed, since their OpenCL drivers give numbers of their own. */
bool td_gpu_is_mobile(td_device_kind kind, uint32_t vendor_id)
{
    return kind == TD_DEVICE_INTEGRATED && vendor_id != TD_VENDOR_AMD &&
           vendor_id != TD_VENDOR_INTEL && vendor_id != TD_VENDOR_NVIDIA;
}

static uint64_t submission_macs(const td_device_info *info, uint32_t vendor_id)
{
    if (info->kind == TD_DEVICE_DISCRETE)
        return DISCRETE_SUBMISSION_MACS;
    if (td_gpu_is_mobile(info->kind, vendor_id))
        return MOBILE_SUBMISSION_MACS;
    uint32_t units = TD_MAX(info->limits.compute_units, SMALL_COMPUTE_UNITS);
    return TD_MIN(units * UNIT_SUBMISSION_MACS, DISCRETE_SUBMISSION_MACS);
}

void td_gpu_describe(td_device_info *info, uint32_t vendor_id)
{
    if (!info->limits.compute_units)
        info->limits.compute_units =
            info->kind == TD_DEVICE_DISCRETE ? DISCRETE_COMPUTE_UNITS : SMALL_COMPUTE_UNITS;
    info->max_submission_macs = submission_macs(info, vendor_id);
    info->tile_rows = TD_GPU_TILE_ROWS;
    info->max_buffer_bytes = TD_MIN(info->max_buffer_bytes, TD_GIB);
    info->max_binding_bytes = info->max_buffer_bytes;
    info->variants |= TD_VARIANT_BIT(TD_VARIANT_BLOCKED) | TD_VARIANT_BIT(TD_VARIANT_GEMM_32) |
                      TD_VARIANT_BIT(TD_VARIANT_GEMM_64) |
                      TD_VARIANT_BIT(TD_VARIANT_ATTENTION_TILED);
}

void td_gpu_release(td_gpu *gpu, void (*destroy)(td_gpu *gpu, void *handle))
{
    td_buffer_destroy(gpu->workspace);
    const td_compiled *compiled = (const td_compiled *)gpu->compiled.data;
    for (size_t i = 0; destroy && i < gpu->compiled.size / sizeof(*compiled); i++)
        destroy(gpu, compiled[i].handle);
    td_bytes_free(&gpu->compiled);
}

tandem_status td_gpu_compile(td_gpu *gpu, const td_form *form, td_compile_fn *compile,
                             void **handle, tandem_error *err)
{
    const td_compiled *compiled = (const td_compiled *)gpu->compiled.data;
    for (size_t i = 0; i < gpu->compiled.size / sizeof(*compiled); i++) {
        if (memcmp(&compiled[i].form, form, sizeof(*form)) == 0) {
            *handle = compiled[i].handle;
            return TANDEM_OK;
        }
    }
    if (!td_bytes_reserve(&gpu->compiled, sizeof(*compiled)))
        return td_fail_no_memory(err);
    tandem_status status = compile(gpu, form, handle, err);
    if (status)
        return td_context(err, status, "building the kernel %s",
                          td_kernel_traits_of(form->kernel)->name);
    td_bytes_append(&gpu->compiled, &(td_compiled){*form, *handle}, sizeof(*compiled));
    return TANDEM_OK;
}

bool td_gpu_pause(uint64_t began_ns, uint64_t timeout_ns)
{
    uint64_t waited_ns = td_now_ns() - began_ns;
    if (waited_ns >= timeout_ns)
        return false;
    if (waited_ns < SPIN_NS)
        td_thread_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return true;
}
