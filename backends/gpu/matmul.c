/* Lowering EMBED and MATMUL, the ops that read weights.
 *
 * There is no kernel for each weight format. A format is repacked into a layout, the layout becomes
 * constants, and the driver compiles the one kernel for those. This file has the portable MATMUL,
 * which is one dispatch for each slice of each part. The other variants are in gemv.c,
 * gemm.c and blas.c. */
#include <string.h>

#include "gpu/lower.h"

td_form td_layout_form(td_kernel kernel, td_layout layout)
{
    td_planes at = td_layout_planes(layout);
    uint32_t lookup[4];
    memcpy(lookup, layout.lookup, sizeof(lookup));
    struct td_constants constants = {
        .kind = layout.kind,
        .block_shift = (uint32_t)__builtin_ctz(layout.block),
        .group = layout.group,
        /* All two-bit layouts have them, so that those share their CUDA entries. */
        .has_halves = layout.group == 16 || layout.codes || layout.low_bits == 2,
        .low_bits = layout.low_bits,
        .high_bits = layout.high_bits,
        .zero = layout.zero,
        .has_min = layout.has_min,
        .dmin_at = at.dmin,
        .scales_at = at.scales,
        .mins_at = at.mins,
        .low_at = at.low,
        .high_at = at.high,
        .block_bytes = at.end,
        .factors = layout.factors,
        .has_lookup = layout.has_lookup,
        .lookup_0 = lookup[0],
        .lookup_1 = lookup[1],
        .lookup_2 = lookup[2],
        .lookup_3 = lookup[3],
        .scale_shift = layout.scale_shift,
        .codes = layout.codes,
        .top_bits = layout.top_bits,
    };
    return (td_form){kernel, constants};
}

tandem_status td_lower_embed(td_lowering *l, const td_op *op)
{
    const td_matrix *m = op->embed.matrix;
    for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
        td_dispatch dispatch = {
            .form = td_layout_form(TD_KERNEL_EMBED, m->layout),
            .args.embed =
                {
                    .list = op->list,
                    .out_stride = op->out.stride,
                    .rows = m->rows,
                    .cols = m->cols,
                    .tile_words = td_words(td_matrix_tile_bytes(m)),
                    .slice_first = slice * m->tiles_per_slice,
                    .slice_tiles = td_matrix_slice_tiles(m, slice),
                    .scale = op->embed.scale,
                },
            .buffers.embed =
                {
                    .table = op->table,
                    .weights = m->slices[slice],
                    .slots = op->embed.slots,
                    .outputs = op->out.span,
                },
            .grid = {TD_DIV_UP(m->cols, 4 * TD_GROUP_SIZE), op->max_rows, 1},
        };
        TD_TRY(td_lower_emit(l, dispatch));
    }
    return TANDEM_OK;
}

td_part_place td_place_of_part(const td_matmul_op *matmul, uint32_t part)
{
    td_part_place place = {.out_col = 0, .store = TD_STORE};
    if (!matmul->gate) {
        for (uint32_t i = 0; i < part; i++)
            place.out_col += matmul->parts[i].matrix->rows;
    } else if (part == 1) {
        /* Both parts go to the same columns: the second is multiplied by the gate of the first. */
        static const uint32_t stores[] = {[TD_GATE_SILU] = TD_STORE_SILU,
                                          [TD_GATE_GELU] = TD_STORE_GELU,
                                          [TD_GATE_CLAMPED] = TD_STORE_CLAMPED};
        place.store = stores[matmul->gate];
    }
    return place;
}

/* Few rows are bound by memory and want many work-groups. Many rows want each load used again, so
 * in the blocked variant a work-group takes several rows and several tiles. */
static td_form matmul_form(const td_op *op, td_layout layout, bool is_blocked)
{
    td_form form = td_layout_form(TD_KERNEL_MATMUL, layout);
    if (!is_blocked || op->max_rows == 1 || op->matmul.expert_map.buffer) {
        form.constants.inputs = 1;
        form.constants.tiles = 1;
    } else if (op->max_rows <= TD_GPU_MAX_INPUTS / 2) {
        form.constants.inputs = TD_GPU_MAX_INPUTS / 2;
        form.constants.tiles = TD_GPU_MAX_TILES / 2;
    } else {
        form.constants.inputs = TD_GPU_MAX_INPUTS;
        form.constants.tiles = TD_GPU_MAX_TILES;
    }
    return form;
}

tandem_status td_lower_portable_part(td_lowering *l, const td_op *op, uint32_t part,
                                     bool is_blocked)
{
    const td_matmul_op *matmul = &op->matmul;
    const td_matrix *m = matmul->parts[part].matrix;
    td_form form = matmul_form(op, m->layout, is_blocked);
    td_part_place place = td_place_of_part(matmul, part);
    bool has_map = matmul->expert_map.buffer != NULL;
    uint32_t outputs = td_matmul_outputs(matmul);

    for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
        uint32_t tiles = has_map ? td_matrix_tiles(m) : td_matrix_slice_tiles(m, slice);
        td_dispatch dispatch = {
            .form = form,
            .args.matmul =
                {
                    .list = op->list,
                    .in_stride = op->in.stride,
                    .out_stride = op->out.stride,
                    .out_col = place.out_col,
                    .rows = m->rows,
                    .cols = m->cols,
                    .tile_words = td_words(td_matrix_tile_bytes(m)),
                    .slice_first = slice * m->tiles_per_slice,
                    .slice_tiles = td_matrix_slice_tiles(m, slice),
                    .has_bias = matmul->parts[part].bias.buffer != NULL,
                    .has_map = has_map,
                    .outputs_per_row = outputs,
                    .outputs_per_input = outputs / td_matmul_inputs(matmul),
                    .store = place.store,
                },
            .buffers.matmul =
                {
                    .table = op->table,
                    .weights = m->slices[slice],
                    .inputs = op->in.span,
                    .bias = matmul->parts[part].bias,
                    .expert_map = matmul->expert_map,
                    .outputs = op->out.span,
                },
            .grid = {TD_DIV_UP(tiles, form.constants.tiles),
                     TD_DIV_UP(op->max_rows * outputs, form.constants.inputs), 1},
        };
        TD_TRY(td_lower_emit(l, dispatch));
    }
    return TANDEM_OK;
}

tandem_status td_lower_matmul(td_lowering *l, const td_op *op)
{
    td_variant variant = td_lower_choose(l);
    if (variant == TD_VARIANT_BLAS || variant == TD_VARIANT_BLAS_F16)
        return td_lower_blas(l, op, variant == TD_VARIANT_BLAS_F16);
    if (variant == TD_VARIANT_GEMV)
        return td_lower_gemv(l);
    if (variant != TD_VARIANT_PORTABLE && variant != TD_VARIANT_BLOCKED)
        return td_lower_gemm(l, variant);
    for (uint32_t part = 0; part < op->matmul.part_count; part++)
        TD_TRY(td_lower_portable_part(l, op, part, variant == TD_VARIANT_BLOCKED));
    return TANDEM_OK;
}
