/* NORM, ROUTE, COMBINE, MOVE_ROWS and SAMPLE against f64, and the checks on arguments. */
/* Devices: cpu vulkan. */
#include "base/half.h"
#include "support/rig.h"

/* A few f32 operations, one of which may be a GPU's exp() or inverse square root. */
#define TOLERANCE 2e-6

static void test_norm(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t width;
        bool has_delta;
        float outlier;
    } cases[] = {
        {"one value", 1, true, 0.5F},
        {"no delta", 172, false, 1},
        {"wide", 4099, true, 1},
        {"an activation beyond f16", 576, true, -68706},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        size_t width = cases[c].width;
        float *x = test_floats(3 * width, 2), *delta = test_floats(3 * width, 1),
              *weight = test_floats(width, 2);
        x[0] = cases[c].outlier;
        td_op op = {TD_OP_NORM, .max_rows = 3, .in = rig_rows(x, 3, cases[c].width),
                    .out = rig_rows(NULL, 3, cases[c].width),
                    .norm = {.weight = rig_span(weight, 4 * width),
                             .width = cases[c].width,
                             .epsilon = 0.01F}};
        if (cases[c].has_delta)
            op.norm.delta = rig_rows(delta, 3, cases[c].width);
        rig_table_begin(2, NULL, 0);
        rig_run(op);

        double *sums = test_alloc(3 * width, 8), *want = test_alloc(3 * width, 8), squares[3] = {0};
        for (size_t i = 0; i < 3 * width; i++) {
            sums[i] = (double)x[i] + (cases[c].has_delta && i < 2 * width ? delta[i] : 0);
            squares[i / width] += sums[i] * sums[i] / (double)width;
        }
        for (size_t i = 0; i < 3 * width; i++)
            want[i] = sums[i] / sqrt(squares[i / width] + 0.01) * weight[i % width];
        rig_expect(cases[c].name, op.in, sums, 3, cases[c].width, TOLERANCE);
        rig_expect(cases[c].name, op.out, want, 2, cases[c].width, TOLERANCE);
    }
}

static void test_route(void **state)
{
    (void)state;
    enum {
        EXPERTS = 200,
        PICKS = 3
    };
    float *logits = test_floats((size_t)2 * EXPERTS, 1);
    const uint32_t want[2][PICKS] = {{199, 5, 130}, {7, 135, 136}};
    logits[199] = 4;
    logits[5] = 3;
    logits[130] = 2;
    logits[EXPERTS + 7] = logits[EXPERTS + 135] = logits[EXPERTS + 136] = logits[EXPERTS + 180] = 2;

    for (int renormalise = 0; renormalise < 2; renormalise++) {
        td_op op = {TD_OP_ROUTE, .max_rows = 2, .in = rig_rows(logits, 2, EXPERTS),
                    .route = {EXPERTS, PICKS, renormalise, rig_span(NULL, sizeof(want)),
                              rig_span(NULL, sizeof(want))}};
        rig_table_begin(2, NULL, 0);
        rig_run(op);
        assert_memory_equal(rig_read(op.route.expert_map), want, sizeof(want));
        const float *weights = rig_read(op.route.weights);
        for (size_t i = 0; i < (size_t)2 * PICKS; i++) {
            const float *row = logits + i / PICKS * EXPERTS;
            double total = 0;
            for (size_t e = 0; e < (renormalise ? PICKS : EXPERTS); e++)
                total += exp((double)row[renormalise ? want[i / PICKS][e] : e]);
            CHECK(fabs(weights[i] - exp((double)row[want[i / PICKS][i % PICKS]]) / total) <
                      TOLERANCE,
                  "weight %zu", i);
        }
    }
}

static void test_combine(void **state)
{
    (void)state;
    enum {
        WIDTH = 131,
        PICKS = 3
    };
    float *in = test_floats((size_t)3 * PICKS * WIDTH, 1),
          *weights = test_floats((size_t)3 * PICKS, 1);
    td_op op = {TD_OP_COMBINE, .max_rows = 3, .in = rig_rows(in, (size_t)3 * PICKS, WIDTH),
                .out = rig_rows(NULL, 3, WIDTH),
                .combine = {rig_span(weights, sizeof(float) * 3 * PICKS), PICKS, WIDTH}};
    rig_table_begin(2, NULL, 0);
    rig_run(op);
    double want[2][WIDTH] = {{0}};
    for (size_t i = 0; i < (size_t)2 * PICKS * WIDTH; i++)
        want[i / WIDTH / PICKS][i % WIDTH] += (double)weights[i / WIDTH] * in[i];
    rig_expect("combine", op.out, want[0], 2, WIDTH, TOLERANCE);
}

static void test_move_rows(void **state)
{
    (void)state;
    const size_t width = 2501;
    float *in = test_floats(4 * width, 1);
    for (int has_records = 0; has_records < 2; has_records++) {
        td_op op = {TD_OP_MOVE_ROWS, .max_rows = 4, .in = rig_rows(in, 4, 2501),
                    .out = rig_rows(NULL, 4, 2501), .move = {2501}};
        rig_table_begin(2, (uint32_t[]){3, 0, 1, 2}, has_records ? TD_MOVE_WORDS : 0);
        rig_run(op);
        const int sources[2][3] = {{0, 1, -1}, {3, -1, 1}};
        double *want = test_alloc(3 * width, sizeof(double));
        for (size_t i = 0; i < 3 * width; i++) {
            int source = sources[has_records][i / width];
            want[i] = source < 0 ? NAN : in[(size_t)source * width + i % width];
        }
        rig_expect("move", op.out, want, 3, 2501, 0);
    }
}

static const uint32_t *sample(const float *logits, uint32_t rows, uint32_t vocab, float temperature)
{
    rig_table_begin(rows, NULL, TD_SAMPLE_WORDS);
    for (uint32_t i = 0; i < rows; i++) {
        uint32_t record[TD_SAMPLE_WORDS] = {rows - 1 - i, td_f32_bits(temperature),
                                            test_below(UINT32_MAX), test_below(UINT32_MAX)};
        memcpy(rig_table_record(i, TD_SAMPLE_WORDS), record, sizeof(record));
    }
    td_op op = {
        TD_OP_SAMPLE, .max_rows = rows, .in = rig_rows(logits, rows, vocab),
        .sample = {vocab, rig_span(NULL, 4 * (size_t)rows), rig_span(NULL, 4 * (size_t)rows)}};
    rig_run(op);
    const uint32_t *tokens = rig_read(op.sample.tokens), *slots = rig_read(op.sample.slots);
    for (uint32_t i = 0; i < rows; i++)
        assert_int_equal(slots[rows - 1 - i], tokens[i]);
    return tokens;
}

static void test_greedy_sample(void **state)
{
    (void)state;
    const size_t vocab = 1003;
    float *logits = test_floats(5 * vocab, 1);
    logits[1002] = 2;
    logits[vocab + 900] = logits[vocab + 131] = logits[vocab + 259] = 2;
    for (size_t i = 0; i < vocab; i++)
        logits[2 * vocab + i] = -1e30F;
    logits[3 * vocab + 500] = NAN;
    logits[4 * vocab + 7] = INFINITY;
    const uint32_t want[] = {1002, 131, 0, TD_NONE, TD_NONE};
    assert_memory_equal(sample(logits, 5, 1003, 0), want, sizeof(want));
}

static void test_draws_follow_the_softmax(void **state)
{
    (void)state;
    enum {
        DRAWS = 4000,
        VOCAB = 4
    };
    const double chances[VOCAB] = {0.05, 0.5, 0.15, 0.3};
    float *logits = test_alloc((size_t)DRAWS * VOCAB, sizeof(float));
    for (size_t i = 0; i < (size_t)DRAWS * VOCAB; i++)
        logits[i] = (float)(0.7 * log(chances[i % VOCAB]) + 3);
    const uint32_t *tokens = sample(logits, DRAWS, VOCAB, 0.7F);

    double counts[VOCAB] = {0}, chi_squared = 0;
    for (size_t i = 0; i < DRAWS; i++)
        counts[tokens[i]]++;
    for (size_t i = 0; i < VOCAB; i++)
        chi_squared += pow(counts[i] - DRAWS * chances[i], 2) / (DRAWS * chances[i]);
    CHECK(chi_squared < 21.1, "%g is beyond the 99.99th percentile for 3 degrees of freedom",
          chi_squared);
}

static void test_bad_ops_are_refused(void **state)
{
    (void)state;
    td_op good = {TD_OP_NORM,
                  rig_span(NULL, 8),
                  0,
                  2,
                  rig_rows(NULL, 2, 8),
                  rig_rows(NULL, 2, 8),
                  .norm = {.weight = rig_span(NULL, 32), .width = 8}};
    td_op ops[] = {good, good, good, good, good, good};
    ops[0].max_rows = 3;
    ops[1].out.span.offset += 4;
    ops[2].norm.weight.buffer = NULL;
    ops[3].in.stride = 6;
    ops[4].list = 1;
    ops[5].out.span.size = 1 << 20;
    const char *const faults[] = {"NORM: in is too small",       "out is not aligned",
                                  "the weight is missing",       "in has a bad stride",
                                  "the step table is too small", "out overruns its buffer"};
    for (size_t i = 0; i < TD_COUNT(ops); i++) {
        td_program *program;
        tandem_error err;
        assert_int_equal(td_program_create(rig_device, &ops[i], 1, &program, &err),
                         TANDEM_E_INVALID);
        CHECK(strstr(err.message, faults[i]), "%s", err.message);
    }

    td_ticket ticket,
        unissued = {td_device_latest(rig_device, TD_QUEUE_COMPUTE).serial + 1, TD_QUEUE_COMPUTE};
    td_copy overrun = {good.in.span.buffer, good.out.span.buffer, 8, 0, good.in.span.buffer->size};
    assert_int_equal(td_device_wait(rig_device, unissued, 0, NULL), TANDEM_E_INVALID);
    assert_int_equal(
        td_device_copy(rig_device, TD_QUEUE_COMPUTE, &overrun, 1, (td_ticket){0}, &ticket, NULL),
        TANDEM_E_INVALID);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_norm, rig_reset),
        cmocka_unit_test_teardown(test_route, rig_reset),
        cmocka_unit_test_teardown(test_combine, rig_reset),
        cmocka_unit_test_teardown(test_move_rows, rig_reset),
        cmocka_unit_test_teardown(test_greedy_sample, rig_reset),
        cmocka_unit_test_teardown(test_draws_follow_the_softmax, rig_reset),
        cmocka_unit_test_teardown(test_bad_ops_are_refused, rig_reset),
    };
    return rig_main(argc, argv, tests, TD_COUNT(tests));
}
