/* A program is a list of *pieces*: graphs of kernels, and between them any copies and calls of
 * cuBLAS. Most programs are one graph.
 *
 * Graphs are built node by node. They are never captured from a stream, since any thread of the
 * embedding program that synchronises the device meanwhile would break the capture, and fail too.
 * cuBLAS can be recorded no other way, so it is called at each run. It only takes large batches,
 * beside which that costs nothing. */
#include "cuda/entries.h"
#include "cuda/internal.h"

typedef struct piece {
    CUgraphExec graph; /* or else: */
    td_dispatch other;
} piece;

struct td_program {
    size_t count;
    piece pieces[];
};

/* The node follows `*last`, if that is not NULL, and then takes its place. */
static tandem_status add_kernel(td_cu_device *gpu, CUgraph graph, td_dispatch *dispatch,
                                CUgraphNode *last, tandem_error *err)
{
    void *function;
    TD_TRY(td_gpu_compile(&gpu->common, &dispatch->form, td_cu_find_entry, &function, err));
    const td_span *bindings = dispatch->buffers.bindings;
    struct td_cuda_buffers buffers = {{0}};
    for (uint32_t i = 0; i < td_kernel_traits_of(dispatch->form.kernel)->bindings; i++)
        buffers.at[i] = td_cu_address(bindings[i].buffer, bindings[i].offset);
    void *arguments[] = {&dispatch->args, &dispatch->form.constants, &buffers};
    CUDA_KERNEL_NODE_PARAMS launch = {
        .func = function,
        .gridDimX = dispatch->grid[0],
        .gridDimY = dispatch->grid[1],
        .gridDimZ = dispatch->grid[2],
        .blockDimX = TD_GROUP_SIZE,
        .blockDimY = 1,
        .blockDimZ = 1,
        .kernelParams = arguments,
    };
    CUgraphNode before = *last;
    return TD_CU_CALL(&gpu->cu, err, GraphAddKernelNode, last, graph, before ? &before : NULL,
                      before ? 1 : 0, &launch);
}

static tandem_status build_graph(td_cu_device *gpu, td_dispatches kernels, CUgraphExec *out,
                                 tandem_error *err)
{
    CUgraph graph;
    TD_TRY(TD_CU_CALL(&gpu->cu, err, GraphCreate, &graph, 0));
    CUgraphNode last = NULL;
    tandem_status status = TANDEM_OK;
    for (size_t i = 0; !status && i < kernels.count; i++)
        status = add_kernel(gpu, graph, &kernels.items[i], &last, err);
    if (!status)
        status = TD_CU_CALL(&gpu->cu, err, GraphInstantiateWithFlags, out, graph, 0);
    gpu->cu.GraphDestroy(graph);
    return status;
}

/* Where the piece ends that starts with dispatch `first`. */
static size_t end_of_piece(td_dispatches all, size_t first)
{
    size_t end = first + 1;
    while (all.items[first].kind == TD_DISPATCH_KERNEL && end < all.count &&
           all.items[end].kind == TD_DISPATCH_KERNEL)
        end++;
    return end;
}

static tandem_status add_pieces(td_cu_device *gpu, td_dispatches all, td_program *program,
                                tandem_error *err)
{
    for (size_t first = 0; first < all.count; first = end_of_piece(all, first)) {
        td_dispatches own = {&all.items[first], end_of_piece(all, first) - first};
        piece made = {.other = own.items[0]};
        if (own.items[0].kind == TD_DISPATCH_KERNEL)
            TD_TRY(build_graph(gpu, own, &made.graph, err));
        else if (own.items[0].kind == TD_DISPATCH_GEMM)
            TD_TRY(td_cu_blas_open(gpu, err));
        program->pieces[program->count++] = made;
    }
    return TANDEM_OK;
}

static tandem_status create(td_cu_device *gpu, td_dispatches all, td_program **out,
                            tandem_error *err)
{
    size_t pieces = 0;
    for (size_t first = 0; first < all.count; first = end_of_piece(all, first))
        pieces++;
    td_program *program = td_zalloc(sizeof(*program) + pieces * sizeof(piece));
    if (!program)
        return td_fail_no_memory(err);
    tandem_status status = add_pieces(gpu, all, program, err);
    if (status)
        td_cu_program_destroy(gpu, program);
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
    for (const piece *p = program->pieces; p < program->pieces + program->count; p++) {
        if (p->graph)
            gpu->cu.GraphExecDestroy(p->graph);
    }
    td_free(program);
}

tandem_status td_cu_enqueue_program(td_cu_device *gpu, const td_program *program, tandem_error *err)
{
    CUstream stream = gpu->queues[TD_QUEUE_COMPUTE].stream;
    for (const piece *p = program->pieces; p < program->pieces + program->count; p++) {
        if (p->graph)
            TD_TRY(TD_CU_CALL(&gpu->cu, err, GraphLaunch, p->graph, stream));
        else if (p->other.kind == TD_DISPATCH_COPY)
            TD_TRY(td_cu_enqueue_copy(gpu, stream, &p->other.copy, err));
        else
            TD_TRY(td_cu_blas_enqueue(gpu, &p->other.gemm, err));
    }
    return TANDEM_OK;
}
