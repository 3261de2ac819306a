/* A program is a graph. It is captured from a stream, since cuBLAS can be recorded no other way. */
#include "cuda/entries.h"
#include "cuda/internal.h"

/* Loading code may allocate and synchronise, which a capture forbids. */
static tandem_status load_code(td_cu_device *gpu, td_dispatches dispatches, tandem_error *err)
{
    for (const td_dispatch *d = dispatches.items; d < dispatches.items + dispatches.count; d++) {
        void *function;
        if (d->kind == TD_DISPATCH_KERNEL)
            TD_TRY(td_gpu_compile(&gpu->common, &d->form, td_cu_find_entry, &function, err));
        else if (d->kind == TD_DISPATCH_GEMM)
            TD_TRY(td_cu_blas_open(gpu, err));
    }
    return TANDEM_OK;
}

static tandem_status record(td_cu_device *gpu, td_dispatch *dispatch, tandem_error *err)
{
    if (dispatch->kind == TD_DISPATCH_COPY)
        return td_cu_enqueue_copy(gpu, gpu->capture, &dispatch->copy, err);
    if (dispatch->kind == TD_DISPATCH_GEMM)
        return td_cu_blas_record(gpu, &dispatch->gemm, err);

    void *function;
    TD_TRY(td_gpu_compile(&gpu->common, &dispatch->form, td_cu_find_entry, &function, err));
    const td_span *bindings = dispatch->buffers.bindings;
    struct td_cuda_buffers buffers = {{0}};
    for (uint32_t i = 0; i < td_kernel_traits_of(dispatch->form.kernel)->bindings; i++)
        buffers.at[i] = td_cu_address(bindings[i].buffer, bindings[i].offset);
    void *arguments[] = {&dispatch->args, &dispatch->form.constants, &buffers};
    return TD_CU_CALL(&gpu->cu, err, LaunchKernel, function, dispatch->grid[0], dispatch->grid[1],
                      dispatch->grid[2], TD_GROUP_SIZE, 1, 1, 0, gpu->capture, arguments, NULL);
}

/* In the relaxed mode, a capture neither minds nor hinders what other threads do with CUDA. */
static tandem_status capture(td_cu_device *gpu, td_dispatches dispatches, td_program *program,
                             tandem_error *err)
{
    TD_TRY(load_code(gpu, dispatches, err));
    TD_TRY(TD_CU_CALL(&gpu->cu, err, StreamBeginCapture, gpu->capture,
                      CU_STREAM_CAPTURE_MODE_RELAXED));
    tandem_status status = TANDEM_OK;
    for (size_t i = 0; !status && i < dispatches.count; i++)
        status = record(gpu, &dispatches.items[i], err);

    CUgraph graph = NULL;
    CUgraphExec ready = NULL;
    CUresult ended = gpu->cu.StreamEndCapture(gpu->capture, &graph);
    if (!status)
        status = td_cu_check(&gpu->cu, ended, "cuStreamEndCapture", err);
    if (!status)
        status = TD_CU_CALL(&gpu->cu, err, GraphInstantiateWithFlags, &ready, graph, 0);
    if (graph)
        gpu->cu.GraphDestroy(graph);
    program->graph = status ? NULL : ready;
    return status;
}

static tandem_status create(td_cu_device *gpu, td_dispatches dispatches, td_program **out,
                            tandem_error *err)
{
    td_program *program = td_zalloc(sizeof(*program));
    tandem_status status =
        program ? capture(gpu, dispatches, program, err) : td_fail_no_memory(err);
    if (status)
        td_free(program);
    else
        *out = program;
    return status;
}

tandem_status td_cu_program_create(td_cu_device *gpu, const td_op *ops, size_t count,
                                   td_program **out, tandem_error *err)
{
    td_dispatches dispatches;
    TD_TRY(td_gpu_lower(&gpu->common, ops, count, &dispatches, err));
    tandem_status status = create(gpu, dispatches, out, err);
    td_free(dispatches.items);
    return status;
}

tandem_status td_cu_bare_gemm_create(td_cu_device *gpu, const td_square_gemm *gemm,
                                     td_program **out, tandem_error *err)
{
    td_dispatch call = {
        .kind = TD_DISPATCH_GEMM,
        .gemm =
            {
                .in = gemm->left,
                .weights = gemm->right,
                .out = gemm->out,
                .workspace = gemm->workspace,
                .in_rows = gemm->side,
                .weight_rows = gemm->side,
                .depth = gemm->side,
                .in_pitch = gemm->side,
                .weight_pitch = gemm->side,
                .out_pitch = gemm->side,
                .is_f16 = true,
            },
    };
    return create(gpu, (td_dispatches){&call, 1}, out, err);
}

void td_cu_program_destroy(td_cu_device *gpu, td_program *program)
{
    gpu->cu.GraphExecDestroy(program->graph);
    td_free(program);
}
