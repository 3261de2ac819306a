/* Lowering EMBED and MATMUL, the ops that read weights. */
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
        .has_halves = layout.group == 16,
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
                    .tile_words = (uint32_t)(td_matrix_tile_bytes(m) / 4),
                    .slice_first = slice * m->tiles_per_slice,
                    .slice_tiles = td_matrix_slice_tiles(m, slice),
                    .scale = op->embed.scale,
                },
            .bindings = {op->table, m->slices[slice], op->embed.slots, op->out.span},
            .grid = {TD_DIV_UP(m->cols, 4 * TD_GROUP_SIZE), op->max_rows, 1},
        };
        TD_TRY(td_lower_emit(l, dispatch));
    }
    return TANDEM_OK;
}

td_part_place td_place_of_part(const td_matmul_op *matmul, uint32_t part)
{
    td_part_place place = {0, TD_STORE};
    if (matmul->gate && part == 1)
        place.store = matmul->gate == TD_GATE_SILU ? TD_STORE_SILU : TD_STORE_GELU;
    for (uint32_t i = 0; !matmul->gate && i < part; i++)
        place.out_col += matmul->parts[i].matrix->rows;
    return place;
}

/* Few rows are bound by memory and want many work-groups; many rows want each load reused. */
static td_form matmul_form(const td_op *op, td_layout layout, bool is_blocked)
{
    uint32_t rows = op->matmul.expert_map.buffer || !is_blocked ? 1 : op->max_rows;
    td_form form = td_layout_form(TD_KERNEL_MATMUL, layout);
    form.constants.inputs = rows == 1 ? 1 : rows <= 4 ? 4 : TD_GPU_MAX_INPUTS;
    form.constants.tiles = rows == 1 ? 1 : rows <= 4 ? 2 : TD_GPU_MAX_TILES;
    return form;
}

static tandem_status lower_matmul_part(td_lowering *l, const td_op *op, uint32_t part,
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
                    .tile_words = (uint32_t)(td_matrix_tile_bytes(m) / 4),
                    .slice_first = slice * m->tiles_per_slice,
                    .slice_tiles = td_matrix_slice_tiles(m, slice),
                    .has_bias = matmul->parts[part].bias.buffer != NULL,
                    .has_map = has_map,
                    .outputs_per_row = outputs,
                    .outputs_per_input = outputs / td_matmul_inputs(matmul),
                    .store = place.store,
                },
            .bindings = {op->table, m->slices[slice], op->in.span, matmul->parts[part].bias,
                         matmul->expert_map, op->out.span},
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
    if (variant != TD_VARIANT_PORTABLE && variant != TD_VARIANT_BLOCKED)
        return td_lower_pairs(l, op, variant);
    for (uint32_t part = 0; part < op->matmul.part_count; part++)
        TD_TRY(lower_matmul_part(l, op, part, variant == TD_VARIANT_BLOCKED));
    return TANDEM_OK;
}
