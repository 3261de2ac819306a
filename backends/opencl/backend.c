/* Listing, opening and closing devices. Each open device has its own context. */
#include "opencl/internal.h"

static size_t opencl_list(td_device_info *infos, size_t capacity, tandem_error *why_none)
{
    td_cl cl;
    td_cl_adapter adapter;
    uint32_t count = 0;
    if (!td_cl_load(&cl, why_none)) {
        while (count < capacity &&
               !td_cl_find_adapter(&cl, count, &adapter, count ? NULL : why_none))
            infos[count++] = adapter.info;
    }
    td_cl_unload(&cl);
    return count;
}

static void release_program(td_gpu *common, void *program)
{
    ((td_cl_device *)common)->cl.ReleaseProgram(program);
}

static void opencl_close(td_device *dev)
{
    td_cl_device *gpu = (td_cl_device *)dev;
    td_gpu_release(&gpu->common, release_program);
    td_cl_queues_destroy(gpu);
    td_cl_blas_close(gpu);
    if (gpu->context)
        gpu->cl.ReleaseContext(gpu->context);
    td_cl_unload(&gpu->cl);
    td_free(gpu);
}

static tandem_status init_device(td_cl_device *gpu, uint32_t index, tandem_error *err)
{
    TD_TRY(td_cl_load(&gpu->cl, err));
    TD_TRY(td_cl_find_adapter(&gpu->cl, index, &gpu->adapter, err));

    /* OpenCL states no limit on a grid but the device's address width. */
    gpu->common.limits =
        (td_gpu_limits){.max_grid = {UINT32_MAX / TD_GROUP_SIZE, UINT32_MAX, UINT32_MAX}};
    gpu->common.limits.lacks_device_fence = true;
    gpu->common.limits.spoils_gated_rounding = td_cl_is_pocl(&gpu->adapter.info);
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                          (cl_context_properties)gpu->adapter.platform, 0};
    cl_int code;
    gpu->context = gpu->cl.CreateContext(properties, 1, &gpu->adapter.handle, NULL, NULL, &code);
    TD_TRY(td_cl_check(code, "clCreateContext", err));
    return td_cl_queues_init(gpu, err);
}

static tandem_status opencl_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    td_cl_device *gpu = td_zalloc(sizeof(*gpu));
    if (!gpu)
        return td_fail_no_memory(err);
    tandem_status status = init_device(gpu, info->index, err);
    if (status)
        opencl_close(&gpu->common.base);
    else
        *out = &gpu->common.base;
    return status;
}

const td_backend td_opencl_backend = {
    .name = "opencl",
    .list = opencl_list,
    .open = opencl_open,
    .close = opencl_close,
    .buffer_create = td_cl_buffer_create,
    .buffer_destroy = td_cl_buffer_destroy,
    .program_create = td_cl_program_create,
    .program_destroy = td_cl_program_destroy,
    .run = td_cl_run,
    .copy = td_cl_copy,
    .wait = td_cl_wait,
    .find_blas = td_cl_find_blas,
};
