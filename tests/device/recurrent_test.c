/* On every level of the CPU, CONV and DELTA_RULE give a request the same bits however its rows are
 * cut into steps, whatever is beside it, through a snapshot, and on any number of threads. */
#include "base/half.h"
#include "cpu/isa.h"
#include "engine/backends.h"
#include "reference/pool.h"
#include "support/test.h"

#define TEXT_ROWS 37U
#define ROWS (TEXT_ROWS + 2) /* the last two are other requests' */
#define TAPS 4U
#define STATES 4U /* the request has the first two */

typedef struct trial {
    td_delta_heads heads;
    uint32_t threads;
    uint32_t step_rows;
    bool takes_snapshots, has_company;
    float *out, *state; /* receive the request's */
} trial;

static uint32_t state_floats(td_delta_heads heads)
{
    return td_conv_state_floats(td_delta_input_floats(heads), TAPS) + td_delta_state_floats(heads);
}

/* The delta rule takes what the convolution gives, as in a model. */
static void make_ops(td_fixture *fixture, td_delta_heads heads, td_op ops[2])
{
    const uint32_t channels = td_delta_input_floats(heads), values = heads.value_count;
    td_states states = {.floats = state_floats(heads)};
    states.pool = td_fixture_pool(fixture, "states", sizeof(float) * states.floats, STATES, 2);
    td_rows in = td_fixture_rows(fixture, "in", TD_MEMORY_DEVICE, ROWS, channels);
    td_rows mixed = td_fixture_rows(fixture, "mixed", TD_MEMORY_DEVICE, ROWS, channels);
    td_rows gates = td_fixture_rows(fixture, "gates", TD_MEMORY_DEVICE, ROWS, 2 * values);
    td_rows out = td_fixture_rows(fixture, "out", TD_MEMORY_DEVICE, ROWS, values * heads.value_dim);
    td_span weights = td_fixture_vector(fixture, "taps", TD_MEMORY_WEIGHTS, channels * TAPS, 1);
    td_span biases = td_fixture_vector(fixture, "biases", TD_MEMORY_WEIGHTS, values, 1);
    td_span rates = td_fixture_vector(fixture, "rates", TD_MEMORY_WEIGHTS, values, 0.1F);
    for (size_t head = 0; head < values; head++)
        ((float *)td_fixture_image(fixture, rates))[head] -= 0.1F;
    td_fixture_fill(fixture, in, ROWS, channels, 2);
    td_fixture_fill(fixture, gates, ROWS, 2 * values, 2);

    ops[0] = (td_op){TD_OP_CONV, .max_rows = ROWS, .in = in, .out = mixed,
                     .conv = {states, 3, channels, TAPS, weights, .has_silu = true}};
    states.first = td_conv_state_floats(channels, TAPS);
    ops[1] = (td_op){TD_OP_DELTA_RULE, .max_rows = ROWS, .in = mixed, .out = out,
                     .delta_rule = {states, 3, heads, gates, 0, rates, biases}};
}

static void play(td_fixture *fixture, const void *argument)
{
    const trial *t = argument;
    td_op ops[2];
    make_ops(fixture, t->heads, ops);
    uint32_t records[][TD_STATE_WORDS] = {
        {TEXT_ROWS, 1, TD_NONE, 2}, {0, 0, TD_NONE, 0}, {TEXT_ROWS + 1, 1, TD_NONE, 3}};
    td_fixture_list(fixture, 1, records[0], 3, TD_STATE_WORDS);
    td_program *program = td_fixture_program(fixture, ops, 2);
    CHECK_OK(td_device_wait(fixture->dev, td_fixture_upload(fixture), UINT64_MAX, &err));

    /* The CPU's memory is all mapped, so from here on the steps need no image. */
    uint32_t *table = td_span_mapped(ops[0].table);
    uint32_t *own = table + table[TD_LIST_AT(1)] + TD_STATE_WORDS;
    if (!t->has_company) {
        table[TD_LIST_AT(1)] += TD_STATE_WORDS;
        table[TD_LIST_COUNT(1)] = 1;
    }
    for (uint32_t row = 0; row < TEXT_ROWS; row += t->step_rows) {
        own[TD_STATE_ROW] = row;
        own[TD_STATE_COUNT] = TD_MIN(t->step_rows, TEXT_ROWS - row);
        td_ticket ticket = {0};
        CHECK_OK(td_device_run(fixture->dev, program, ticket, &ticket, &err));
        CHECK_OK(td_device_wait(fixture->dev, ticket, UINT64_MAX, &err));
        own[TD_STATE_FROM] = own[TD_STATE_TO];
        if (t->takes_snapshots)
            own[TD_STATE_TO] = 1 - own[TD_STATE_FROM];
    }
    const size_t width = (size_t)t->heads.value_count * t->heads.value_dim;
    const size_t floats = state_floats(t->heads);
    const float *out = td_span_mapped(ops[1].out.span);
    const float *bank = td_span_mapped(ops[0].conv.states.pool.banks[0]);
    for (size_t row = 0; row < TEXT_ROWS; row++)
        memcpy(t->out + row * width, out + row * ops[1].out.stride, sizeof(float) * width);
    memcpy(t->state, bank + own[TD_STATE_FROM] * floats, sizeof(float) * floats);
}

/* The outputs, and then the last state. */
static const float *result_of(td_isa isa, td_delta_heads heads, trial t, uint64_t seed,
                              size_t *count)
{
    const size_t outputs = (size_t)TEXT_ROWS * heads.value_count * heads.value_dim;
    *count = outputs + state_floats(heads);
    t.heads = heads;
    t.out = test_alloc(*count, sizeof(float));
    t.state = t.out + outputs;

    td_device_info info = td_cpu_info();
    info.isa = isa;
    info.threads = t.threads;
    td_device *dev;
    td_outcome outcome;
    CHECK_OK(td_device_open(&info, &dev, &err));
    td_fixture_try(dev, seed, play, &t, &outcome);
    td_device_close(dev);
    CHECK(outcome.verdict == TD_VERDICT_RIGHT, "%s", outcome.why.message);
    return t.out;
}

static void check_shape(td_isa isa, td_delta_heads heads)
{
    static const trial whole = {.threads = 1, .step_rows = TEXT_ROWS};
    static const trial others[] = {
        {.threads = 1, .step_rows = 1},
        {.threads = 2, .step_rows = 2, .takes_snapshots = true},
        {.threads = 3, .step_rows = 17, .has_company = true},
        {.threads = 5, .step_rows = 16, .takes_snapshots = true, .has_company = true},
    };
    const uint64_t seed = test_below(UINT32_MAX);
    size_t count;
    const float *want = result_of(isa, heads, whole, seed, &count);
    for (size_t i = 0; i < TD_COUNT(others); i++) {
        const float *got = result_of(isa, heads, others[i], seed, &count);
        for (size_t at = 0; at < count; at++)
            CHECK(isfinite(got[at]) && td_f32_bits(got[at]) == td_f32_bits(want[at]),
                  "%s, values of %u, trial %zu: float %zu is %a, not %a", td_isa_name(isa),
                  heads.value_dim, i, at, got[at], want[at]);
    }
}

static void test_the_bits_depend_on_the_text_alone(void **state)
{
    (void)state;
    static const td_delta_heads shapes[] = {
        {1, 2, 128, 128, false}, {2, 4, 20, 56, true}, {1, 1, 8, 12, false}};
    td_isa isa;
    for (size_t level = 0; td_isa_level(td_isa_detect(), level, &isa); level++) {
        for (size_t i = 0; i < TD_COUNT(shapes); i++)
            check_shape(isa, shapes[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_bits_depend_on_the_text_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
