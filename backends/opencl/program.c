/* Arguments are state of a kernel object, so a program has one for each dispatch, set once. */
#include <stdio.h>

#include "opencl/internal.h"

/* These limits belong to the compiled kernel, and may be under the device's. */
static tandem_status check_limits(td_cl_device *gpu, cl_kernel kernel, const char *name,
                                  tandem_error *err)
{
    size_t invocations;
    cl_ulong shared_bytes;
    TD_TRY(TD_CL_CALL(&gpu->cl, err, GetKernelWorkGroupInfo, kernel, gpu->adapter.handle,
                      CL_KERNEL_WORK_GROUP_SIZE, sizeof(invocations), &invocations, NULL));
    TD_TRY(TD_CL_CALL(&gpu->cl, err, GetKernelWorkGroupInfo, kernel, gpu->adapter.handle,
                      CL_KERNEL_LOCAL_MEM_SIZE, sizeof(shared_bytes), &shared_bytes, NULL));
    if (invocations < TD_GROUP_SIZE || shared_bytes > gpu->common.base.info.limits.shared_bytes)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the kernel %s does not fit: as built, it allows %zu invocations and takes "
                       "%s of local memory",
                       name, invocations, td_size(shared_bytes).text);
    return TANDEM_OK;
}

static tandem_status create_kernel(td_cl_device *gpu, const td_dispatch *dispatch, cl_kernel *out,
                                   tandem_error *err)
{
    const td_kernel_traits *traits = td_kernel_traits_of(dispatch->form.kernel);
    void *program;
    TD_TRY(td_gpu_compile(&gpu->common, &dispatch->form, td_cl_compile, &program, err));
    char symbol[64];
    snprintf(symbol, sizeof(symbol), "td_%s", traits->name);
    cl_int code;
    *out = gpu->cl.CreateKernel(program, symbol, &code);
    TD_TRY(td_cl_check(code, "clCreateKernel", err));

    cl_uint offsets[TD_MAX_BINDINGS] = {0};
    for (uint32_t i = 0; i < traits->bindings; i++) {
        cl_mem buffer = td_cl_handle(dispatch->buffers.bindings[i].buffer);
        offsets[i] = (cl_uint)dispatch->buffers.bindings[i].offset;
        TD_TRY(TD_CL_CALL(&gpu->cl, err, SetKernelArg, *out, 2 + i, sizeof(cl_mem), &buffer));
    }
    TD_TRY(TD_CL_CALL(&gpu->cl, err, SetKernelArg, *out, 0, traits->args_bytes, &dispatch->args));
    TD_TRY(TD_CL_CALL(&gpu->cl, err, SetKernelArg, *out, 1, sizeof(offsets), offsets));
    return check_limits(gpu, *out, traits->name, err);
}

static tandem_status prepare(td_cl_device *gpu, const td_op *ops, size_t count, td_program *program,
                             tandem_error *err)
{
    TD_TRY(td_gpu_lower(&gpu->common, ops, count, &program->dispatches, err));
    program->kernels = td_calloc(program->dispatches.count, sizeof(cl_kernel));
    if (!program->kernels)
        return td_fail_no_memory(err);
    for (size_t i = 0; i < program->dispatches.count; i++) {
        const td_dispatch *dispatch = &program->dispatches.items[i];
        if (dispatch->kind == TD_DISPATCH_KERNEL)
            TD_TRY(create_kernel(gpu, dispatch, &program->kernels[i], err));
        else if (dispatch->kind == TD_DISPATCH_GEMM)
            TD_TRY(td_cl_blas_open(gpu, err));
    }
    return TANDEM_OK;
}

tandem_status td_cl_program_create(td_device *dev, const td_op *ops, size_t count, td_program **out,
                                   tandem_error *err)
{
    td_program *program = td_zalloc(sizeof(*program));
    if (!program)
        return td_fail_no_memory(err);
    tandem_status status = prepare((td_cl_device *)dev, ops, count, program, err);
    if (status)
        td_cl_program_destroy(dev, program);
    else
        *out = program;
    return status;
}

void td_cl_program_destroy(td_device *dev, td_program *program)
{
    for (size_t i = 0; program->kernels && i < program->dispatches.count; i++) {
        if (program->kernels[i])
            ((td_cl_device *)dev)->cl.ReleaseKernel(program->kernels[i]);
    }
    td_free(program->kernels);
    td_free(program->dispatches.items);
    td_free(program);
}

tandem_status td_cl_enqueue_program(td_cl_device *gpu, const td_program *program, cl_event *first,
                                    tandem_error *err)
{
    for (size_t i = 0; i < program->dispatches.count; i++) {
        const td_dispatch *dispatch = &program->dispatches.items[i];
        if (dispatch->kind == TD_DISPATCH_COPY) {
            TD_TRY(td_cl_enqueue_copy(gpu, TD_QUEUE_COMPUTE, &dispatch->copy, err));
        } else if (dispatch->kind == TD_DISPATCH_GEMM) {
            TD_TRY(td_cl_blas_enqueue(gpu, &dispatch->gemm, err));
        } else {
            const uint32_t *grid = dispatch->grid;
            size_t local[3] = {TD_GROUP_SIZE, 1, 1},
                   global[3] = {grid[0] * local[0], grid[1], grid[2]};
            TD_TRY(TD_CL_CALL(&gpu->cl, err, EnqueueNDRangeKernel,
                              gpu->queues[TD_QUEUE_COMPUTE].handle, program->kernels[i], 3, NULL,
                              global, local, 0, NULL, *first ? NULL : first));
        }
    }
    return TANDEM_OK;
}
