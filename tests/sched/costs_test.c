#include "sched/costs.h"
#include "support/test.h"

static void test_curves(void **state)
{
    (void)state;
    const td_curve curve = {5, {2, 4, 10, 20, 40}, {100, 100, 400, 500, 900}};
    static const struct {
        const char *name;
        double x, ns;
    } cases[] = {
        {"no work", 0, 0},       {"below the first point", 1, 100}, {"on a level", 3, 100},
        {"on a point", 10, 400}, {"second slope", 5, 150},          {"third slope", 15, 450},
        {"last slope", 39, 880}, {"beyond the last", 80, 1800},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        double got = td_curve_at(&curve, cases[i].x);
        CHECK(fabs(got - cases[i].ns) < 1e-9, "%s: %g", cases[i].name, got);
    }
}

/* Steps of varying make-up, on a machine whose dense work is 30% slower and whose CPU is 20%
 * faster. */
static void test_each_kind_learns_its_own_error(void **state)
{
    (void)state;
    td_cost_model model;
    td_cost_model_init(&model, &(td_costs){0});
    for (int step = 0; step < 400; step++) {
        double dense = test_uniform(1, 10), host = test_uniform(1, 10);
        td_estimate predicted = {{[TD_COST_DENSE] = dense * model.scales[TD_COST_DENSE],
                                  [TD_COST_HOST] = host * model.scales[TD_COST_HOST]}};
        td_cost_model_correct(&model, &predicted, 1.3 * dense + 0.8 * host);
    }
    assert_float_equal(model.scales[TD_COST_DENSE], 1.3, 0.01);
    assert_float_equal(model.scales[TD_COST_HOST], 0.8, 0.01);
    assert_float_equal(model.scales[TD_COST_BUS], 1, 0);
}

static void test_one_stall_changes_little(void **state)
{
    (void)state;
    td_cost_model model;
    td_cost_model_init(&model, &(td_costs){0});
    td_cost_model_correct(&model, &(td_estimate){{[TD_COST_DENSE] = 1e6}}, 1e12);
    assert_true(model.scales[TD_COST_DENSE] > 1 && model.scales[TD_COST_DENSE] < 1.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_curves),
        cmocka_unit_test(test_each_kind_learns_its_own_error),
        cmocka_unit_test(test_one_stall_changes_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
