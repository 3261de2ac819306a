/* CONV and DELTA_RULE. The records and the states are in shuffled order. Unless the scene is tight,
 * the first row belongs to no record, and the list is one short of its bound. */
#include "reference/judge.h"
#include "reference/pool.h"
#include "reference/scenes.h"

/* Floats of each state before the op's own, and after them. */
#define MARGIN 8U

#define BETAS_FIRST 3U

typedef struct batch {
    td_fixture *fixture;
    const td_recurrent_scene *scene;
    uint32_t *records; /* in the scene's order */
    uint32_t count, rows;
    uint32_t max_records;
    td_states states;
} batch;

static void fill_state(const batch *b, uint32_t index, uint32_t floats)
{
    td_span span = b->states.pool.banks[index / b->states.pool.pages_per_bank];
    span.offset +=
        sizeof(float) * (index % b->states.pool.pages_per_bank * b->states.floats + MARGIN);
    td_fixture_fill(b->fixture, (td_rows){span, 0}, 1, floats, 1);
}

static void list_records(const batch *b, uint32_t count)
{
    const uint32_t *order = td_fixture_shuffle(b->fixture, count);
    uint32_t *listed = td_fixture_alloc(b->fixture, count, sizeof(uint32_t[TD_STATE_WORDS]));
    for (size_t i = 0; i < count; i++)
        memcpy(listed + i * TD_STATE_WORDS, b->records + order[i] * TD_STATE_WORDS,
               sizeof(uint32_t[TD_STATE_WORDS]));
    td_fixture_list(b->fixture, 1, listed, count, TD_STATE_WORDS);
}

/* Each request has a state, and one more is the snapshot. Those that nothing reads are poison. */
static batch make_batch(td_fixture *fixture, const td_recurrent_scene *scene, uint32_t floats)
{
    uint32_t kinds = 1;
    while (kinds < TD_SCENE_REQUESTS && scene->runs[kinds].rows)
        kinds++;
    batch b = {fixture, scene, .count = kinds * TD_MAX(scene->copies, 1), .rows = !scene->is_tight};
    b.max_records = b.count + !scene->is_tight;
    b.states = (td_states){.floats = TD_ROUND_UP(floats, 4) + 2 * MARGIN, .first = MARGIN};
    b.states.pool = td_fixture_pool(fixture, "the states", sizeof(float) * b.states.floats,
                                    b.count + 1, TD_MAX(scene->banks, 1));
    b.records = td_fixture_alloc(fixture, b.count, sizeof(uint32_t[TD_STATE_WORDS]));
    const uint32_t *states = td_fixture_shuffle(fixture, b.count + 1), snapshot = states[b.count];
    fill_state(&b, snapshot, floats);
    for (size_t i = 0; i < b.count; i++) {
        const td_state_run run = scene->runs[i % kinds];
        const uint32_t froms[] = {[TD_START_IN_PLACE] = states[i],
                                  [TD_START_EMPTY] = TD_NONE,
                                  [TD_START_SNAPSHOT] = snapshot};
        uint32_t *record = b.records + i * TD_STATE_WORDS;
        record[TD_STATE_ROW] = b.rows;
        record[TD_STATE_COUNT] = run.rows;
        record[TD_STATE_FROM] = froms[run.start];
        record[TD_STATE_TO] = states[i];
        b.rows += run.rows;
        if (run.start == TD_START_IN_PLACE)
            fill_state(&b, states[i], floats);
    }
    list_records(&b, b.count);
    return b;
}

static td_op make_op(const batch *b, td_op_kind kind, uint32_t in_width, uint32_t out_width)
{
    td_op op = {kind, .max_rows = TD_MAX(b->rows, b->scene->max_rows)};
    op.in = td_fixture_rows(b->fixture, "in", TD_MEMORY_DEVICE, op.max_rows, in_width);
    op.out = td_fixture_rows(b->fixture, "out", TD_MEMORY_DEVICE, op.max_rows, out_width);
    return op;
}

/* The columns from `first` on, in the rows that the records name. */
static void fill_rows(const batch *b, td_rows rows, uint32_t first, uint32_t width, float magnitude)
{
    const uint32_t first_row = b->records[TD_STATE_ROW];
    rows.span.offset += sizeof(float) * (first_row * rows.stride + first);
    td_fixture_fill(b->fixture, rows, b->rows - first_row, width, magnitude);
}

static float *middle_row(const batch *b, td_rows rows, size_t request)
{
    const uint32_t *record = b->records + request * TD_STATE_WORDS;
    return td_fixture_row(b->fixture, rows, record[TD_STATE_ROW] + record[TD_STATE_COUNT] / 2);
}

typedef void fill_fn(const batch *b, const td_op *op);

/* In a replay the last request has left, and the others go on from the states that they have. */
static void play(const batch *b, td_op op, fill_fn *fill)
{
    fill(b, &op);
    td_program *program = td_judge_ops(b->fixture, &op, 1);
    if (!b->scene->replays)
        return;
    for (uint32_t *record = b->records; record < b->records + b->count * TD_STATE_WORDS;
         record += TD_STATE_WORDS) {
        record[TD_STATE_FROM] = record[TD_STATE_TO];
        record[TD_STATE_COUNT] = TD_DIV_UP(record[TD_STATE_COUNT], 3);
    }
    list_records(b, b->count - 1);
    fill(b, &op);
    td_judge_step(b->fixture, program, &op, 1);
}

static void fill_conv(const batch *b, const td_op *op)
{
    const uint32_t channels = op->conv.channels;
    fill_rows(b, op->in, 0, channels, b->scene->values == TD_VALUES_EXTREME ? 90000 : 3);
    for (size_t i = 1; b->scene->values == TD_VALUES_SPOILT && i < b->count; i += 2)
        middle_row(b, op->in, i)[td_fixture_below(b->fixture, channels)] = NAN;
}

void td_play_conv(td_fixture *fixture, const void *argument)
{
    const td_conv_scene *s = argument;
    const batch b = make_batch(fixture, &s->batch, (s->taps - 1) * s->channels);
    td_op op = make_op(&b, TD_OP_CONV, s->channels, s->channels);
    td_span weights =
        td_fixture_vector(fixture, "weights", TD_MEMORY_WEIGHTS, s->channels * s->taps, 1);
    op.conv = (td_conv_op){b.states, b.max_records, s->channels, s->taps, weights, s->has_silu};
    play(&b, op, fill_conv);
}

/* Every other request gets one NaN: by turns in a key, an alpha, a value, a beta and a query. */
static void spoil_delta_rows(const batch *b, const td_op *op)
{
    const td_delta_rule_op *rule = &op->delta_rule;
    const size_t keys = (size_t)rule->heads.key_count * rule->heads.key_dim;
    for (size_t i = 1; i < b->count; i += 2) {
        float *in = middle_row(b, op->in, i), *betas = middle_row(b, rule->gates, i) + BETAS_FIRST;
        float *places[] = {in + keys + 1, betas + rule->heads.value_count, in + 2 * keys + 2, betas,
                           in + 3};
        *places[i / 2 % TD_COUNT(places)] = NAN;
    }
}

static void fill_delta_rule(const batch *b, const td_op *op)
{
    /* Of a row's queries and keys. At the second, TD_DELTA_EPSILON outweighs them. */
    static const float extreme_sizes[] = {1, 1e-5F, 1e5F, 0};
    const td_delta_heads heads = op->delta_rule.heads;
    const td_values values = b->scene->values;
    fill_rows(b, op->in, 0, td_delta_input_floats(heads), 2);
    fill_rows(b, op->delta_rule.gates, BETAS_FIRST, 2 * heads.value_count,
              values == TD_VALUES_EXTREME ? 120 : 3);
    for (size_t row = b->records[TD_STATE_ROW]; row < b->rows; row++) {
        float *in = td_fixture_row(b->fixture, op->in, row);
        for (size_t i = 0; i < 2 * heads.key_count * heads.key_dim; i++) {
            if (values == TD_VALUES_EXTREME)
                in[i] *= extreme_sizes[row % TD_COUNT(extreme_sizes)];
            if (values == TD_VALUES_ALIKE)
                in[i] += 20;
        }
    }
    if (values == TD_VALUES_SPOILT)
        spoil_delta_rows(b, op);
}

void td_play_delta_rule(td_fixture *fixture, const void *argument)
{
    /* Heads that remember hundreds of rows, a few, and hardly one. */
    static const float rates[] = {-0.01F, -0.5F, -16};
    const td_delta_scene *s = argument;
    const uint32_t count = s->heads.value_count;
    const batch b = make_batch(fixture, &s->batch, td_delta_state_floats(s->heads));
    td_op op =
        make_op(&b, TD_OP_DELTA_RULE, td_delta_input_floats(s->heads), count * s->heads.value_dim);
    td_delta_rule_op *rule = &op.delta_rule;
    *rule = (td_delta_rule_op){b.states, b.max_records, s->heads, .betas_first = BETAS_FIRST};
    rule->gates =
        td_fixture_rows(fixture, "gates", TD_MEMORY_DEVICE, op.max_rows, BETAS_FIRST + 2 * count);
    rule->biases = td_fixture_vector(fixture, "biases", TD_MEMORY_WEIGHTS, count, 3);
    rule->rates = td_fixture_vector(fixture, "rates", TD_MEMORY_WEIGHTS, count, 0.5F);
    float *own_rates = td_fixture_image(fixture, rule->rates);
    for (size_t head = 0; head < count; head++)
        own_rates[head] = (1 + own_rates[head]) * rates[head % TD_COUNT(rates)];
    play(&b, op, fill_delta_rule);
}
