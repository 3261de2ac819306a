#include "device/check.h"

/* Keeps the first fault, so that each op's rules can be a plain list. */
typedef struct checker {
    const td_device *dev;
    const char *operand, *fault;
} checker;

static bool require(checker *c, bool holds, const char *operand, const char *fault)
{
    if (!holds && !c->fault) {
        c->operand = operand;
        c->fault = fault;
    }
    return !c->fault;
}

static bool is_inside(const td_buffer *buffer, uint64_t offset, uint64_t size)
{
    return offset <= buffer->size && size <= buffer->size - offset;
}

static void need_span(checker *c, const char *name, td_span span, uint64_t bytes)
{
    if (!span.buffer) {
        require(c, false, name, "is missing");
        return;
    }
    require(c, span.buffer->device == c->dev, name, "is on another device");
    require(c, span.offset % TD_SPAN_ALIGN == 0, name, "is not aligned");
    require(c, is_inside(span.buffer, span.offset, span.size), name, "overruns its buffer");
    require(c, span.size <= c->dev->info.max_binding_bytes, name, "exceeds the binding limit");
    require(c, span.size >= bytes && span.size > 0, name, "is too small");
}

static void allow_span(checker *c, const char *name, td_span span, uint64_t bytes)
{
    if (span.buffer)
        need_span(c, name, span, bytes);
}

/* Ops whose records choose the rows pass a count of 1. */
static void need_rows(checker *c, const char *name, td_rows rows, uint64_t count, uint64_t width)
{
    require(c, width > 0 && rows.stride >= width && rows.stride % 4 == 0, name, "has a bad stride");
    need_span(c, name, rows.span, count * rows.stride * sizeof(float));
}

static bool need_matrix(checker *c, const td_matrix *m)
{
    if (!m || !m->rows || !m->cols || !m->experts || !m->tiles_per_slice || !m->layout.block)
        return require(c, false, "a matrix", "is empty");
    require(c, m->layout.block < 32 || m->cols % m->layout.block == 0, "a matrix",
            "ends inside a block");
    if (!require(c, m->tile_rows == c->dev->info.tile_rows, "a matrix", "has foreign tiles") ||
        !require(c, td_matrix_slices(m) <= TD_MAX_SLICES, "a matrix", "has too many slices"))
        return false;
    for (uint32_t i = 0; i < td_matrix_slices(m); i++)
        need_span(c, "a slice", m->slices[i], td_matrix_slice_bytes(m, i));
    return !c->fault;
}

static void need_heads(checker *c, td_heads heads)
{
    require(c, heads.count && heads.kv_count && heads.count % heads.kv_count == 0, "the heads",
            "do not form groups");
    require(c, heads.dim && heads.dim % 2 == 0 && heads.dim <= TD_MAX_HEAD_DIM, "the head size",
            "is odd or out of range");
}

static void need_pool(checker *c, const td_pages *pages, uint64_t page_bytes)
{
    require(c, pages->pages_per_bank > 0, "the pool", "is empty");
    need_span(c, "the first bank", pages->banks[0], pages->pages_per_bank * page_bytes);
    for (uint32_t i = 1; i < TD_MAX_BANKS; i++)
        allow_span(c, "a bank", pages->banks[i], page_bytes);
}

static void need_pages(checker *c, const td_pages *pages, td_heads heads)
{
    need_heads(c, heads);
    require(c, heads.kv_type <= TD_KV_Q8_0, "the KV type", "is unknown");
    need_pool(c, pages, td_page_bytes(heads));
}

static void check_embed(checker *c, const td_op *op)
{
    need_span(c, "the slots", op->embed.slots, 4);
    if (need_matrix(c, op->embed.matrix))
        need_rows(c, "out", op->out, op->max_rows, op->embed.matrix->cols);
}

static void check_norm(checker *c, const td_op *op)
{
    uint64_t row_width = (uint64_t)op->norm.width * TD_MAX(op->norm.heads, 1);
    need_rows(c, "in", op->in, op->max_rows, row_width);
    need_rows(c, "out", op->out, op->max_rows, row_width);
    require(c, op->norm.heads <= 1 || !op->norm.delta.span.buffer, "heads", "take no delta");
    need_span(c, "the weight", op->norm.weight, op->norm.width * sizeof(float));
    if (op->norm.delta.span.buffer)
        need_rows(c, "delta", op->norm.delta, op->max_rows, op->norm.width);
}

static void check_layer_norm(checker *c, const td_op *op)
{
    const td_layer_norm_op *norm = &op->layer_norm;
    need_rows(c, "in", op->in, op->max_rows, norm->width);
    need_rows(c, "delta", norm->delta, op->max_rows, norm->width);
    need_rows(c, "out", op->out, op->max_rows, norm->width);
    need_span(c, "the weight", norm->weight, norm->width * sizeof(float));
    need_span(c, "the shift", norm->shift, norm->width * sizeof(float));
}

static void check_matmul(checker *c, const td_op *op)
{
    const td_matmul_op *matmul = &op->matmul;
    require(c, matmul->part_count >= 1 && matmul->part_count <= TD_MAX_PARTS, "the part count",
            "is out of range");
    if (!require(c, !matmul->gate || matmul->part_count == 2, "a gate", "needs two parts"))
        return;

    const td_matrix *first = matmul->parts[0].matrix;
    uint64_t width = 0;
    for (uint32_t i = 0; i < matmul->part_count; i++) {
        const td_matrix *m = matmul->parts[i].matrix;
        if (!need_matrix(c, m))
            return;
        require(c,
                m->cols == first->cols && m->experts == first->experts &&
                    (!matmul->gate || m->rows == first->rows),
                "the parts", "differ in shape");
        allow_span(c, "a bias", matmul->parts[i].bias, sizeof(float) * m->rows * m->experts);
        width = matmul->gate ? m->rows : width + m->rows;
    }
    uint32_t inputs = op->max_rows * td_matmul_inputs(matmul);
    uint32_t outputs = op->max_rows * td_matmul_outputs(matmul);
    require(c, outputs > 0, "the pick count", "is 0");
    require(c, first->experts == 1 || matmul->expert_map.buffer, "the expert map", "is missing");
    allow_span(c, "the expert map", matmul->expert_map, outputs * sizeof(uint32_t));
    need_rows(c, "in", op->in, inputs, first->cols);
    need_rows(c, "out", op->out, outputs, width);
    uint64_t sort_bytes = matmul->expert_map.buffer ? td_matmul_sort_bytes(outputs) : 0;
    need_span(c, "scratch", op->scratch, td_matmul_scratch_bytes(inputs, first->cols) + sort_bytes);
}

static void check_rope_kv(checker *c, const td_op *op)
{
    const td_rope_kv_op *rope = &op->rope_kv;
    uint64_t dim = rope->heads.dim;
    need_pages(c, &rope->pages, rope->heads);
    require(c, rope->rotated_dim % 2 == 0 && rope->rotated_dim <= dim, "the rotated size",
            "is odd or exceeds the head");
    allow_span(c, "the norm weights", rope->norm_weights,
               (rope->source == TD_KV_BORROWED ? 1 : 2) * dim * sizeof(float));
    if (require(c, rope->source <= TD_KV_BORROWED, "the source of KV", "is unknown"))
        need_rows(c, "in", op->in, 1, td_qkv_floats(rope->heads, rope->source));
    need_rows(c, "out", op->out, 1, rope->heads.count * dim);
}

static void check_attention(checker *c, const td_op *op)
{
    td_heads heads = op->attention.heads;
    need_pages(c, &op->attention.pages, heads);
    need_rows(c, "in", op->in, 1, (uint64_t)heads.count * heads.dim);
    need_rows(c, "out", op->out, 1, td_partial_floats(heads));
    need_span(c, "scratch", op->scratch, td_attention_scratch_bytes(op->max_rows, heads));
    allow_span(c, "the arrivals", op->attention.arrivals, td_arrivals_bytes(op->max_rows, heads));
}

static void check_merge(checker *c, const td_op *op)
{
    need_heads(c, op->merge.heads);
    need_rows(c, "in", op->in, 1, td_partial_floats(op->merge.heads));
    need_rows(c, "out", op->out, 1, td_partial_floats(op->merge.heads));
}

static void check_route(checker *c, const td_op *op)
{
    const td_route_op *route = &op->route;
    uint64_t bytes = (uint64_t)op->max_rows * route->picks * 4;
    require(c, route->picks && route->picks <= route->experts && route->experts <= TD_MAX_EXPERTS,
            "the expert or pick count", "is out of range");
    need_rows(c, "in", op->in, op->max_rows, route->experts);
    need_span(c, "the expert map", route->expert_map, bytes);
    need_span(c, "the weights", route->weights, bytes);
    allow_span(c, "the biases", route->choice_biases, route->experts * sizeof(float));
    allow_span(c, "the scales", route->expert_scales, route->experts * sizeof(float));
    if (!route->groups)
        return;
    uint32_t members = route->experts / route->groups;
    require(c,
            route->groups <= TD_MAX_EXPERT_GROUPS && route->experts % route->groups == 0 &&
                members >= 2,
            "the groups", "are too many, unequal or too small");
    require(c, route->group_picks <= route->groups && route->group_picks * members >= route->picks,
            "the groups to pick", "are too many or too few");
}

static void check_combine(checker *c, const td_op *op)
{
    uint64_t picks = (uint64_t)op->max_rows * op->combine.picks;
    need_rows(c, "in", op->in, picks, op->combine.width);
    need_rows(c, "out", op->out, op->max_rows, op->combine.width);
    need_span(c, "the weights", op->combine.weights, picks * sizeof(float));
}

static void check_move(checker *c, const td_op *op)
{
    need_rows(c, "in", op->in, 1, op->move.width);
    need_rows(c, "out", op->out, 1, op->move.width);
}

static void check_sample(checker *c, const td_op *op)
{
    need_rows(c, "in", op->in, op->max_rows, TD_ROUND_UP((uint64_t)op->sample.vocab, 4));
    need_span(c, "scratch", op->scratch, td_sample_scratch_bytes(op->max_rows, op->sample.vocab));
    need_span(c, "the slots", op->sample.slots, sizeof(uint32_t));
    need_span(c, "the tokens", op->sample.tokens, op->max_rows * sizeof(uint32_t));
}

static void check_elementwise(checker *c, const td_op *op)
{
    const td_elementwise_op *elementwise = &op->elementwise;
    const td_formula *formula = &elementwise->formula;
    require(c, formula->function <= TD_FUNCTION_SOFT_CAP && formula->update <= TD_UPDATE_MULTIPLY,
            "the formula", "is unknown");
    require(c, formula->function != TD_FUNCTION_SOFT_CAP || formula->scale > 0, "the cap",
            "is not positive");
    need_rows(c, "out", op->out, op->max_rows, formula->width);
    if (op->in.span.buffer)
        need_rows(c, "in", op->in, op->max_rows,
                  (uint64_t)formula->in_first + (formula->broadcasts ? 1 : formula->width));
    else
        require(c, !formula->in_first && !formula->broadcasts, "in", "is missing");
    if (elementwise->other.span.buffer)
        need_rows(c, "other", elementwise->other, op->max_rows,
                  (uint64_t)formula->other_first + formula->width);
    allow_span(c, "the factor", elementwise->factor, sizeof(float));
}

static void check_sink(checker *c, const td_op *op)
{
    need_heads(c, op->sink.heads);
    need_rows(c, "out", op->out, op->max_rows, td_partial_floats(op->sink.heads));
    need_span(c, "the scores", op->sink.scores, op->sink.heads.count * sizeof(float));
}

static void need_states(checker *c, const td_states *states, uint64_t floats, uint32_t max_records)
{
    require(c, max_records > 0, "max_records", "is 0");
    require(c,
            states->floats % 4 == 0 && states->first % 4 == 0 &&
                states->first + floats <= states->floats,
            "a state", "is not aligned or too small");
    need_pool(c, &states->pool, states->floats * sizeof(float));
}

static void check_conv(checker *c, const td_op *op)
{
    const td_conv_op *conv = &op->conv;
    require(c, conv->taps >= 2 && conv->taps <= TD_MAX_TAPS, "the tap count", "is out of range");
    need_rows(c, "in", op->in, op->max_rows, conv->channels);
    need_rows(c, "out", op->out, op->max_rows, conv->channels);
    need_span(c, "the weights", conv->weights, sizeof(float) * conv->channels * conv->taps);
    need_states(c, &conv->states, td_conv_state_floats(conv->channels, conv->taps),
                conv->max_records);
}

static bool is_delta_dim(uint32_t dim)
{
    return dim > 0 && dim % 4 == 0 && dim <= TD_MAX_DELTA_DIM;
}

static void check_delta_rule(checker *c, const td_op *op)
{
    const td_delta_rule_op *rule = &op->delta_rule;
    td_delta_heads heads = rule->heads;
    uint64_t values = heads.value_count;
    require(c, heads.key_count && values && values % heads.key_count == 0, "the heads",
            "do not form groups");
    require(c, is_delta_dim(heads.key_dim) && is_delta_dim(heads.value_dim), "a head size",
            "is no multiple of 4 or out of range");
    need_rows(c, "in", op->in, op->max_rows, td_delta_input_floats(heads));
    need_rows(c, "out", op->out, op->max_rows, values * heads.value_dim);
    need_rows(c, "the gates", rule->gates, op->max_rows, rule->betas_first + 2 * values);
    need_span(c, "the rates", rule->rates, values * sizeof(float));
    need_span(c, "the biases", rule->biases, values * sizeof(float));
    need_states(c, &rule->states, td_delta_state_floats(heads), rule->max_records);
}

static const struct {
    const char *name;
    void (*check)(checker *c, const td_op *op);
} kinds[TD_OP_KINDS] = {
    [TD_OP_EMBED] = {"EMBED", check_embed},
    [TD_OP_NORM] = {"NORM", check_norm},
    [TD_OP_MATMUL] = {"MATMUL", check_matmul},
    [TD_OP_ROPE_KV] = {"ROPE_KV", check_rope_kv},
    [TD_OP_ATTENTION] = {"ATTENTION", check_attention},
    [TD_OP_MERGE] = {"MERGE", check_merge},
    [TD_OP_ROUTE] = {"ROUTE", check_route},
    [TD_OP_COMBINE] = {"COMBINE", check_combine},
    [TD_OP_MOVE_ROWS] = {"MOVE_ROWS", check_move},
    [TD_OP_SAMPLE] = {"SAMPLE", check_sample},
    [TD_OP_ELEMENTWISE] = {"ELEMENTWISE", check_elementwise},
    [TD_OP_SINK] = {"SINK", check_sink},
    [TD_OP_CONV] = {"CONV", check_conv},
    [TD_OP_DELTA_RULE] = {"DELTA_RULE", check_delta_rule},
    [TD_OP_LAYER_NORM] = {"LAYER_NORM", check_layer_norm},
};

const char *td_op_name(td_op_kind kind)
{
    return kinds[kind].name;
}

tandem_status td_check_op(const td_device *dev, const td_op *op, tandem_error *err)
{
    if (op->kind >= TD_OP_KINDS)
        return td_fail(err, TANDEM_E_INVALID, "unknown op %u", (unsigned)op->kind);

    checker c = {.dev = dev};
    require(&c, op->max_rows > 0, "max_rows", "is 0");
    need_span(&c, "the step table", op->table, (TD_LIST_COUNT(op->list) + 1) * sizeof(uint32_t));
    kinds[op->kind].check(&c, op);
    if (c.fault)
        return td_fail(err, TANDEM_E_INVALID, "%s: %s %s", td_op_name(op->kind), c.operand,
                       c.fault);
    return TANDEM_OK;
}

tandem_status td_check_copy(const td_device *dev, const td_copy *copy, tandem_error *err)
{
    if (!copy->from || !copy->to || copy->from->device != dev || copy->to->device != dev)
        return td_fail(err, TANDEM_E_INVALID, "a copy names a buffer that is not on this device");
    if (!copy->size || !is_inside(copy->from, copy->from_offset, copy->size) ||
        !is_inside(copy->to, copy->to_offset, copy->size))
        return td_fail(err, TANDEM_E_INVALID, "a copy is empty or overruns a buffer");
    return TANDEM_OK;
}
