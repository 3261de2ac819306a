/* The checks that device.c makes above every backend. `tandem conform` tests the ops themselves. */
#include "engine/backends.h"
#include "support/test.h"

static td_device *dev;
static td_buffer *buffer;

static int open_device(void **state)
{
    (void)state;
    td_device_info info = td_cpu_info();
    CHECK_OK(td_device_open(&info, &dev, &err));
    CHECK_OK(td_buffer_create(dev, TD_MEMORY_DEVICE, 4096, &buffer, &err));
    return 0;
}

static int close_device(void **state)
{
    (void)state;
    td_buffer_destroy(buffer);
    td_device_close(dev);
    return 0;
}

static td_span span_of(uint64_t floats)
{
    return (td_span){buffer, 256, floats * sizeof(float)};
}

static td_rows rows_of(uint32_t stride)
{
    return (td_rows){span_of(2 * stride), stride};
}

/* With two rows of `in` and `out`. */
static td_op op_of(td_op_kind kind, uint32_t stride)
{
    return (td_op){kind, .table = {buffer, 0, 8}, .max_rows = 2, .in = rows_of(stride),
                   .out = rows_of(stride)};
}

/* A `fault` of NULL expects none. */
static void expect_fault(const td_op *op, const char *fault)
{
    tandem_error err = {0};
    td_program *program = NULL;
    tandem_status status = td_program_create(dev, op, 1, &program, &err);
    td_program_destroy(dev, program);
    CHECK(status == (fault ? TANDEM_E_INVALID : TANDEM_OK), "%s: %s", fault ? fault : "none",
          err.message);
    CHECK(!fault || strstr(err.message, fault), "%s", err.message);
}

/* `good` passes as it is, and fails with one member changed. */
#define EXPECT_FAULT(good, member, value, fault) \
    do {                                         \
        td_op bad = (good);                      \
        expect_fault(&bad, NULL);                \
        bad.member = (value);                    \
        expect_fault(&bad, fault);               \
    } while (0)

static void test_bad_norms_are_refused(void **state)
{
    (void)state;
    td_op op = op_of(TD_OP_NORM, 12);
    op.norm = (td_norm_op){.weight = span_of(8), .width = 8};
    EXPECT_FAULT(op, max_rows, 3, "NORM: in is too small");
    EXPECT_FAULT(op, out.span.offset, 260, "out is not aligned");
    EXPECT_FAULT(op, norm.weight.buffer, NULL, "the weight is missing");
    EXPECT_FAULT(op, in.stride, 6, "in has a bad stride");
    EXPECT_FAULT(op, list, 1, "the step table is too small");
    EXPECT_FAULT(op, out.span.size, 1 << 20, "out overruns its buffer");
    op.norm.width = 4;
    op.norm.heads = 3;
    EXPECT_FAULT(op, norm.heads, 4, "in has a bad stride");
    EXPECT_FAULT(op, norm.delta, rows_of(12), "heads take no delta");
}

static void test_bad_formulas_and_sinks_are_refused(void **state)
{
    (void)state;
    td_op op = op_of(TD_OP_ELEMENTWISE, 12);
    op.elementwise = (td_elementwise_op){
        {TD_FUNCTION_SOFT_CAP, TD_UPDATE_ADD, 8, 4, 4, 30, false}, rows_of(12), span_of(1)};
    EXPECT_FAULT(op, elementwise.formula.function, TD_FUNCTION_SOFT_CAP + 1, "is unknown");
    EXPECT_FAULT(op, elementwise.formula.scale, 0, "the cap is not positive");
    EXPECT_FAULT(op, elementwise.formula.in_first, 5, "in has a bad stride");
    EXPECT_FAULT(op, elementwise.formula.other_first, 5, "other has a bad stride");
    EXPECT_FAULT(op, in.span.buffer, NULL, "in is missing");

    op = op_of(TD_OP_SINK, 12);
    op.sink = (td_sink_op){{2, 1, 4, TD_KV_F16}, span_of(2)};
    EXPECT_FAULT(op, sink.heads.dim, 6, "out has a bad stride");
    EXPECT_FAULT(op, sink.scores, span_of(1), "the scores is too small");
}

static void test_bad_recurrences_are_refused(void **state)
{
    (void)state;
    const td_states states = {{2, {span_of(2 * 40)}}, .floats = 40, .first = 8};
    td_op op = op_of(TD_OP_CONV, 12);
    op.conv = (td_conv_op){states, 2, 10, 4, span_of(40), false};
    EXPECT_FAULT(op, conv.taps, 1, "the tap count is out of range");
    EXPECT_FAULT(op, conv.weights, span_of(39), "the weights is too small");
    EXPECT_FAULT(op, conv.max_records, 0, "max_records is 0");
    EXPECT_FAULT(op, conv.states.first, 12, "a state is not aligned or too small");
    EXPECT_FAULT(op, conv.states.first, 2, "a state is not aligned or too small");
    EXPECT_FAULT(op, conv.states.pool.pages_per_bank, 3, "the first bank is too small");

    op = op_of(TD_OP_DELTA_RULE, 16);
    op.delta_rule =
        (td_delta_rule_op){states, 2, {1, 2, 4, 4, false}, rows_of(8), 4, span_of(2), span_of(2)};
    EXPECT_FAULT(op, delta_rule.heads.key_count, 0, "the heads do not form groups");
    EXPECT_FAULT(op, delta_rule.heads.key_dim, 2, "a head size");
    EXPECT_FAULT(op, delta_rule.heads.value_dim, TD_MAX_DELTA_DIM + 4, "a head size");
    EXPECT_FAULT(op, delta_rule.betas_first, 5, "the gates has a bad stride");
    EXPECT_FAULT(op, delta_rule.rates, span_of(1), "the rates is too small");
    EXPECT_FAULT(op, delta_rule.states.floats, 36, "a state is not aligned or too small");
}

static void test_bad_routes_and_sources_are_refused(void **state)
{
    (void)state;
    td_op op = op_of(TD_OP_ROUTE, 12);
    op.route = (td_route_op){
        12, 4, .expert_map = span_of(8), .weights = span_of(8), .groups = 4, .group_picks = 2};
    EXPECT_FAULT(op, route.groups, 5, "the groups are");
    EXPECT_FAULT(op, route.groups, 12, "the groups are");
    EXPECT_FAULT(op, route.group_picks, 1, "the groups to pick");
    EXPECT_FAULT(op, route.group_picks, 5, "the groups to pick");
    EXPECT_FAULT(op, route.choice_biases, span_of(11), "the biases is too small");

    op = op_of(TD_OP_ROPE_KV, 8);
    op.rope_kv = (td_rope_kv_op){{2, 1, 4, TD_KV_F16},
                                 {1, {span_of(64)}},
                                 .norm_weights = span_of(4),
                                 .source = TD_KV_BORROWED};
    EXPECT_FAULT(op, rope_kv.source, TD_KV_FROM_KEYS, "the norm weights is too small");
    op.rope_kv.norm_weights = span_of(8);
    EXPECT_FAULT(op, rope_kv.source, TD_KV_FROM_KEYS, "in has a bad stride");
    EXPECT_FAULT(op, rope_kv.source, TD_KV_BORROWED + 1, "the source of KV is unknown");
}

static void test_bad_tickets_and_copies_are_refused(void **state)
{
    (void)state;
    td_ticket ticket, unissued = {1, TD_QUEUE_COMPUTE};
    td_copy overrun = {buffer, buffer, 8, 0, buffer->size};
    assert_int_equal(td_device_wait(dev, unissued, 0, NULL), TANDEM_E_INVALID);
    assert_int_equal(
        td_device_copy(dev, TD_QUEUE_COMPUTE, &overrun, 1, (td_ticket){0}, &ticket, NULL),
        TANDEM_E_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_norms_are_refused),
        cmocka_unit_test(test_bad_formulas_and_sinks_are_refused),
        cmocka_unit_test(test_bad_recurrences_are_refused),
        cmocka_unit_test(test_bad_routes_and_sources_are_refused),
        cmocka_unit_test(test_bad_tickets_and_copies_are_refused),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
