/* Lowering ROPE_KV and ATTENTION, the ops that touch pages. */
#include "gpu/lower.h"

#define MAX_SPLITS 32U

static void bind_banks(const td_pages *pages, td_span *bindings)
{
    for (size_t i = 0; i < TD_MAX_BANKS; i++)
        bindings[i] = pages->banks[i].buffer ? pages->banks[i] : pages->banks[0];
}

tandem_status td_lower_rope_kv(td_lowering *l, const td_op *op)
{
    const td_rope_kv_op *rope = &op->rope_kv;
    td_dispatch dispatch = {
        .form = {TD_KERNEL_ROPE_KV, {.kv_type = rope->heads.kv_type}},
        .args.rope_kv = {op->list, op->in.stride, op->out.stride, rope->heads.count,
                         rope->heads.kv_count, rope->heads.dim, rope->pages.pages_per_bank,
                         rope->rotated_dim, rope->split_halves, rope->norm_weights.buffer != NULL,
                         rope->epsilon},
        .bindings = {op->table, op->in.span, rope->norm_weights, op->out.span},
        .grid = {rope->heads.count + rope->heads.kv_count, op->max_rows, 1},
    };
    bind_banks(&rope->pages, &dispatch.bindings[4]);
    return td_lower_emit(l, dispatch);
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

/* Only a group's heads can fill a decode's q_rows. */
static void apply_variant(const td_lowering *l, td_dispatch *dispatch, td_variant variant)
{
    td_heads heads = l->op->attention.heads;
    uint32_t group = heads.count / heads.kv_count, q_rows;
    if (variant == TD_VARIANT_ATTENTION_MATRIX) {
        dispatch->form.kernel = td_matrix_attention_kernel(l);
        q_rows = dispatch->form.kernel == TD_KERNEL_ATTENTION_MATRIX ? TD_MATRIX_Q_ROWS
                                                                     : TD_COOPERATIVE_Q_ROWS;
        td_set_matrix_shape(l, &dispatch->form.constants);
        dispatch->form.constants.head_dim = heads.dim;
    } else if (variant == TD_VARIANT_ATTENTION_GROUPED) {
        bool is_narrow = (group <= 4 && l->op->max_rows <= TD_MOSTLY_DECODE_ROWS) ||
                         TD_HAS_FEW_REGISTERS(l->gpu->base.info.limits.subgroup);
        q_rows = is_narrow ? 4 : TD_GROUPED_MAX_Q_ROWS;
        dispatch->form.kernel = TD_KERNEL_ATTENTION_GROUPED;
        dispatch->form.constants.inputs = q_rows;
        dispatch->form.constants.subgroup = l->gpu->base.info.limits.subgroup;
    } else {
        return;
    }
    dispatch->args.attention.band = TD_MIN(group, q_rows);
    dispatch->grid[0] = heads.kv_count * TD_DIV_UP(group, q_rows);
}

tandem_status td_lower_attention(td_lowering *l, const td_op *op)
{
    const td_attention_op *attention = &op->attention;
    td_heads heads = attention->heads;
    uint64_t partials_at = td_attention_partials_at(op->max_rows, heads);
    td_span partials = td_subspan(op->scratch, partials_at, op->scratch.size - partials_at);
    uint64_t room = partials.size / (td_partial_floats(heads) * sizeof(float)) / op->max_rows;
    uint32_t splits =
        (uint32_t)TD_MIN(room, TD_MIN(MAX_SPLITS, attention->max_tokens / TD_SPLIT_TOKENS + 1));
    uint64_t token_limit = attention_token_limit(&l->gpu->limits, heads.dim, splits);
    if (attention->max_tokens > token_limit)
        return td_fail(
            l->err, TANDEM_E_UNSUPPORTED,
            "this driver cuts long loops short; set " TD_PARAM(context) " to at most %" PRIu64,
            token_limit);

    td_dispatch dispatch = {
        .form = {TD_KERNEL_ATTENTION, {.kv_type = heads.kv_type}},
        .args.attention = {op->list, op->in.stride, op->out.stride, heads.count, heads.kv_count,
                           heads.dim, attention->pages.pages_per_bank, splits,
                           td_partial_floats(heads), .scale = attention->scale},
        .bindings = {op->table, op->in.span, partials},
        .grid = {heads.count * TD_DIV_UP(heads.dim / 2, TD_GROUP_SIZE), op->max_rows, splits},
    };
    apply_variant(l, &dispatch, td_lower_choose(l));
    bind_banks(&attention->pages, &dispatch.bindings[3]);
    TD_TRY(td_lower_emit(l, dispatch));

    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_ATTENTION_SUM},
        .args = dispatch.args,
        .bindings = {op->table, partials, op->out.span},
        .grid = {heads.count, op->max_rows, 1},
    };
    return td_lower_emit(l, sum);
}
