/* Lowering ROPE_KV and ATTENTION, the ops that touch KV pages.
 *
 * A decode has few rows and a long context, so one work-group for each row and head would leave
 * most of a GPU idle. ATTENTION is therefore two dispatches. The first deals the context to
 * *splits*, along the grid's third axis, and each split leaves a partial result in the op's
 * scratch. The second, ATTENTION_SUM, joins a row's partials.
 *
 * The portable kernel takes one query head of one row in a work-group. The tuned kernels read a
 * page once for many *rows of Q*: query heads that share a KV head, and a prompt's neighbouring
 * tokens. What a step has decides which are used:
 *
 *   only decodes           ATTENTION_DECODE, which also does the ROPE_KV before it, and the sum
 *   a few other rows       ATTENTION_GROUPED, or ATTENTION_MATRIX on tensor cores
 *   a prompt               ATTENTION_TILED, or with matrix units ATTENTION_PROMPT or _COOPERATIVE
 *   decodes and a prompt   a dispatch for each, with its own splits, and one sum */
#include <assert.h>

#include "gpu/lower.h"

#define NARROW_Q_ROWS 4U
#define LEAST_PROMPT_ROWS 16U

/* The splits aim at this many work-groups for each compute unit. Contexts differ in length, so the
 * longest must be split even where the rows alone would fill the GPU. */
#define GROUPS_PER_UNIT 4U
#define LEAST_DECODE_SPLITS 8U
#define LEAST_PROMPT_SPLITS 2U
#define MOST_SPLITS 64U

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

static tandem_status check_context(const td_lowering *l, uint32_t splits)
{
    const td_attention_op *attention = &l->op->attention;
    uint64_t longest = longest_context(&l->gpu->limits, attention->heads.dim, splits);
    if (attention->max_tokens <= longest)
        return TANDEM_OK;
    return td_fail(
        l->err, TANDEM_E_UNSUPPORTED,
        "this driver cuts long loops short; set " TD_PARAM(context) " to at most %" PRIu64,
        longest);
}

static uint32_t group_of(td_heads heads)
{
    return heads.count / heads.kv_count;
}

static bool has_prompt(const td_op *op)
{
    return op->max_rows >= LEAST_PROMPT_ROWS && op->attention.max_decodes < op->max_rows;
}

/* A tuned kernel, and the rows of Q that its work-group takes: none if it cannot run the op. */
typedef struct tuned_kernel {
    td_form form;
    uint32_t q_rows;
} tuned_kernel;

static tuned_kernel grouped_kernel(const td_lowering *l, bool is_for_prompt)
{
    td_heads heads = l->op->attention.heads;
    uint32_t subgroup = l->gpu->base.info.limits.subgroup, q_rows = TD_GROUPED_MAX_Q_ROWS;

    /* Decodes share no pages, so only the heads of one group can fill their rows of Q. */
    if ((group_of(heads) <= NARROW_Q_ROWS && !is_for_prompt) || TD_HAS_FEW_REGISTERS(subgroup) ||
        q_rows * heads.dim > TD_GROUPED_QUERY_FLOATS)
        q_rows = NARROW_Q_ROWS;
    td_form form = {TD_KERNEL_ATTENTION_GROUPED, {.inputs = q_rows, .subgroup = subgroup}};
    return (tuned_kernel){form, q_rows};
}

/* An invocation has 64 sums. Where registers are few, the kernel spills even with 16. */
static tuned_kernel tiled_kernel(const td_lowering *l, bool is_for_prompt)
{
    const td_device_info *info = &l->gpu->base.info;
    bool spills = TD_HAS_FEW_REGISTERS(info->limits.subgroup) && info->kind != TD_DEVICE_SOFTWARE;
    uint32_t widest = TD_SECTION_DIM;
    while (widest < l->op->attention.heads.dim)
        widest *= 2;
    uint32_t each = TD_MAX_HEAD_DIM / widest;
    td_form form = {TD_KERNEL_ATTENTION_TILED, {.inputs = each, .head_dim = widest}};
    return (tuned_kernel){form, is_for_prompt && !spills ? 16 * each : 0};
}

/* Vulkan hides the layout of a cooperative matrix. CUDA documents that of its fragments, which
 * allows kernels that keep more in registers. */
static bool is_cooperative(const td_lowering *l)
{
    return l->gpu->limits.matrix_shape[0] != 0;
}

static tuned_kernel matrix_kernel(const td_lowering *l, bool is_for_prompt)
{
    uint32_t dim = l->op->attention.heads.dim;

    /* With a wider tile waiting in registers, the prompt's kernel would spill. */
    bool has_room_for_tiles = dim <= TD_SECTION_DIM || !l->gpu->limits.copies_through_registers;
    tuned_kernel k = {{.kernel = TD_KERNEL_ATTENTION_MATRIX}, TD_MATRIX_Q_ROWS(dim)};
    if (is_cooperative(l))
        k.form.kernel = TD_KERNEL_ATTENTION_COOPERATIVE;
    else if (is_for_prompt && has_room_for_tiles)
        k = (tuned_kernel){{.kernel = TD_KERNEL_ATTENTION_PROMPT}, TD_PROMPT_Q_ROWS(dim)};
    k.form.constants.head_dim = dim;
    td_set_matrix_shape(l, &k.form.constants);

    bool is_compiled = dim == 64 || dim == 128 || dim == 256 || dim == 512 ||
                       (dim == 96 && k.form.kernel == TD_KERNEL_ATTENTION_PROMPT);
    if (!is_compiled || !l->gpu->base.info.limits.has_f16)
        k.q_rows = 0;
    return k;
}

static tuned_kernel kernel_of(const td_lowering *l, td_variant variant, bool is_for_prompt)
{
    tuned_kernel k = grouped_kernel(l, is_for_prompt);
    if (variant == TD_VARIANT_ATTENTION_MATRIX)
        k = matrix_kernel(l, is_for_prompt);
    else if (variant == TD_VARIANT_ATTENTION_TILED)
        k = tiled_kernel(l, is_for_prompt);
    k.form.constants.kv_type = l->op->attention.heads.kv_type;
    if (!td_lower_may_use(l, variant) || l->op->attention.heads.dim % 32 != 0 ||
        td_kernel_traits_of(k.form.kernel)->shared_bytes > l->gpu->base.info.limits.shared_bytes)
        k.q_rows = 0;
    return k;
}

bool td_attention_fits(const td_lowering *l, td_variant variant)
{
    return kernel_of(l, variant, has_prompt(l->op)).q_rows > 0;
}

/* Whether the op can take over the ROPE_KV before it. One work-group must have a KV head's whole
 * group, since only the one that appends a token can read it. */
static bool can_take_rope(const td_lowering *l)
{
    const td_op *op = l->op;
    if (!op->attention.arrivals.buffer || l->dispatches.size == 0)
        return false;
    const td_op *before = op - 1;
    td_heads heads = op->attention.heads;
    return before->kind == TD_OP_ROPE_KV && td_lists_alike(before, op) &&
           td_rows_alike(before->out, op->in) && td_heads_equal(before->rope_kv.heads, heads) &&
           td_spans_start_alike(before->rope_kv.pages.banks[0], op->attention.pages.banks[0]) &&
           !td_spans_overlap(before->in.span, op->out.span) &&
           !td_spans_overlap(before->in.span, op->in.span) &&
           group_of(heads) <= kernel_of(l, TD_VARIANT_ATTENTION_GROUPED, false).q_rows &&
           td_fits_bindings(l, TD_KERNEL_ATTENTION_DECODE);
}

/* These are reasoned, not measured. */
const td_variant *td_attention_defaults(const td_lowering *l)
{
    static const td_variant matrix[] = {TD_VARIANT_ATTENTION_MATRIX, TD_VARIANT_ATTENTION_TILED,
                                        TD_VARIANT_ATTENTION_GROUPED, TD_VARIANT_PORTABLE};
    static const td_variant grouped[] = {TD_VARIANT_ATTENTION_GROUPED, TD_VARIANT_PORTABLE};

    /* Cooperative matrices pass every page through shared memory, which only a prompt repays. */
    if (can_take_rope(l) || (is_cooperative(l) && !has_prompt(l->op)))
        return grouped;
    return matrix;
}

static td_dispatch portable_dispatch(const td_op *op, td_span partials)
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
        .grid = {heads.count * TD_DIV_UP(heads.dim / 2, TD_GROUP_SIZE), op->max_rows, 1},
    };
}

/* Has each work-group take a *band* of one KV head's query heads. */
static td_dispatch with_kernel(td_dispatch dispatch, td_heads heads, tuned_kernel kernel)
{
    assert(kernel.q_rows > 0); /* a variant is chosen only for heads that it has a kernel for */
    dispatch.form = kernel.form;
    dispatch.args.attention.band = TD_MIN(group_of(heads), kernel.q_rows);
    dispatch.grid[0] = heads.kv_count * TD_DIV_UP(group_of(heads), kernel.q_rows);
    return dispatch;
}

/* Gives the dispatch the splits that are `wanted`, as far as the context has chunks, and as its
 * records have `room` for their partials. */
static void split(const td_op *op, td_dispatch *dispatch, uint32_t wanted, uint64_t room)
{
    uint32_t chunks = op->attention.max_tokens / TD_SPLIT_TOKENS + 1;
    uint32_t splits = TD_MIN(TD_MIN(wanted, MOST_SPLITS), chunks);
    splits = (uint32_t)TD_MIN(splits, room / dispatch->grid[1]);
    dispatch->args.attention.splits = dispatch->grid[2] = splits;
}

/* For a dispatch in which a work-group takes `run` records. */
static uint32_t splits_to_fill(const td_lowering *l, const td_dispatch *dispatch, uint32_t run,
                               uint32_t least)
{
    uint32_t units = l->gpu->base.info.limits.compute_units;
    uint32_t groups = dispatch->grid[0] * TD_DIV_UP(dispatch->grid[1], run);
    return TD_MAX(TD_DIV_UP(GROUPS_PER_UNIT * units, groups), least);
}

static tandem_status emit_sum(td_lowering *l, const td_dispatch *first_half)
{
    const td_op *op = l->op;
    td_dispatch sum = {
        .form = {.kernel = TD_KERNEL_ATTENTION_SUM},
        .args = first_half->args,
        .buffers.attention_sum = {.table = op->table,
                                  .partials = first_half->buffers.attention.partials,
                                  .outputs = op->out.span},
        .grid = {op->attention.heads.count, op->max_rows, 1},
    };
    sum.args.attention.band = 1;
    return td_lower_emit(l, sum);
}

static tandem_status lower_portable(td_lowering *l, td_dispatch dispatch, uint64_t room)
{
    const td_op *op = l->op;
    split(op, &dispatch, MOST_SPLITS, room);
    TD_TRY(check_context(l, dispatch.grid[2]));
    TD_TRY(td_lower_emit(l, dispatch));
    return emit_sum(l, &dispatch);
}

/* Replaces ROPE_KV's dispatch, which is the last. */
static tandem_status lower_with_rope(td_lowering *l, td_dispatch dispatch)
{
    const td_op *op = l->op, *rope = op - 1;
    const struct td_rope_kv_args from = td_last_dispatch(l)->args.rope_kv;
    l->dispatches.size -= sizeof(td_dispatch);

    struct td_attention_args *args = &dispatch.args.attention;
    args->qkv_stride = from.in_stride;
    args->appends = rope->rope_kv.source != TD_KV_BORROWED;
    args->folds = !l->gpu->limits.lacks_device_fence;
    args->rotated_dim = from.rotated_dim;
    args->split_halves = from.split_halves;
    args->has_norm = from.has_norm;
    args->values_after = from.values_after;
    args->normalises_values = from.normalises_values;
    args->scales_queries = from.scales_queries;
    args->epsilon = from.epsilon;
    dispatch.form.kernel = TD_KERNEL_ATTENTION_DECODE;
    dispatch.buffers.attention_decode.inputs = rope->in.span;
    dispatch.buffers.attention_decode.norm_weights = rope->rope_kv.norm_weights;
    dispatch.buffers.attention_decode.rotated_queries = op->in.span;
    dispatch.buffers.attention_decode.outputs = op->out.span;
    dispatch.buffers.attention_decode.arrivals = op->attention.arrivals;
    TD_TRY(td_lower_emit(l, dispatch));
    return args->folds ? TANDEM_OK : emit_sum(l, &dispatch);
}

/* Emits the decodes at the list's start, in up to half the room, and has `rest` leave them out.
 * Without a kernel that is made for decodes, they get that of the rest. */
static tandem_status lower_decodes_apart(td_lowering *l, td_dispatch *rest, uint64_t room)
{
    const td_op *op = l->op;
    tuned_kernel kernel = kernel_of(l, TD_VARIANT_ATTENTION_GROUPED, false);
    if (!kernel.q_rows)
        kernel = kernel_of(l, TD_VARIANT_ATTENTION_MATRIX, false);
    td_dispatch decodes = kernel.q_rows ? with_kernel(*rest, op->attention.heads, kernel) : *rest;
    decodes.grid[1] = op->attention.max_decodes;
    split(op, &decodes, splits_to_fill(l, &decodes, 1, LEAST_DECODE_SPLITS), room / 2);

    rest->args.attention.decodes = decodes.args.attention.decodes = decodes.grid[1];
    rest->args.attention.decode_splits = decodes.grid[2];
    rest->args.attention.first_partial = decodes.grid[1] * decodes.grid[2];
    decodes.args.attention.takes_decodes = true;
    return td_lower_emit(l, decodes);
}

tandem_status td_lower_attention(td_lowering *l, const td_op *op)
{
    td_heads heads = op->attention.heads;
    uint64_t partials_at = td_attention_partials_at(op->max_rows, heads);
    td_span partials = td_subspan(op->scratch, partials_at, op->scratch.size - partials_at);
    uint64_t room = partials.size / (td_partial_floats(heads) * sizeof(float));
    td_dispatch dispatch = portable_dispatch(op, partials);
    td_variant variant = td_lower_choose(l);
    if (variant == TD_VARIANT_PORTABLE)
        return lower_portable(l, dispatch, room);

    bool takes_rope = variant == TD_VARIANT_ATTENTION_GROUPED && can_take_rope(l);
    bool is_for_prompt = has_prompt(op) && !takes_rope;
    tuned_kernel kernel = kernel_of(l, variant, is_for_prompt);
    dispatch = with_kernel(dispatch, heads, kernel);
    if (is_for_prompt && op->attention.max_decodes)
        TD_TRY(lower_decodes_apart(l, &dispatch, room));

    uint32_t run = is_for_prompt ? kernel.q_rows / dispatch.args.attention.band : 1;
    uint32_t least = is_for_prompt ? LEAST_PROMPT_SPLITS : LEAST_DECODE_SPLITS;
    split(op, &dispatch, splits_to_fill(l, &dispatch, run, least),
          room - dispatch.args.attention.first_partial);
    TD_TRY(check_context(l, dispatch.grid[2]));
    if (takes_rope)
        return lower_with_rope(l, dispatch);
    TD_TRY(td_lower_emit(l, dispatch));
    return emit_sum(l, &dispatch);
}
