/* CONV and DELTA_RULE. A request's rows must go in order, so the threads share out what is
 * independent across a row: blocks of channels, and heads. */
#include "cpu/task.h"

#define BLOCK_CHANNELS 128U

/* Rows whose keys, queries and gates are prepared at once, for all the columns of a head. */
#define CHUNK_ROWS 16U

/* A head is cut into *slices* of columns only if the threads would otherwise lack work. Their width
 * is a multiple of this, which fills the vectors of every level. */
#define SLICE_ALIGN 32U
#define ITEMS_PER_THREAD 2U

/* A decay below the exponential of this is 0, since products with it would be slow subnormals. */
#define LEAST_LOG_DECAY (-60.0F)

_Static_assert(TD_MAX_DELTA_DIM <= TD_DELTA_DIM, "a td_delta_row must hold any head");

static float *state_at(const td_states *states, uint32_t index, size_t offset)
{
    float *bank = td_span_mapped(states->pool.banks[index / states->pool.pages_per_bank]);
    return bank + (size_t)(index % states->pool.pages_per_bank) * states->floats + states->first +
           offset;
}

static void convolve_record(const td_task *task, const uint32_t *record,
                            const float *const *weights, size_t first, size_t count)
{
    static const float zeros[BLOCK_CHANNELS];
    const td_conv_op *conv = &task->op->conv;
    const td_kernels *kernels = td_kernels_for(task->isa);
    const size_t kept = conv->taps - 1;
    const uint32_t from = record[TD_STATE_FROM];
    const float *window[TD_MAX_TAPS]; /* the oldest row first */
    for (size_t j = 0; j < kept; j++)
        window[j] =
            from == TD_NONE ? zeros : state_at(&conv->states, from, first + j * conv->channels);

    for (size_t t = 0; t < record[TD_STATE_COUNT]; t++) {
        float *out = td_row(task->op->out, record[TD_STATE_ROW] + t) + first;
        window[kept] = td_row(task->op->in, record[TD_STATE_ROW] + t) + first;
        kernels->convolve(weights, window, conv->taps, 0, count, out);
        if (conv->has_silu)
            kernels->unary(TD_UNARY_SILU, out, count, out);
        for (size_t j = 0; j < kept; j++)
            window[j] = window[j + 1];
    }
    /* In place, a row of the state only ever moves towards the front. */
    float *to = state_at(&conv->states, record[TD_STATE_TO], first);
    for (size_t j = 0; j < kept; j++)
        memmove(to + j * conv->channels, window[j], count * sizeof(float));
}

/* A block's weights are sorted by tap once, for all the records. */
static void conv_item(const void *context, uint32_t item)
{
    const td_task *task = context;
    const td_conv_op *conv = &task->op->conv;
    const size_t first = item * BLOCK_CHANNELS;
    const size_t count = TD_MIN(BLOCK_CHANNELS, conv->channels - first);
    const float *by_channel = (const float *)td_span_mapped(conv->weights) + first * conv->taps;
    _Alignas(64) float by_tap[TD_MAX_TAPS][BLOCK_CHANNELS];
    const float *weights[TD_MAX_TAPS];
    for (size_t j = 0; j < conv->taps; j++) {
        for (size_t c = 0; c < count; c++)
            by_tap[j][c] = by_channel[c * conv->taps + j];
        weights[j] = by_tap[j];
    }
    for (size_t i = 0; i < task->rows; i++)
        convolve_record(task, task->records + i * TD_STATE_WORDS, weights, first, count);
}

void td_run_conv(const td_task *task)
{
    td_team_run(task->team, TD_DIV_UP(task->op->conv.channels, BLOCK_CHANNELS), conv_item, task);
}

typedef struct op_work {
    const td_task *task;
    const td_kernels *kernels;
    uint32_t slices; /* of each head */

    /* With these weights, an RMS norm gives the rule's k and q. */
    float key_weights[TD_MAX_DELTA_DIM], query_weights[TD_MAX_DELTA_DIM];
} op_work;

typedef struct slice {
    size_t head, column, columns;
} slice;

static float softplus(float x)
{
    return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x)));
}

static void prepare_row(const op_work *j, size_t row, slice part, td_delta_row *prepared)
{
    const td_op *op = j->task->op;
    const td_delta_rule_op *rule = &op->delta_rule;
    const td_delta_heads heads = rule->heads;
    const size_t dim = heads.key_dim, in_values = part.head * heads.value_dim + part.column;
    const size_t key_head = heads.is_tiled ? part.head % heads.key_count
                                           : part.head / (heads.value_count / heads.key_count);
    const float *queries = td_row(op->in, row), *keys = queries + heads.key_count * dim;
    const float *values = keys + heads.key_count * dim;
    const float epsilon = TD_DELTA_EPSILON / (float)dim;
    j->kernels->norm(queries + key_head * dim, j->query_weights, dim, epsilon, prepared->query);
    j->kernels->norm(keys + key_head * dim, j->key_weights, dim, epsilon, prepared->key);
    memcpy(prepared->value, values + in_values, part.columns * sizeof(float));
    prepared->out = td_row(op->out, row) + in_values;

    const float *betas = td_row(rule->gates, row) + rule->betas_first;
    const float *alphas = betas + heads.value_count;
    const float *rates = td_span_mapped(rule->rates), *biases = td_span_mapped(rule->biases);
    float log_decay = rates[part.head] * softplus(alphas[part.head] + biases[part.head]);
    prepared->decay = log_decay < LEAST_LOG_DECAY ? 0 : expf(log_decay);
    prepared->strength = td_sigmoid(betas[part.head]);
}

/* Slices vary fastest, and then heads, as they lie in memory. */
static void delta_item(const void *context, uint32_t item)
{
    const op_work *j = context;
    const td_delta_rule_op *rule = &j->task->op->delta_rule;
    const td_delta_heads heads = rule->heads;
    const uint32_t *record =
        j->task->records + item / j->slices / heads.value_count * TD_STATE_WORDS;
    const size_t columns = heads.value_dim / j->slices;
    const slice part = {item / j->slices % heads.value_count, item % j->slices * columns, columns};
    const size_t offset = part.head * heads.key_dim * heads.value_dim + part.column;
    td_delta_state state = {
        .to = state_at(&rule->states, record[TD_STATE_TO], offset),
        .key_dim = heads.key_dim,
        .columns = columns,
        .pitch = heads.value_dim,
    };
    if (record[TD_STATE_FROM] == TD_NONE) {
        for (size_t i = 0; i < state.key_dim; i++)
            memset(state.to + i * state.pitch, 0, columns * sizeof(float));
        state.from = state.to;
    } else {
        state.from = state_at(&rule->states, record[TD_STATE_FROM], offset);
    }
    for (size_t done = 0; done < record[TD_STATE_COUNT]; done += CHUNK_ROWS) {
        td_delta_row rows[CHUNK_ROWS];
        size_t count = TD_MIN(CHUNK_ROWS, record[TD_STATE_COUNT] - done);
        for (size_t t = 0; t < count; t++)
            prepare_row(j, record[TD_STATE_ROW] + done + t, part, &rows[t]);
        j->kernels->delta_rule(&state, rows, count);
        state.from = state.to;
    }
}

void td_run_delta_rule(const td_task *task)
{
    const td_delta_heads heads = task->op->delta_rule.heads;
    op_work j = {.task = task, .kernels = td_kernels_for(task->isa), .slices = 1};
    for (size_t i = 0; i < heads.key_dim; i++) {
        j.key_weights[i] = 1 / sqrtf((float)heads.key_dim);
        j.query_weights[i] = 1 / (float)heads.key_dim;
    }
    /* Other records do not count as work, since one prompt may outweigh them all. */
    while (heads.value_count * j.slices < ITEMS_PER_THREAD * td_team_size(task->team) &&
           heads.value_dim % (2 * j.slices * SLICE_ALIGN) == 0)
        j.slices *= 2;
    td_team_run(task->team, task->rows * heads.value_count * j.slices, delta_item, &j);
}
