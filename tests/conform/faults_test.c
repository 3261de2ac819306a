/* What `tandem conform` makes of a device that crashes, hangs, fails a call or computes wrongly. */
#include <jansson.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/conform/command.h"
#include "reference/matrix.h"
#include "support/impostor.h"
#include "support/test.h"

#define BIT TD_VARIANT_BIT

/* The cases run in a child, which inherits these. */
static int fault;

/* Gives the report, once the exit status is seen to agree with it. */
static json_t *conform(const td_device_info *info, char *filter, char *timeout)
{
    int report = memfd_create("report", 0), saved = dup(STDOUT_FILENO);
    fflush(stdout);
    dup2(report, STDOUT_FILENO);
    int status =
        conform_command(5, (char *[]){"--json", "--filter", filter, "--timeout", timeout}, info);
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    lseek(report, 0, SEEK_SET);
    json_t *json = json_loadfd(report, 0, NULL);
    close(report);
    close(saved);
    CHECK(json, "no report for %s", filter);
    assert_int_equal(status, json_integer_value(json_object_get(json, "failed")) > 0);
    return json;
}

/* Only the case named `failing` may have failed, with those words. */
static void expect_failure(json_t *report, const char *failing, const char *words)
{
    size_t index, failed = 0;
    json_t *item;
    json_array_foreach (json_object_get(report, "cases"), index, item) {
        const char *name, *result, *message = "", *repeat = "";
        json_unpack(item, "{sssss?ss?s}", "name", &name, "result", &result, "message", &message,
                    "repeat", &repeat);
        bool should_fail = failing && strcmp(name, failing) == 0;
        CHECK(strcmp(result, should_fail ? "failed" : "passed") == 0, "%s: %s", name, message);
        CHECK(!should_fail || (strstr(message, words) && strstr(repeat, name)), "%s", message);
        failed += should_fail;
    }
    assert_int_equal(failed, failing != NULL);
    json_decref(report);
}

enum {
    CRASH,
    EXIT,
    HANG,
    NAN_OUT,
    UNLISTED_ROW,
    PAST_THE_SPAN,
    INTO_THE_INPUT
};

static void misbehave(const td_op *op, td_variant variant)
{
    (void)variant;
    if (op->norm.width != 128 || op->norm.heads)
        return;
    float *out = td_span_mapped(op->out.span);
    switch (fault) {
    case CRASH:
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
        break;
    case EXIT:
        _exit(3);
    case HANG:
        pause();
        break;
    case NAN_OUT:
        out[op->out.stride + 5] = NAN;
        break;
    case UNLISTED_ROW:
        out[2 * op->out.stride] = 1;
        break;
    case PAST_THE_SPAN:
        out[op->out.span.size / sizeof(float)] = 1;
        break;
    default:
        *(float *)td_span_mapped(op->norm.delta.span) = 1;
    }
}

static void test_one_case_fails_and_the_rest_run(void **state)
{
    (void)state;
    static const char *const words[] = {
        [CRASH] = "crashed: Segmentation fault",
        [EXIT] = "exited with status 3",
        [HANG] = "hung: no answer within 2 s",
        [NAN_OUT] = "NORM: out, row 1, column 5 is nan, not",
        [UNLISTED_ROW] = "out: row 2, column 0 is 0x3f800000",
        [PAST_THE_SPAN] = "out: word 396, outside it, is 0x3f800000",
        [INTO_THE_INPUT] = "delta: row 0, column 0 is 0x3f800000",
    };
    td_device_info info = impostor_info(0);
    impostor.after = misbehave;
    for (fault = 0; fault < (int)TD_COUNT(words); fault++)
        expect_failure(conform(&info, "norm", fault == HANG ? "2s" : "60s"),
                       "portable/norm/a-whole-work-group", words[fault]);
}

static void test_a_failed_call_fails_its_case(void **state)
{
    (void)state;
    td_device_info info = impostor_info(BIT(TD_VARIANT_BLOCKED) | BIT(TD_VARIANT_BLAS));
    impostor.refused = BIT(TD_VARIANT_BLOCKED);
    expect_failure(conform(&info, "matmul/f16/one-row", "60s"), "blocked/matmul/f16/one-row",
                   "impostor:0: the kernel does not compile");
}

enum {
    HONEST,
    F16_SUMS,
    NO_TAIL,
    WRONG_SCALE,
    UNSCALED
};

static float to_f16(float x)
{
    return td_f32_from_f16(td_f16_from_f32(x));
}

/* As a matrix unit: f16 factors, and a sum that is rounded after each 16 products. */
static float multiply_in_f16(const float *weights, const float *x, size_t cols)
{
    float largest = 0, sum = 0;
    int exponent;
    for (size_t i = 0; i < cols; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    frexpf(fault == UNSCALED ? 0.5F : largest, &exponent);
    for (size_t i = 0; i < cols - (fault == NO_TAIL); i++) {
        sum += to_f16(weights[i]) * to_f16(ldexpf(x[i], -exponent));
        sum = fault == F16_SUMS && i % 16 == 15 ? to_f16(sum) : sum;
    }
    return ldexpf(sum, exponent) * (fault == WRONG_SCALE ? 1 + 0x1p-9F : 1);
}

static void replace_matmul(const td_op *op, td_variant variant)
{
    (void)variant;
    const td_known_matrix *known = (const td_known_matrix *)op->matmul.parts[0].matrix;
    const float *in = td_span_mapped(op->in.span);
    float *out = td_span_mapped(op->out.span);
    for (size_t row = 0; row < impostor_row_count(op); row++) {
        for (size_t col = 0; col < known->matrix.rows; col++)
            out[row * op->out.stride + col] =
                multiply_in_f16(known->values + col * known->matrix.cols, in + row * op->in.stride,
                                known->matrix.cols);
    }
}

/* The widest tolerance for exact inputs is that of f16 factors. */
static void test_f16_factors_pass_and_nothing_worse_does(void **state)
{
    (void)state;
    static const struct {
        int fault;
        char *filter;
    } cases[] = {
        {HONEST, "blas-f16/*/a-sum-that-only-grows,blas-f16/*/a-ragged-batch,"
                 "blas-f16/*/inputs-beyond-f16,blas-f16/*/any-inputs,blas-f16/*/an-outlier"},
        {F16_SUMS, "blas-f16/*/a-sum-that-only-grows"},
        {WRONG_SCALE, "blas-f16/*/a-sum-that-only-grows"},
        {NO_TAIL, "blas-f16/*/a-ragged-batch"},
        {UNSCALED, "blas-f16/*/inputs-beyond-f16"},
        /* Not Q1_0 and Q2_0, whose weights f16 holds exactly. */
        {HONEST, "blas/matmul/q[3-8]*/a-ragged-batch,blas/matmul/q2_k/a-ragged-batch"},
    };
    td_device_info info = impostor_info(BIT(TD_VARIANT_BLAS) | BIT(TD_VARIANT_BLAS_F16));
    impostor.after = replace_matmul;
    expect_failure(conform(&info, cases[0].filter, "60s"), NULL, NULL);
    for (size_t i = 1; i < TD_COUNT(cases); i++) {
        fault = cases[i].fault;
        json_t *report = conform(&info, cases[i].filter, "60s");
        json_int_t passed = json_integer_value(json_object_get(report, "passed"));
        CHECK(passed == 0, "fault %d passes in %d formats", fault, (int)passed);
        json_decref(report);
    }
}

static void skip_the_factor(td_op *op)
{
    op->elementwise.factor.buffer = NULL;
}

static void take_silu_for_gelu(td_op *op)
{
    op->elementwise.formula.function = TD_FUNCTION_SILU;
}

static void raise_the_cap(td_op *op)
{
    op->elementwise.formula.scale *= 1 + 0x1p-14F;
}

static void skip_a_head(td_op *op)
{
    if (op->kind == TD_OP_SINK)
        op->sink.heads.count--;
    else
        op->norm.heads--;
}

static void skip_silu(td_op *op)
{
    op->conv.has_silu = false;
}

static void group_tiled_heads(td_op *op)
{
    op->delta_rule.heads.is_tiled = false;
}

static void skip_the_groups(td_op *op)
{
    op->route.groups = 0;
}

static void take_a_group_too_few(td_op *op)
{
    op->route.group_picks--;
}

static void skip_the_biases(td_op *op)
{
    op->route.choice_biases.buffer = NULL;
}

static void skip_the_options_of_rope(td_op *op)
{
    op->rope_kv.normalises_values = op->rope_kv.scales_queries = false;
}

static float *first_state(const td_op *op, uint32_t field)
{
    const td_states *states = op->kind == TD_OP_CONV ? &op->conv.states : &op->delta_rule.states;
    const uint32_t *table = td_span_mapped(op->table);
    uint32_t index = table[table[TD_LIST_AT(op->list)] + field], each = states->pool.pages_per_bank;
    float *bank = td_span_mapped(states->pool.banks[index / each]);
    return bank + index % each * states->floats + states->first;
}

static void round_the_state_to_f16(const td_op *op, td_variant variant)
{
    (void)variant;
    float *state = first_state(op, TD_STATE_TO);
    for (size_t i = 0; i < 128; i++)
        state[i] = to_f16(state[i]);
}

static void update_the_snapshot(const td_op *op, td_variant variant)
{
    (void)variant;
    *first_state(op, TD_STATE_FROM) = *first_state(op, TD_STATE_TO);
}

static void test_faults_in_the_other_ops_are_caught(void **state)
{
    (void)state;
    static const struct {
        char *name;
        const char *words;
        void (*distort)(td_op *op);
        void (*after)(const td_op *op, td_variant variant);
    } faults[] = {
        {"portable/elementwise/a-sum-and-a-factor", "ELEMENTWISE: out", skip_the_factor, NULL},
        {"portable/elementwise/a-gelu-gate", "ELEMENTWISE: out", take_silu_for_gelu, NULL},
        {"portable/elementwise/a-small-cap", "ELEMENTWISE: out", raise_the_cap, NULL},
        {"portable/sink/odd-heads", "SINK: out", skip_a_head, NULL},
        {"portable/norm/odd-heads", "NORM: out, row 0, column 22", skip_a_head, NULL},
        {"portable/conv/short-runs", "CONV: out", skip_silu, NULL},
        {"portable/conv/one-decode", "CONV: the states", NULL, round_the_state_to_f16},
        {"portable/conv/from-a-snapshot", "the states: word", NULL, update_the_snapshot},
        {"portable/delta_rule/odd-sizes", "DELTA_RULE: out", group_tiled_heads, NULL},
        {"portable/delta_rule/one-decode", "RULE: the states", NULL, round_the_state_to_f16},
        {"portable/delta_rule/from-a-snapshot", "the states: word", NULL, update_the_snapshot},
        {"portable/route/four-groups-of-eight", "ruled out", skip_the_groups, NULL},
        {"portable/route/four-groups-of-eight", "comes first", take_a_group_too_few, NULL},
        {"portable/route/a-sigmoid-with-biases", "comes first", skip_the_biases, NULL},
        {"portable/rope_kv/f16/values-from-keys", "the value at", skip_the_options_of_rope, NULL},
        {"portable/rope_kv/f16/scaled-queries", "ROPE_KV: out", skip_the_options_of_rope, NULL},
    };
    for (size_t i = 0; i < TD_COUNT(faults); i++) {
        td_device_info info = impostor_info(0);
        expect_failure(conform(&info, faults[i].name, "60s"), NULL, NULL);
        impostor.distort = faults[i].distort;
        impostor.after = faults[i].after;
        expect_failure(conform(&info, faults[i].name, "60s"), faults[i].name, faults[i].words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_f16_factors_pass_and_nothing_worse_does),
        cmocka_unit_test(test_one_case_fails_and_the_rest_run),
        cmocka_unit_test(test_faults_in_the_other_ops_are_caught),
        cmocka_unit_test(test_a_failed_call_fails_its_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
