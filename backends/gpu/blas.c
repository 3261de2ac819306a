/* MATMUL through a vendor's GEMM. The weights are expanded into the device's workspace, as many
 * tiles at a time as fit, and a kernel finishes what the GEMM leaves there. The GEMM cannot read
 * the step table, so it multiplies all `max_rows` rows; those past the list's end are dropped. */
#include "gpu/lower.h"

#define DEPTH_ALIGN 32U
#define EXPANDED_COLS 256U /* by one work-group of BLAS_WEIGHTS */

/* How the workspace is divided. */
typedef struct division {
    td_span halves, row_scales; /* the input as f16, if the GEMM is in f16 */
    td_span weights, products;
    uint32_t pitch; /* elements from one row of `halves` or `weights` to the next */
    uint32_t tiles; /* how many `weights` holds */
} division;

static division divide(const td_lowering *l, const td_op *op, bool is_f16)
{
    division d = {.pitch = TD_ROUND_UP(op->matmul.parts[0].matrix->cols, DEPTH_ALIGN)};
    uint64_t rows = op->max_rows,
             row_bytes = (uint64_t)d.pitch * (is_f16 ? sizeof(uint16_t) : sizeof(float));
    d.halves = (td_span){l->gpu->workspace, 0, is_f16 ? rows * row_bytes : 0};
    d.row_scales = td_span_after(d.halves, rows * sizeof(float));

    uint64_t workspace = td_blas_workspace_bytes(&l->gpu->base.info);
    uint64_t room = TD_SUB_OR_ZERO(workspace, td_span_after(d.row_scales, 0).offset);
    uint64_t tiles = room / (TD_GPU_TILE_ROWS * (row_bytes + rows * sizeof(float)));
    d.tiles = (uint32_t)TD_MIN(tiles, l->gpu->limits.max_grid[1]);
    d.weights = td_span_after(d.row_scales, d.tiles * row_bytes * TD_GPU_TILE_ROWS);
    d.products = td_span_after(d.weights, d.tiles * rows * sizeof(float) * TD_GPU_TILE_ROWS);
    return d;
}

bool td_blas_fits(const td_lowering *l, const td_op *op, bool is_f16)
{
    return !op->matmul.expert_map.buffer && divide(l, op, is_f16).tiles > 0;
}

/* `args` says which of the slice's tiles, and what becomes of them. */
static tandem_status lower_tiles(td_lowering *l, const division *d, uint32_t part, uint32_t slice,
                                 struct td_blas_args args)
{
    const td_op *op = l->op;
    const td_matrix *m = op->matmul.parts[part].matrix;
    uint32_t tiles = TD_DIV_UP(args.rows, TD_GPU_TILE_ROWS);
    args.in_stride = tiles * TD_GPU_TILE_ROWS;
    td_dispatch expand = {
        .form = td_layout_form(TD_KERNEL_BLAS_WEIGHTS, m->layout),
        .args.blas = args,
        .buffers.blas_weights =
            {
                .table = op->table,
                .weights = m->slices[slice],
                .expanded = d->weights,
            },
        .grid = {TD_DIV_UP(d->pitch, EXPANDED_COLS), tiles, 1},
    };
    td_gemm gemm = {
        .in = args.is_f16 ? d->halves : op->in.span,
        .weights = d->weights,
        .out = d->products,
        .in_rows = op->max_rows,
        .weight_rows = args.in_stride,
        .depth = args.is_f16 ? d->pitch : m->cols,
        .in_pitch = args.is_f16 ? d->pitch : op->in.stride,
        .weight_pitch = d->pitch,
        .out_pitch = args.in_stride,
        .is_f16 = args.is_f16,
    };
    td_dispatch finish = {
        .form = {.kernel = TD_KERNEL_BLAS_OUTPUTS},
        .args.blas = args,
        .buffers.blas_outputs =
            {
                .table = op->table,
                .products = d->products,
                .row_scales = d->row_scales,
                .bias = op->matmul.parts[part].bias,
                .outputs = op->out.span,
            },
        .grid = {TD_DIV_UP(args.rows, TD_GROUP_SIZE), op->max_rows, 1},
    };
    TD_TRY(td_lower_emit(l, expand));
    TD_TRY(td_lower_emit(l, (td_dispatch){TD_DISPATCH_GEMM, .gemm = gemm}));
    return td_lower_emit(l, finish);
}

static tandem_status lower_part(td_lowering *l, const division *d, uint32_t part,
                                struct td_blas_args args)
{
    const td_matrix *m = l->op->matmul.parts[part].matrix;
    td_part_place place = td_place_of_part(&l->op->matmul, part);
    args.out_col = place.out_col;
    args.store = place.store;
    args.has_bias = l->op->matmul.parts[part].bias.buffer != NULL;
    args.tile_words = td_words(td_matrix_tile_bytes(m));
    for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
        uint32_t in_slice = td_matrix_slice_tiles(m, slice);
        for (args.first_tile = 0; args.first_tile < in_slice; args.first_tile += d->tiles) {
            uint32_t tiles = TD_MIN(d->tiles, in_slice - args.first_tile);
            args.first_row = (slice * m->tiles_per_slice + args.first_tile) * TD_GPU_TILE_ROWS;
            args.rows = TD_MIN(tiles * TD_GPU_TILE_ROWS, m->rows - args.first_row);
            TD_TRY(lower_tiles(l, d, part, slice, args));
        }
    }
    return TANDEM_OK;
}

tandem_status td_lower_blas(td_lowering *l, const td_op *op, bool is_f16)
{
    td_gpu *gpu = l->gpu;
    if (!gpu->workspace)
        TD_TRY(td_buffer_create(&gpu->base, TD_MEMORY_DEVICE,
                                td_blas_workspace_bytes(&gpu->base.info), &gpu->workspace, l->err));
    division d = divide(l, op, is_f16);
    struct td_blas_args args = {
        .list = op->list,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
        .cols = op->matmul.parts[0].matrix->cols,
        .pitch = d.pitch,
        .is_f16 = is_f16,
    };
    if (is_f16)
        TD_TRY(td_lower_halves(l, d.halves, d.row_scales, d.pitch));
    for (uint32_t part = 0; part < op->matmul.part_count; part++)
        TD_TRY(lower_part(l, &d, part, args));
    return TANDEM_OK;
}
