/* Which devices can run Tandem, and what they offer. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/internal.h"
#include "os/build.h"

extern const td_blob td_cu_images[];

/* A cubin runs on later minor versions of its own major one. PTX runs on anything later, once the
 * driver has compiled it. The list is in rising order, with the PTX last. */
static const td_blob *image_for(int major, int minor)
{
    const td_blob *best = NULL;
    for (const td_blob *image = td_cu_images; image->name; image++) {
        long built = strtol(strchr(image->name, '_') + 1, NULL, 10);
        bool is_cubin = strncmp(image->name, "sm_", 3) == 0;
        if (built <= 10L * major + minor && (is_cubin ? built / 10 == major : !best))
            best = image;
    }
    return best;
}

static tandem_status describe(const td_cu *cu, td_cu_adapter *adapter, tandem_error *err)
{
    int major, minor, is_integrated, is_unified, shared_bytes, invocations, sms, grid[3];
    const struct {
        int *value;
        CUdevice_attribute name;
    } wanted[] = {
        {&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED},
        {&is_unified, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
        {&shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
        {&invocations, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
        {&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&grid[0], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
        {&grid[1], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
        {&grid[2], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
    };
    for (size_t i = 0; i < TD_COUNT(wanted); i++)
        TD_TRY(TD_CU_CALL(cu, err, DeviceGetAttribute, wanted[i].value, wanted[i].name,
                          adapter->handle));
    td_device_info *info = &adapter->info;
    TD_TRY(TD_CU_CALL(cu, err, DeviceGetName, info->name, (int)sizeof(info->name) - 1,
                      adapter->handle));

    adapter->image = image_for(major, minor);
    if (!adapter->image || !is_unified)
        return td_fail(err, TANDEM_E_DEVICE,
                       "this build has no code for %s (sm_%d%d); use " TD_PARAM(device) " = vulkan",
                       info->name, major, minor);

    /* Many releases of the driver have one version of CUDA, and it names no other. */
    snprintf(info->driver, sizeof(info->driver), "CUDA %d.%d (build %08x), code for %s",
             cu->version / 1000, cu->version % 1000 / 10,
             (unsigned)td_build_hash_at((uintptr_t)cu->Init), adapter->image->name);
    info->backend = &td_cuda_backend;
    info->kind = is_integrated ? TD_DEVICE_INTEGRATED : TD_DEVICE_DISCRETE;
    info->max_buffer_bytes = UINT64_MAX;
    info->limits = (td_kernel_limits){.shared_bytes = (uint32_t)shared_bytes,
                                      .invocations = (uint32_t)invocations,
                                      .subgroup = 32,
                                      .has_f16 = true,
                                      .has_int8 = true,
                                      .compute_units = (uint32_t)sms};
    info->variants = TD_VARIANT_BIT(TD_VARIANT_DIRECT) | TD_VARIANT_BIT(TD_VARIANT_GEMV) |
                     TD_VARIANT_BIT(TD_VARIANT_GEMM_INT8) | TD_VARIANT_BIT(TD_VARIANT_MATRIX_INT8) |
                     TD_MATRIX_VARIANTS | TD_VARIANT_BIT(TD_VARIANT_ATTENTION_GROUPED) |
                     TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX);

    adapter->limits.copies_through_registers = major < 8;

    /* The GTX 16 series is sm_75 too, but has no tensor cores, and emulates their instructions. */
    if (major == 7)
        info->doubtful_variants = TD_MATRIX_VARIANTS | TD_VARIANT_BIT(TD_VARIANT_ATTENTION_MATRIX);
    info->code_hash = td_hash_bytes(0, adapter->image->start, td_blob_bytes(adapter->image));
    td_gpu_describe(info, TD_VENDOR_NVIDIA);
    for (size_t axis = 0; axis < 3; axis++)
        adapter->limits.max_grid[axis] = (uint32_t)grid[axis];
    return TANDEM_OK;
}

tandem_status td_cu_find_adapter(const td_cu *cu, uint32_t index, td_cu_adapter *out,
                                 tandem_error *err)
{
    int count;
    uint32_t usable = 0;
    TD_TRY(TD_CU_CALL(cu, err, DeviceGetCount, &count));
    tandem_error why = {.message = "NVIDIA's driver finds no GPU"};
    for (int i = 0; i < count; i++) {
        *out = (td_cu_adapter){.info.index = index};
        if (!TD_CU_CALL(cu, &why, DeviceGet, &out->handle, i) && !describe(cu, out, &why) &&
            usable++ == index)
            return TANDEM_OK;
    }
    return td_fail(err, TANDEM_E_DEVICE, "%s", why.message);
}
