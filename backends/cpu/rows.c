/* The ops whose rows are independent and small enough to go to one thread each. */
#include "abi/edit.h"
#include "base/half.h"
#include "cpu/draw.h"
#include "cpu/task.h"

/* Less work than this, in floats, is not worth handing to another thread. */
#define ITEM_FLOATS 8192U

static void embed_row(const td_task *task, size_t row)
{
    const td_embed_op *embed = &task->op->embed;
    const td_matrix *matrix = embed->matrix;
    const uint32_t *record = task->records + row * TD_EMBED_WORDS;
    uint32_t token = record[TD_EMBED_TOKEN];
    if (token == TD_NONE)
        token = ((const uint32_t *)td_span_mapped(embed->slots))[record[TD_EMBED_SLOT]];

    float *out = td_row(task->op->out, row);
    if (token >= matrix->rows) {
        memset(out, 0, matrix->cols * sizeof(float));
        return;
    }
    td_tile_decode_row(&matrix->layout,
                       td_tile(matrix, token / TD_CPU_TILE_ROWS, td_matrix_tile_bytes(matrix)),
                       matrix->cols, token % TD_CPU_TILE_ROWS, out);
    for (size_t i = 0; i < matrix->cols; i++)
        out[i] *= embed->scale;
}

static void norm_row(const td_task *task, size_t row)
{
    const td_norm_op *norm = &task->op->norm;
    float *residual = td_row(task->op->in, row);
    if (norm->delta.span.buffer) {
        const float *delta = td_row(norm->delta, row);
        for (size_t i = 0; i < norm->width; i++)
            residual[i] += delta[i];
    }
    float *out = td_row(task->op->out, row);
    for (size_t head = 0; head < TD_MAX(norm->heads, 1); head++)
        td_kernels_for(task->isa)->norm(residual + head * norm->width, td_span_mapped(norm->weight),
                                        norm->width, norm->epsilon, out + head * norm->width);
}

static void layer_norm_row(const td_task *task, size_t row)
{
    const td_layer_norm_op *norm = &task->op->layer_norm;
    td_kernels_for(task->isa)->layer_norm(td_row(task->op->in, row), td_row(norm->delta, row),
                                          td_span_mapped(norm->weight), td_span_mapped(norm->shift),
                                          norm->width, norm->epsilon, td_row(task->op->out, row));
}

static void rotate_head(const td_task *task, const float *in, bool is_key, const float *angles,
                        float *out)
{
    const td_rope_kv_op *rope = &task->op->rope_kv;
    size_t dim = rope->heads.dim;
    if (rope->norm_weights.buffer) {
        const float *weights = td_span_mapped(rope->norm_weights);
        td_kernels_for(task->isa)->norm(in, weights + (is_key ? dim : 0), dim, rope->epsilon, out);
    } else {
        memcpy(out, in, dim * sizeof(float));
    }
    td_rotate(out, angles, rope->rotated_dim / 2, rope->split_halves);
    if (rope->heads.kv_type == TD_KV_Q8_0)
        td_hadamard(out, dim);
}

static void append_token(const td_task *task, const float *keys, const float *angles,
                         uint32_t append)
{
    const td_rope_kv_op *rope = &task->op->rope_kv;
    const size_t dim = rope->heads.dim;
    const float *values = rope->source == TD_KV_OWN ? keys + rope->heads.kv_count * dim : keys;
    for (size_t head = 0; head < rope->heads.kv_count; head++) {
        float key[TD_MAX_HEAD_DIM], normed[TD_MAX_HEAD_DIM];
        rotate_head(task, keys + head * dim, true, angles, key);
        const float *value = values + head * dim;
        if (rope->normalises_values) {
            td_kernels_for(task->isa)->norm(value, NULL, dim, rope->epsilon, normed);
            value = normed;
        }
        td_kernels_for(task->isa)->page_store(
            rope->heads.kv_type,
            td_page_head(&rope->pages, rope->heads, append / TD_PAGE_TOKENS, head),
            append % TD_PAGE_TOKENS, key, value, dim);
    }
}

static void rope_kv_row(const td_task *task, size_t index)
{
    const td_rope_kv_op *rope = &task->op->rope_kv;
    const uint32_t *record = task->records + index * TD_KV_WORDS;
    const float *angles = (const float *)task->table + record[TD_KV_ANGLES_AT];
    const size_t dim = rope->heads.dim, queries = rope->heads.count * dim;
    const float *in = td_row(task->op->in, record[TD_KV_ROW]);
    float *out = td_row(task->op->out, record[TD_KV_ROW]);
    for (size_t at = 0; at < queries; at += dim)
        rotate_head(task, in + at, false, angles, out + at);
    if (rope->scales_queries) {
        const float scale = angles[rope->rotated_dim];
        for (size_t i = 0; i < queries; i++)
            out[i] *= scale;
    }
    if (rope->source != TD_KV_BORROWED && record[TD_KV_APPEND] != TD_NONE)
        append_token(task, in + queries, angles, record[TD_KV_APPEND]);
}

static void merge_row(const td_task *task, size_t index)
{
    const uint32_t *record = task->records + index * TD_MERGE_WORDS;
    const float *from = td_row(task->op->in, record[TD_MERGE_FROM]);
    float *to = td_row(task->op->out, record[TD_MERGE_TO]);
    size_t heads = task->op->merge.heads.count, dim = task->op->merge.heads.dim;
    if (!record[TD_MERGE_KEEP]) {
        memcpy(to, from, heads * (dim + 1) * sizeof(float));
        return;
    }
    for (size_t h = 0; h < heads; h++)
        td_merge_partial(to + h * dim, to + heads * dim + h, from + h * dim, from[heads * dim + h],
                         dim);
}

static void sink_row(const td_task *task, size_t row)
{
    const td_sink_op *sink = &task->op->sink;
    const size_t heads = sink->heads.count, dim = sink->heads.dim;
    const float *scores = td_span_mapped(sink->scores);
    float *partial = td_row(task->op->out, row);
    for (size_t h = 0; h < heads; h++) {
        float share = td_sigmoid(partial[heads * dim + h] - scores[h]);
        for (size_t d = 0; d < dim; d++)
            partial[h * dim + d] *= share;
    }
}

static void combine_row(const td_task *task, size_t row)
{
    const td_combine_op *combine = &task->op->combine;
    const float *weights = td_span_mapped(combine->weights);
    float *out = td_row(task->op->out, row);
    memset(out, 0, combine->width * sizeof(float));
    for (size_t pick = row * combine->picks; pick < (row + 1) * combine->picks; pick++) {
        const float *in = td_row(task->op->in, pick);
        for (size_t i = 0; i < combine->width; i++)
            out[i] += weights[pick] * in[i];
    }
}

static void move_row(const td_task *task, size_t index)
{
    size_t from = index, to = index;
    if (task->records != task->table) {
        from = task->records[index * TD_MOVE_WORDS + TD_MOVE_FROM];
        to = task->records[index * TD_MOVE_WORDS + TD_MOVE_TO];
    }
    memcpy(td_row(task->op->out, to), td_row(task->op->in, from),
           task->op->move.width * sizeof(float));
}

static void steer(const uint32_t *table, const uint32_t *record, float *logits, uint32_t vocab)
{
    const uint32_t *edit = table + record[TD_SAMPLE_EDITS_AT];
    for (uint32_t i = 0; i < record[TD_SAMPLE_EDITS]; i++, edit += TD_EDIT_WORDS) {
        float *logit = &logits[edit[TD_EDIT_TOKEN]];
        if (isfinite(*logit))
            *logit = td_edited(*logit, td_f32_from_bits(edit[TD_EDIT_PENALTY]),
                               td_f32_from_bits(edit[TD_EDIT_OFFSET]));
    }
    const uint32_t *mask = table + record[TD_SAMPLE_MASK_AT];
    for (uint32_t first = 0; record[TD_SAMPLE_MASK_AT] && first < vocab; first += 32) {
        for (uint32_t out = ~mask[first / 32]; out; out &= out - 1) {
            uint32_t token = first + (uint32_t)__builtin_ctz(out);
            if (token < vocab && isfinite(logits[token]))
                logits[token] = TD_MASKED_LOGIT;
        }
    }
}

static void sample_row(const td_task *task, size_t row)
{
    const td_sample_op *sample = &task->op->sample;
    const uint32_t *record = task->records + row * TD_SAMPLE_WORDS;
    if (record[TD_SAMPLE_SLOT] == TD_NONE)
        return;
    if (sample->is_steered)
        steer(td_span_mapped(task->op->table), record, td_row(task->op->in, row), sample->vocab);
    td_draw draw = {
        .temperature = td_f32_from_bits(record[TD_SAMPLE_TEMPERATURE]),
        .top_k = record[TD_SAMPLE_TOP_K],
        .top_p = td_f32_from_bits(record[TD_SAMPLE_TOP_P]),
        .min_p = td_f32_from_bits(record[TD_SAMPLE_MIN_P]),
        .key_low = record[TD_SAMPLE_KEY_LOW],
        .key_high = record[TD_SAMPLE_KEY_HIGH],
    };
    uint32_t token =
        td_draw_token(td_kernels_for(task->isa), td_row(task->op->in, row), sample->vocab, draw);
    ((uint32_t *)td_span_mapped(sample->slots))[record[TD_SAMPLE_SLOT]] = token;
    ((uint32_t *)td_span_mapped(sample->tokens))[row] = token;
}

static uint32_t rows_per_item(const td_op *op)
{
    return TD_DIV_UP(ITEM_FLOATS, TD_MAX(op->in.stride, op->out.stride));
}

static void run_item(const void *context, uint32_t item)
{
    static void (*const by_kind[TD_OP_KINDS])(const td_task *, size_t) = {
        [TD_OP_EMBED] = embed_row,     [TD_OP_NORM] = norm_row,
        [TD_OP_ROPE_KV] = rope_kv_row, [TD_OP_MERGE] = merge_row,
        [TD_OP_ROUTE] = td_route_row,  [TD_OP_COMBINE] = combine_row,
        [TD_OP_MOVE_ROWS] = move_row,  [TD_OP_SAMPLE] = sample_row,
        [TD_OP_SINK] = sink_row,       [TD_OP_LAYER_NORM] = layer_norm_row,
    };
    const td_task *task = context;
    uint32_t step = rows_per_item(task->op);
    for (uint32_t row = item * step; row < TD_MIN(task->rows, (item + 1) * step); row++)
        by_kind[task->op->kind](task, row);
}

void td_run_rows(const td_task *task)
{
    td_team_run(task->team, TD_DIV_UP(task->rows, rows_per_item(task->op)), run_item, task);
}
