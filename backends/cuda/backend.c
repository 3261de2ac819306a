/* Listing, opening and closing devices, and making a device's context current around each call.
 * Contexts belong to threads, and the embedding program's own is put back. The context is the
 * primary one, which cuBLAS and any other CUDA code in the process share. */
#include "cuda/internal.h"

static size_t cuda_list(td_device_info *infos, size_t capacity, tandem_error *why_none)
{
    td_cu cu;
    td_cu_adapter adapter;
    uint32_t count = 0;
    if (!td_cu_load(&cu, why_none)) {
        while (count < capacity &&
               !td_cu_find_adapter(&cu, count, &adapter, count ? NULL : why_none))
            infos[count++] = adapter.info;
    }
    td_cu_unload(&cu);
    return count;
}

static tandem_status enter(td_cu_device *gpu, tandem_error *err)
{
    return TD_CU_CALL(&gpu->cu, err, CtxPushCurrent, gpu->context);
}

static tandem_status leave(td_cu_device *gpu, tandem_status status)
{
    CUcontext ours;
    gpu->cu.CtxPopCurrent(&ours);
    return status;
}

static void cuda_close(td_device *dev)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    td_gpu_release(&gpu->common, NULL);
    if (gpu->context) {
        bool entered = !enter(gpu, NULL);
        td_cu_blas_close(gpu);
        td_cu_queues_destroy(gpu);
        if (gpu->module)
            gpu->cu.ModuleUnload(gpu->module);
        if (gpu->given_module)
            gpu->cu.ModuleUnload(gpu->given_module);
        if (entered)
            leave(gpu, TANDEM_OK);
        gpu->cu.DevicePrimaryCtxRelease(gpu->adapter.handle);
    }
    td_cu_unload(&gpu->cu);
    td_free(gpu);
}

static tandem_status load_module(td_cu_device *gpu, const void *image, CUmodule *out,
                                 tandem_error *err)
{
    CUmodule module;
    TD_TRY(TD_CU_CALL(&gpu->cu, err, ModuleLoadData, &module, image));
    *out = module;
    return TANDEM_OK;
}

static tandem_status load_kernels(td_cu_device *gpu, const td_kernel_file *file, tandem_error *err)
{
    TD_TRY(load_module(gpu, gpu->adapter.image->start, &gpu->module, err));
    tandem_status status =
        file ? load_module(gpu, file->image, &gpu->given_module, err) : TANDEM_OK;
    return status ? td_context(err, status, "the given cubin") : TANDEM_OK;
}

static tandem_status init_device(td_cu_device *gpu, const td_device_info *info, tandem_error *err)
{
    TD_TRY(td_cu_load(&gpu->cu, err));
    TD_TRY(td_cu_find_adapter(&gpu->cu, info->index, &gpu->adapter, err));
    gpu->common.limits = gpu->adapter.limits;
    CUcontext context;
    TD_TRY(TD_CU_CALL(&gpu->cu, err, DevicePrimaryCtxRetain, &context, gpu->adapter.handle));
    gpu->context = context;

    TD_TRY(enter(gpu, err));
    tandem_status status = load_kernels(gpu, info->kernel_file, err);
    return leave(gpu, status ? status : td_cu_queues_init(gpu, err));
}

static tandem_status cuda_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    td_cu_device *gpu = td_zalloc(sizeof(*gpu));
    if (!gpu)
        return td_fail_no_memory(err);
    tandem_status status = init_device(gpu, info, err);
    if (status)
        cuda_close(&gpu->common.base);
    else
        *out = &gpu->common.base;
    return status;
}

static tandem_status cuda_buffer_create(td_device *dev, td_memory kind, uint64_t bytes,
                                        void *borrow, td_buffer **out, tandem_error *err)
{
    (void)borrow;
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_buffer_create(gpu, kind, bytes, out, err));
}

static void cuda_buffer_destroy(td_device *dev, td_buffer *buffer)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    bool entered = !enter(gpu, NULL);
    td_cu_buffer_destroy(gpu, buffer);
    if (entered)
        leave(gpu, TANDEM_OK);
}

static tandem_status cuda_program_create(td_device *dev, const td_op *ops, size_t count,
                                         td_program **out, tandem_error *err)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_program_create(gpu, ops, count, out, err));
}

static tandem_status cuda_bare_gemm_create(td_device *dev, const td_square_gemm *gemm,
                                           td_program **out, tandem_error *err)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_bare_gemm_create(gpu, gemm, out, err));
}

static void cuda_program_destroy(td_device *dev, td_program *program)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    bool entered = !enter(gpu, NULL);
    td_cu_program_destroy(gpu, program);
    if (entered)
        leave(gpu, TANDEM_OK);
}

static tandem_status cuda_run(td_device *dev, td_program *program, td_ticket after,
                              td_ticket ticket, tandem_error *err)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_submit(gpu, program, NULL, 0, after, ticket, err));
}

static tandem_status cuda_copy(td_device *dev, const td_copy *copies, size_t count, td_ticket after,
                               td_ticket ticket, tandem_error *err)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_submit(gpu, NULL, copies, count, after, ticket, err));
}

static tandem_status cuda_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                               uint64_t *busy_ns, tandem_error *err)
{
    td_cu_device *gpu = (td_cu_device *)dev;
    TD_TRY(enter(gpu, err));
    return leave(gpu, td_cu_wait(gpu, ticket, timeout_ns, busy_ns, err));
}

const td_backend td_cuda_backend = {
    .name = "cuda",
    .list = cuda_list,
    .open = cuda_open,
    .close = cuda_close,
    .buffer_create = cuda_buffer_create,
    .buffer_destroy = cuda_buffer_destroy,
    .program_create = cuda_program_create,
    .program_destroy = cuda_program_destroy,
    .bare_gemm_create = cuda_bare_gemm_create,
    .run = cuda_run,
    .copy = cuda_copy,
    .wait = cuda_wait,
    .hold = td_cu_hold,
    .let_go = td_cu_let_go,
    .find_blas = td_cu_find_blas,
};
