/* Which devices can run Tandem, and what they offer. */
#include <stdio.h>
#include <string.h>

#include "opencl/internal.h"

#define MAX_PLATFORMS 16U
#define MAX_DEVICES 32U
#define PLATFORM_NOT_FOUND (-1001) /* cl_khr_icd's */
#define SUB_GROUP_SIZES 0x4108     /* cl_intel_required_subgroup_size's */
#define EUS_PER_SUB_SLICE 0x4254   /* cl_intel_device_attribute_query's */

typedef struct text {
    char chars[8192];
} text;

/* Every scalar property is at most 64 bits wide, and the host is little-endian. 0 on failure. */
static uint64_t number(const td_cl *cl, cl_device_id device, cl_device_info name)
{
    uint64_t value = 0;
    return cl->GetDeviceInfo(device, name, sizeof(value), &value, NULL) == CL_SUCCESS ? value : 0;
}

static text words(const td_cl *cl, cl_device_id device, cl_device_info name)
{
    text value = {0};
    if (cl->GetDeviceInfo(device, name, sizeof(value) - 1, value.chars, NULL) != CL_SUCCESS)
        value.chars[0] = 0;
    return value;
}

static td_device_kind device_kind(const td_cl *cl, cl_device_id device)
{
    if (number(cl, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU)
        return TD_DEVICE_SOFTWARE;
    return number(cl, device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? TD_DEVICE_INTEGRATED
                                                             : TD_DEVICE_DISCRETE;
}

static bool has_extension(const td_cl *cl, cl_device_id device, const char *name)
{
    text all = words(cl, device, CL_DEVICE_EXTENSIONS);
    size_t length = strlen(name);
    for (const char *at = strstr(all.chars, name); at; at = strstr(at + length, name)) {
        if (at[length] == ' ' || !at[length])
            return true;
    }
    return false;
}

/* Only OpenCL C 3.0 has feature macros, by which the dialect finds the packed dot product. Every
 * device of OpenCL 3.0 compiles that language, whatever older one it names as its own. */
static bool needs_c_3(const td_cl *cl, cl_device_id device)
{
    return has_extension(cl, device, "cl_khr_integer_dot_product") &&
           strcmp(words(cl, device, CL_DEVICE_VERSION).chars, "OpenCL 3") >= 0;
}

/* OpenCL leaves a subgroup's width to the compiler, unless Intel's extension fixes it. The
 * narrowest leaves each invocation the most registers. */
static uint32_t fixed_subgroup(const td_cl *cl, cl_device_id device)
{
    size_t widths[8] = {0};
    if (!has_extension(cl, device, "cl_intel_subgroups") ||
        cl->GetDeviceInfo(device, SUB_GROUP_SIZES, sizeof(widths), widths, NULL) != CL_SUCCESS)
        return 0;
    uint32_t best = 0;
    for (size_t i = 0; i < TD_COUNT(widths); i++) {
        if (widths[i] == 8 || (widths[i] == 16 && !best))
            best = (uint32_t)widths[i];
    }
    return best;
}

/* Intel counts each EU as a compute unit, but a work-group runs on a whole sub-slice of them. */
static uint32_t compute_units(const td_cl *cl, cl_device_id device)
{
    uint64_t units = number(cl, device, CL_DEVICE_MAX_COMPUTE_UNITS);
    if (!has_extension(cl, device, "cl_intel_device_attribute_query"))
        return (uint32_t)units;
    uint64_t each = number(cl, device, EUS_PER_SUB_SLICE);
    return (uint32_t)(units / TD_MAX(each, 1));
}

static tandem_status check_usable(const td_cl *cl, const td_cl_adapter *adapter, tandem_error *err)
{
    static const char prefix[] = "OpenCL C ";
    const td_device_info *info = &adapter->info;
    text language = words(cl, adapter->handle, CL_DEVICE_OPENCL_C_VERSION);
    if (strncmp(language.chars, prefix, strlen(prefix)) != 0 ||
        strcmp(language.chars + strlen(prefix), "1.2") < 0)
        return td_fail(err, TANDEM_E_DEVICE, "the driver of %s is older than OpenCL 1.2; update it",
                       info->name);
    if (!number(cl, adapter->handle, CL_DEVICE_AVAILABLE) ||
        !number(cl, adapter->handle, CL_DEVICE_COMPILER_AVAILABLE) ||
        !number(cl, adapter->handle, CL_DEVICE_ENDIAN_LITTLE))
        return td_fail(err, TANDEM_E_DEVICE, "%s is unavailable, big-endian or without a compiler",
                       info->name);
    if (info->limits.invocations < TD_GROUP_SIZE)
        return td_fail(err, TANDEM_E_DEVICE, "%s lacks work-groups of %u", info->name,
                       TD_GROUP_SIZE);
    return TANDEM_OK;
}

static tandem_status describe(const td_cl *cl, td_cl_adapter *adapter, tandem_error *err)
{
    cl_device_id device = adapter->handle;
    td_device_info *info = &adapter->info;
    char platform[256] = {0};
    cl->GetPlatformInfo(adapter->platform, CL_PLATFORM_NAME, sizeof(platform) - 1, platform, NULL);
    snprintf(info->name, sizeof(info->name), "%s", words(cl, device, CL_DEVICE_NAME).chars);
    snprintf(info->driver, sizeof(info->driver), "%.100s %.100s", platform,
             words(cl, device, CL_DRIVER_VERSION).chars);

    info->backend = &td_opencl_backend;
    info->kind = device_kind(cl, device);
    info->free_bytes = number(cl, device, CL_DEVICE_GLOBAL_MEM_SIZE); /* there is no other figure */
    info->max_buffer_bytes = number(cl, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->limits.shared_bytes = (uint32_t)number(cl, device, CL_DEVICE_LOCAL_MEM_SIZE);
    info->limits.invocations = (uint32_t)number(cl, device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    info->limits.has_f16 = has_extension(cl, device, "cl_khr_fp16");
    info->limits.has_int8 = true;
    info->limits.subgroup = fixed_subgroup(cl, device);
    info->limits.compute_units = compute_units(cl, device);
    info->variants = TD_VARIANT_BIT(TD_VARIANT_GEMV) | TD_VARIANT_BIT(TD_VARIANT_GEMM_INT8) |
                     TD_VARIANT_BIT(TD_VARIANT_ATTENTION_GROUPED);
    td_gpu_describe(info, (uint32_t)number(cl, device, CL_DEVICE_VENDOR_ID));
    info->code_hash = td_blobs_hash(td_cl_sources);
    adapter->needs_c_3 = needs_c_3(cl, device);
    return check_usable(cl, adapter, err);
}

tandem_status td_cl_find_adapter(const td_cl *cl, uint32_t index, td_cl_adapter *out,
                                 tandem_error *err)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0, usable = 0;
    cl_int code = cl->GetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    if (code == PLATFORM_NOT_FOUND || (code == CL_SUCCESS && platform_count == 0))
        return td_fail(err, TANDEM_E_DEVICE,
                       "no OpenCL driver is installed; install your GPU's (on Debian, "
                       "intel-opencl-icd, mesa-opencl-icd or nvidia-opencl-icd)");
    TD_TRY(td_cl_check(code, "clGetPlatformIDs", err));

    tandem_error why = {.message = "the installed OpenCL drivers find no device"};
    for (cl_uint p = 0; p < TD_MIN(platform_count, MAX_PLATFORMS); p++) {
        cl_device_id handles[MAX_DEVICES];
        cl_uint count = 0;
        code = cl->GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_DEVICES, handles, &count);
        if (code == CL_DEVICE_NOT_FOUND || td_cl_check(code, "clGetDeviceIDs", &why))
            continue;
        for (cl_uint i = 0; i < TD_MIN(count, MAX_DEVICES); i++) {
            *out = (td_cl_adapter){
                .platform = platforms[p], .handle = handles[i], .info.index = index};
            if (!describe(cl, out, &why) && usable++ == index)
                return TANDEM_OK;
        }
    }
    return td_fail(err, TANDEM_E_DEVICE, "%s", why.message);
}
