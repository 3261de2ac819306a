/* What the tuned MATMUL kernels share in lowering (gemv.c, gemm.c and kernels/gpu/pairs.h).
 *
 * Their unit of work is a *pair* of tiles. That is two neighbouring tiles of one part or, where the
 * op has a gate, the same tile of both parts, so that a work-group has both factors of the gate.
 *
 * A dispatch has a fixed cost, which matters in decode, so one dispatch takes as many parts as it
 * can. They must have one layout, and lie close enough in one buffer for a single binding to cover
 * them. Their pairs are then numbered through, and the arguments say where each part begins:
 *
 *     pairs     0 1 2 3 4 5 6 7 | 8 9 | 10 11        first_pair = {0, 8, 10}
 *     parts            Q        |  K  |   V
 *
 * A matrix in several slices gets a dispatch for each slice. */
#include "gpu/part_runs.h"

#include <string.h>

/* Widens `all` to hold `span`. False if they are in different buffers or too far apart to bind. */
static bool cover(const td_lowering *l, td_span *all, td_span span)
{
    if (!span.buffer)
        return true;
    if (!all->buffer) {
        *all = span;
        return true;
    }
    uint64_t end = TD_MAX(all->offset + all->size, span.offset + span.size);
    all->offset = TD_MIN(all->offset, span.offset);
    all->size = end - all->offset;
    return span.buffer == all->buffer && all->size <= l->gpu->base.info.max_binding_bytes;
}

/* As many parts from `first` on as one dispatch can take. */
static td_part_run gather_parts(const td_lowering *l, uint32_t first, uint32_t slice)
{
    const td_matmul_op *matmul = &l->op->matmul;
    const td_matrix *leader = matmul->parts[first].matrix;
    td_part_run run = {
        .first = first,
        .count = 1,
        .slice = slice,
        .weights = leader->slices[slice],
        .bias = matmul->parts[first].bias,
    };
    if (td_matrix_slices(leader) > 1)
        return run;

    for (uint32_t part = first + 1; part < matmul->part_count; part++) {
        const td_matrix *m = matmul->parts[part].matrix;
        if (td_matrix_slices(m) > 1 || memcmp(&m->layout, &leader->layout, sizeof(m->layout)) != 0)
            break;
        td_part_run wider = run;
        wider.count++;
        if (!cover(l, &wider.weights, m->slices[0]) ||
            !cover(l, &wider.bias, matmul->parts[part].bias))
            break;
        run = wider;
    }
    return run;
}

static struct td_pairs_args args_for(const td_op *op, const td_part_run *run)
{
    const td_matmul_op *matmul = &op->matmul;
    const td_matrix *leader = matmul->parts[run->first].matrix;
    struct td_pairs_args args = {
        .list = op->list,
        .in_stride = op->in.stride,
        .out_stride = op->out.stride,
        .cols = leader->cols,
        .tile_words = td_words(td_matrix_tile_bytes(leader)),
        .slice_first = run->slice * leader->tiles_per_slice,
        .slice_tiles = td_matrix_slice_tiles(leader, run->slice),
        .has_map = matmul->expert_map.buffer != NULL,
        .outputs_per_row = td_matmul_outputs(matmul),
        .outputs_per_input = td_matmul_outputs(matmul) / td_matmul_inputs(matmul),
        .store = td_place_of_part(matmul, run->first + run->count - 1).store,
        .is_gated = matmul->gate && run->count == 2,
        .splits = 1,
        .first_pair = {0, TD_NONE, TD_NONE},
    };
    if (run->count > 1)
        args.slice_tiles = INT32_MAX; /* each part is whole, and only its `rows` bound it */

    for (uint32_t i = 0; i < run->count; i++) {
        const td_matrix *m = matmul->parts[run->first + i].matrix;
        td_span bias = matmul->parts[run->first + i].bias;

        /* With experts, a slice's tiles depend on the row's expert, so the grid spans them all. */
        uint32_t tiles = args.has_map ? td_matrix_tiles(m) : td_matrix_slice_tiles(m, run->slice);
        args.first_pair[i] = args.pairs;
        if (args.is_gated)
            args.pairs = tiles;
        else
            args.pairs += TD_DIV_UP(tiles, 2);
        args.rows[i] = m->rows;
        args.out_col[i] = td_place_of_part(matmul, run->first + i).out_col;
        args.weights_at[i] = td_words(m->slices[run->slice].offset - run->weights.offset);
        args.bias_at[i] = bias.buffer ? td_words(bias.offset - run->bias.offset) : TD_NONE;
    }
    return args;
}

td_dispatch td_pairs_dispatch(const td_op *op, td_kernel kernel, const td_part_run *run)
{
    return (td_dispatch){
        .form = td_layout_form(kernel, op->matmul.parts[run->first].matrix->layout),
        .args.pairs = args_for(op, run),
        .buffers.pairs =
            {
                .table = op->table,
                .bias = run->bias,
                .expert_map = op->matmul.expert_map,
                .outputs = op->out.span,
                .weights = run->weights,
                .weight_quads = run->weights,
            },
    };
}

static bool reads_f32(td_variant variant)
{
    return variant == TD_VARIANT_GEMV || td_gemm_kernel(variant) == TD_KERNEL_GEMM;
}

tandem_status td_lower_part_runs(td_lowering *l, td_variant variant, td_run_emitter *emit)
{
    const td_op *op = l->op;
    td_part_run run = {.count = 1};
    for (uint32_t first = 0; first < op->matmul.part_count; first += run.count) {
        const td_matrix *m = op->matmul.parts[first].matrix;
        td_run_emitter *emit_part = emit;
        if (m->layout.kind == TD_LAYOUT_F32 && !reads_f32(variant)) {
            if (!td_gemv_suits_f32(l, m)) {
                run.count = 1;
                TD_TRY(td_lower_portable_part(l, op, first, true));
                continue;
            }
            emit_part = td_emit_gemv;
        }
        for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
            run = gather_parts(l, first, slice);
            TD_TRY(emit_part(l, &run, variant));
        }
    }
    return TANDEM_OK;
}
