#include "gpu/dispatch.h"

#include <string.h>

#define MAX_SPLITS 32U

typedef struct lowering {
    const td_op *op;
    const td_gpu_limits *limits;
    td_bytes *dispatches;
    tandem_error *err;
} lowering;

static tandem_status emit(const lowering *l, td_dispatch dispatch)
{
    for (size_t axis = 0; axis < 3; axis++) {
        if (dispatch.grid[axis] > l->limits->max_grid[axis])
            return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                           "%s needs %u work-groups in a row, over the device's limit of %u",
                           td_op_name(l->op->kind), dispatch.grid[axis], l->limits->max_grid[axis]);
    }
    if (!td_bytes_append(l->dispatches, &dispatch, sizeof(dispatch)))
        return td_fail_no_memory(l->err);
    return TANDEM_OK;
}

/* Every binding must name a buffer, so a kernel is given one that it will not touch there. */
static td_span or_else(td_span span, td_span unused)
{
    return span.buffer ? span : unused;
}

static void bind_banks(const td_pages *pages, td_span *bindings)
{
    for (size_t i = 0; i < TD_MAX_BANKS; i++)
        bindings[i] = or_else(pages->banks[i], pages->banks[0]);
}

static td_form layout_form(td_kernel kernel, td_layout layout)
{
    td_planes at = td_layout_planes(layout);
    td_form form = {
        kernel,
        {
            [TD_CONSTANT_KIND] = layout.kind,
            [TD_CONSTANT_BLOCK] = layout.block,
            [TD_CONSTANT_GROUP] = layout.group,
            [TD_CONSTANT_LOW_BITS] = layout.low_bits,
            [TD_CONSTANT_HIGH_BITS] = layout.high_bits,
            [TD_CONSTANT_ZERO] = layout.zero,
            [TD_CONSTANT_HAS_MIN] = layout.has_min,
            [TD_CONSTANT_DMIN_AT] = at.dmin,
            [TD_CONSTANT_SCALES_AT] = at.scales,
            [TD_CONSTANT_MINS_AT] = at.mins,
            [TD_CONSTANT_LOW_AT] = at.low,
            [TD_CONSTANT_HIGH_AT] = at.high,
            [TD_CONSTANT_BLOCK_BYTES] = at.end,
            [TD_CONSTANT_FACTORS] = layout.factors,
            [TD_CONSTANT_HAS_LOOKUP] = layout.has_lookup,
        },
    };
    memcpy(&form.constants[TD_CONSTANT_LOOKUP_0], layout.lookup, sizeof(layout.lookup));
    return form;
}

static tandem_status lower_embed(const lowering *l, const td_op *op)
{
    const td_matrix *m = op->embed.matrix;
    for (uint32_t slice = 0; slice < td_matrix_slices(m); slice++) {
        td_dispatch dispatch = {
            .form = layout_form(TD_KERNEL_EMBED, m->layout),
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
        TD_TRY(emit(l, dispatch));
    }
    return TANDEM_OK;
}

static tandem_status lower_norm(const lowering *l, const td_op *op)
{
    const td_norm_op *norm = &op->norm;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_NORM},
        .args.norm = {op->list, op->in.stride, op->out.stride,
                      norm->delta.span.buffer ? norm->delta.stride : 0, norm->width, norm->epsilon},
        .bindings = {op->table, op->in.span, or_else(norm->delta.span, op->table), norm->weight,
                     op->out.span},
        .grid = {1, op->max_rows, 1},
    };
    return emit(l, dispatch);
}

/* Few rows are bound by memory and want many work-groups; many rows want each load reused. */
static td_form matmul_form(const td_op *op, td_layout layout)
{
    uint32_t rows = op->matmul.expert_map.buffer ? 1 : op->max_rows;
    td_form form = layout_form(TD_KERNEL_MATMUL, layout);
    form.constants[TD_CONSTANT_INPUTS] = rows == 1 ? 1 : rows <= 4 ? 4 : TD_GPU_MAX_INPUTS;
    form.constants[TD_CONSTANT_TILES] = rows == 1 ? 1 : rows <= 4 ? 2 : TD_GPU_MAX_TILES;
    return form;
}

static tandem_status lower_matmul_part(const lowering *l, const td_op *op, uint32_t part,
                                       uint32_t out_col, uint32_t store)
{
    const td_matmul_op *matmul = &op->matmul;
    const td_matrix *m = matmul->parts[part].matrix;
    td_form form = matmul_form(op, m->layout);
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
                    .out_col = out_col,
                    .rows = m->rows,
                    .cols = m->cols,
                    .tile_words = (uint32_t)(td_matrix_tile_bytes(m) / 4),
                    .slice_first = slice * m->tiles_per_slice,
                    .slice_tiles = td_matrix_slice_tiles(m, slice),
                    .has_bias = matmul->parts[part].bias.buffer != NULL,
                    .has_map = has_map,
                    .outputs_per_row = outputs,
                    .outputs_per_input = outputs / td_matmul_inputs(matmul),
                    .store = store,
                },
            .bindings = {op->table, m->slices[slice], op->in.span,
                         or_else(matmul->parts[part].bias, op->table),
                         or_else(matmul->expert_map, op->table), op->out.span},
            .grid = {TD_DIV_UP(tiles, form.constants[TD_CONSTANT_TILES]),
                     TD_DIV_UP(op->max_rows * outputs, form.constants[TD_CONSTANT_INPUTS]), 1},
        };
        TD_TRY(emit(l, dispatch));
    }
    return TANDEM_OK;
}

static tandem_status lower_matmul(const lowering *l, const td_op *op)
{
    if (op->matmul.gate) {
        TD_TRY(lower_matmul_part(l, op, 0, 0, TD_STORE));
        return lower_matmul_part(l, op, 1, 0,
                                 op->matmul.gate == TD_GATE_SILU ? TD_STORE_SILU : TD_STORE_GELU);
    }
    for (uint32_t part = 0, col = 0; part < op->matmul.part_count; part++) {
        TD_TRY(lower_matmul_part(l, op, part, col, TD_STORE));
        col += op->matmul.parts[part].matrix->rows;
    }
    return TANDEM_OK;
}

static tandem_status lower_rope_kv(const lowering *l, const td_op *op)
{
    const td_rope_kv_op *rope = &op->rope_kv;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ROPE_KV},
        .args.rope_kv = {op->list, op->in.stride, op->out.stride, rope->heads.count,
                         rope->heads.kv_count, rope->heads.dim, rope->pages.pages_per_bank,
                         rope->rotated_dim, rope->split_halves, rope->norm_weights.buffer != NULL,
                         rope->epsilon},
        .bindings = {op->table, op->in.span, or_else(rope->norm_weights, op->table), op->out.span},
        .grid = {rope->heads.count + rope->heads.kv_count, op->max_rows, 1},
    };
    bind_banks(&rope->pages, &dispatch.bindings[4]);
    return emit(l, dispatch);
}

/* The longest record that the attention kernel can finish within the driver's loop limit. */
static uint64_t attention_token_limit(const td_gpu_limits *limits, uint32_t dim, uint32_t splits)
{
    if (!limits->max_loop_rounds)
        return UINT64_MAX;
    uint32_t rounds_per_group = dim / 4 + TD_MIN(dim / 2, TD_GROUP_SIZE / 2) + 16;
    uint32_t groups = (limits->max_loop_rounds - 4 * TD_GROUP_SIZE) / rounds_per_group;
    return (uint64_t)(groups - 1) * TD_GROUP_SIZE * splits;
}

static tandem_status lower_attention(const lowering *l, const td_op *op)
{
    const td_attention_op *attention = &op->attention;
    td_heads heads = attention->heads;
    uint64_t room = op->scratch.size / (td_part_floats(heads) * sizeof(float)) / op->max_rows;
    uint32_t splits =
        (uint32_t)TD_MIN(room, TD_MIN(MAX_SPLITS, attention->max_tokens / TD_GROUP_SIZE + 1));
    uint64_t token_limit = attention_token_limit(l->limits, heads.dim, splits);
    if (attention->max_tokens > token_limit)
        return td_fail(l->err, TANDEM_E_UNSUPPORTED,
                       "this driver cuts long loops short; set --context to at most %" PRIu64,
                       token_limit);

    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ATTENTION},
        .args.attention = {op->list, op->in.stride, op->out.stride, heads.count, heads.kv_count,
                           heads.dim, attention->pages.pages_per_bank, splits,
                           td_part_floats(heads), attention->scale},
        .bindings = {op->table, op->in.span, op->scratch},
        .grid = {heads.count * TD_DIV_UP(heads.dim / 2, TD_GROUP_SIZE), op->max_rows, splits},
    };
    bind_banks(&attention->pages, &dispatch.bindings[3]);
    TD_TRY(emit(l, dispatch));

    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_ATTENTION_SUM},
        .args = dispatch.args,
        .bindings = {op->table, op->scratch, op->out.span},
        .grid = {heads.count, op->max_rows, 1},
    };
    return emit(l, sum);
}

static td_dispatch rows_dispatch(const td_op *op, td_kernel kernel, uint32_t count, uint32_t width,
                                 uint32_t groups_per_row)
{
    return (td_dispatch){
        .form = {.kernel = kernel},
        .args.rows = {op->list, op->in.stride, op->out.stride, count, width},
        .bindings = {op->table, op->in.span, op->out.span},
        .grid = {groups_per_row, op->max_rows, 1},
    };
}

static tandem_status lower_merge(const lowering *l, const td_op *op)
{
    td_heads heads = op->merge.heads;
    return emit(l, rows_dispatch(op, TD_KERNEL_MERGE, heads.count, heads.dim, heads.count));
}

static tandem_status lower_combine(const lowering *l, const td_op *op)
{
    td_dispatch dispatch =
        rows_dispatch(op, TD_KERNEL_COMBINE, op->combine.picks, op->combine.width,
                      TD_DIV_UP(op->combine.width, TD_GROUP_SIZE));
    dispatch.bindings[3] = op->combine.weights;
    return emit(l, dispatch);
}

static tandem_status lower_move_rows(const lowering *l, const td_op *op)
{
    uint32_t bands = TD_DIV_UP(op->move.width, 8 * TD_GROUP_SIZE);
    return emit(l, rows_dispatch(op, TD_KERNEL_MOVE_ROWS, bands, op->move.width, bands));
}

static tandem_status lower_route(const lowering *l, const td_op *op)
{
    const td_route_op *route = &op->route;
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_ROUTE},
        .args.choose = {op->list, op->in.stride, route->experts, route->picks, route->renormalise},
        .bindings = {op->table, op->in.span, route->expert_map, route->weights},
        .grid = {1, op->max_rows, 1},
    };
    return emit(l, dispatch);
}

static tandem_status lower_sample(const lowering *l, const td_op *op)
{
    td_dispatch dispatch = {
        .form = {.kernel = TD_KERNEL_SAMPLE},
        .args.choose = {.list = op->list, .in_stride = op->in.stride, .choices = op->sample.vocab},
        .bindings = {op->table, op->in.span, op->sample.slots, op->sample.tokens},
        .grid = {1, op->max_rows, 1},
    };
    return emit(l, dispatch);
}

tandem_status td_gpu_lower(const td_op *ops, size_t count, const td_gpu_limits *limits,
                           td_bytes *dispatches, tandem_error *err)
{
    static tandem_status (*const by_kind[TD_OP_KINDS])(const lowering *, const td_op *) = {
        [TD_OP_EMBED] = lower_embed,         [TD_OP_NORM] = lower_norm,
        [TD_OP_MATMUL] = lower_matmul,       [TD_OP_ROPE_KV] = lower_rope_kv,
        [TD_OP_ATTENTION] = lower_attention, [TD_OP_MERGE] = lower_merge,
        [TD_OP_ROUTE] = lower_route,         [TD_OP_COMBINE] = lower_combine,
        [TD_OP_MOVE_ROWS] = lower_move_rows, [TD_OP_SAMPLE] = lower_sample,
    };
    for (size_t i = 0; i < count; i++) {
        lowering l = {&ops[i], limits, dispatches, err};
        TD_TRY(by_kind[ops[i].kind](&l, &ops[i]));
    }
    return TANDEM_OK;
}
