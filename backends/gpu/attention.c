/* Lowering ROPE_KV and ATTENTION, the ops that touch KV pages.
 *
 * A decode has few rows and a long context, so one work-group for each row and head would leave
 * most of a GPU idle. ATTENTION is therefore two dispatches. The first deals the context to
 * *splits*, along the grid's third axis, and each split leaves a partial result in the op's
 * scratch. The second, ATTENTION_SUM, joins a row's partials.
 *
 * The portable kernel takes one query head of one row in a work-group. The tuned kernels read a
 * page once for many *rows of Q*: query heads that share a KV head, and a prompt's neighbouring
 * tokens. */
#include "gpu/lower.h"

#define MAX_SPLITS 32U
#define NARROW_Q_ROWS 4U

tandem_status td_lower_rope_kv(td_lowering *l, const td_op *op)
{
    const td_rope_kv_op *rope = &op->rope_kv;
    uint32_t appended_heads = rope->source == TD_KV_BORROWED ? 0 : rope->heads.kv_count;
    td_dispatch dispatch = {
        .form = {TD_KERNEL_ROPE_KV, {.kv_type = rope->heads.kv_type}},
        .args.rope_kv =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .heads = rope->heads.count,
                .kv_heads = rope->heads.kv_count,
                .dim = rope->heads.dim,
                .pages_per_bank = rope->pages.pages_per_bank,
                .rotated_dim = rope->rotated_dim,
                .split_halves = rope->split_halves,
                .has_norm = rope->norm_weights.buffer != NULL,
                .values_after = rope->source == TD_KV_OWN ? appended_heads * rope->heads.dim : 0,
                .normalises_values = rope->normalises_values,
                .scales_queries = rope->scales_queries,
                .epsilon = rope->epsilon,
            },
        .buffers.rope_kv =
            {
                .table = op->table,
                .inputs = op->in.span,
                .norm_weights = rope->norm_weights,
                .outputs = op->out.span,
                .bank0 = td_bank(&rope->pages, 0),
                .bank1 = td_bank(&rope->pages, 1),
                .bank2 = td_bank(&rope->pages, 2),
                .bank3 = td_bank(&rope->pages, 3),
            },
        .grid = {rope->heads.count + appended_heads, op->max_rows, 1},
    };
    return td_lower_emit(l, dispatch);
}

/* As many splits as the context has chunks, and as the scratch has room for. */
static uint32_t count_splits(const td_op *op, td_span partials)
{
    uint64_t partial_bytes = td_partial_floats(op->attention.heads) * sizeof(float);
    uint64_t room = partials.size / partial_bytes / op->max_rows;
    uint32_t chunks = op->attention.max_tokens / TD_SPLIT_TOKENS + 1;
    return (uint32_t)TD_MIN(room, TD_MIN(MAX_SPLITS, chunks));
}

/* Lavapipe silently ends an invocation's loops after so many rounds in all. This is the longest
 * context that the portable kernel finishes within that. For each chunk it loops over a key's
 * quads, over its share of the chunk's values, and through two reductions. */
static uint64_t longest_context(const td_gpu_limits *limits, uint32_t dim, uint32_t splits)
{
    if (!limits->max_loop_rounds)
        return UINT64_MAX;
    uint32_t reduction_rounds = 16, rounds_outside_chunks = 4 * TD_GROUP_SIZE;
    uint32_t rounds_per_chunk = dim / 4 + TD_MIN(dim / 2, TD_GROUP_SIZE / 2) + reduction_rounds;
    uint32_t chunks = (limits->max_loop_rounds - rounds_outside_chunks) / rounds_per_chunk;
    return (uint64_t)(chunks - 1) * TD_SPLIT_TOKENS * splits;
}

/* Has each work-group take a *band* of one KV head's query heads, at most `q_rows` of them. */
static void share_out_heads(td_dispatch *dispatch, td_heads heads, uint32_t q_rows)
{
    uint32_t group = heads.count / heads.kv_count;
    dispatch->args.attention.band = TD_MIN(group, q_rows);
    dispatch->grid[0] = heads.kv_count * TD_DIV_UP(group, q_rows);
}

static void use_matrix_kernel(const td_lowering *l, td_dispatch *dispatch)
{
    td_heads heads = l->op->attention.heads;
    dispatch->form.kernel = td_matrix_attention_kernel(l);
    dispatch->form.constants.head_dim = heads.dim;
    td_set_matrix_shape(l, &dispatch->form.constants);
    bool is_cooperative = dispatch->form.kernel == TD_KERNEL_ATTENTION_COOPERATIVE;
    share_out_heads(dispatch, heads,
                    is_cooperative ? TD_COOPERATIVE_Q_ROWS(heads.dim)
                                   : TD_MATRIX_Q_ROWS(heads.dim));
}

static void use_grouped_kernel(const td_lowering *l, td_dispatch *dispatch)
{
    td_heads heads = l->op->attention.heads;
    uint32_t subgroup = l->gpu->base.info.limits.subgroup, q_rows = TD_GROUPED_MAX_Q_ROWS;

    /* Decodes share no pages, so only the heads of one group can fill their rows of Q. */
    bool has_few_queries =
        heads.count / heads.kv_count <= NARROW_Q_ROWS && l->op->max_rows <= TD_MOSTLY_DECODE_ROWS;
    if (has_few_queries || TD_HAS_FEW_REGISTERS(subgroup) ||
        q_rows * heads.dim > TD_GROUPED_QUERY_FLOATS)
        q_rows = NARROW_Q_ROWS;

    dispatch->form.kernel = TD_KERNEL_ATTENTION_GROUPED;
    dispatch->form.constants.inputs = q_rows;
    dispatch->form.constants.subgroup = subgroup;
    share_out_heads(dispatch, heads, q_rows);
}

static td_dispatch portable_dispatch(const td_op *op, td_span partials, uint32_t splits)
{
    const td_pages *pages = &op->attention.pages;
    td_heads heads = op->attention.heads;
    return (td_dispatch){
        .form = {TD_KERNEL_ATTENTION, {.kv_type = heads.kv_type}},
        .args.attention =
            {
                .list = op->list,
                .in_stride = op->in.stride,
                .out_stride = op->out.stride,
                .heads = heads.count,
                .kv_heads = heads.kv_count,
                .dim = heads.dim,
                .pages_per_bank = pages->pages_per_bank,
                .splits = splits,
                .partial_floats = td_partial_floats(heads),
                .scale = op->attention.scale,
            },
        .buffers.attention =
            {
                .table = op->table,
                .inputs = op->in.span,
                .partials = partials,
                .bank0 = td_bank(pages, 0),
                .bank1 = td_bank(pages, 1),
                .bank2 = td_bank(pages, 2),
                .bank3 = td_bank(pages, 3),
            },
        .grid = {heads.count * TD_DIV_UP(heads.dim / 2, TD_GROUP_SIZE), op->max_rows, splits},
    };
}

tandem_status td_lower_attention(td_lowering *l, const td_op *op)
{
    td_heads heads = op->attention.heads;
    uint64_t partials_at = td_attention_partials_at(op->max_rows, heads);
    td_span partials = td_subspan(op->scratch, partials_at, op->scratch.size - partials_at);
    uint32_t splits = count_splits(op, partials);
    uint64_t longest = longest_context(&l->gpu->limits, heads.dim, splits);
    if (op->attention.max_tokens > longest)
        return td_fail(
            l->err, TANDEM_E_UNSUPPORTED,
            "this driver cuts long loops short; set " TD_PARAM(context) " to at most %" PRIu64,
            longest);

    td_dispatch dispatch = portable_dispatch(op, partials, splits);
    td_variant variant = td_lower_choose(l);
    if (variant == TD_VARIANT_ATTENTION_MATRIX)
        use_matrix_kernel(l, &dispatch);
    else if (variant == TD_VARIANT_ATTENTION_GROUPED)
        use_grouped_kernel(l, &dispatch);
    TD_TRY(td_lower_emit(l, dispatch));

    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_ATTENTION_SUM},
        .args = dispatch.args,
        .buffers.attention_sum = {.table = op->table,
                                  .partials = partials,
                                  .outputs = op->out.span},
        .grid = {heads.count, op->max_rows, 1},
    };
    sum.args.attention.band = 1;
    return td_lower_emit(l, sum);
}
