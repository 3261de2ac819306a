/* The public plan, held against the engine that is then created from the same parameters. */
#include "support/model.h"
#include "support/test.h"
#include "tandem/tandem.h"

static tandem_model *open_model(void)
{
    tandem_model *model;
    assert_int_equal(tandem_model_open(test_model(), &model, NULL), TANDEM_OK);
    return model;
}

static void test_a_plan_is_what_the_engine_does(void **state)
{
    (void)state;
    tandem_engine_params params = {
        .size = sizeof(params), .device = "cpu", .threads = 1, .device_kv_tokens = 40};
    tandem_model *model = open_model();
    tandem_plan *plan;
    tandem_engine *engine;
    tandem_stats stats = {.size = sizeof(stats)};
    assert_int_equal(tandem_plan_create(model, &params, &plan, NULL), TANDEM_OK);
    assert_int_equal(tandem_engine_create(model, &params, &engine, NULL), TANDEM_OK);
    tandem_engine_stats(engine, &stats);
    assert_string_equal(plan->device, stats.device);
    tandem_engine_destroy(engine);
    tandem_model_close(model); /* the plan borrows nothing from it */

    assert_int_equal(plan->context, stats.context_tokens);
    assert_int_equal(plan->device_kv_tokens, 48);
    assert_int_equal(plan->groups[0]->device_kv_tokens, 16 * stats.device_pool.capacity);
    assert_in_range(stats.host_bytes_peak, plan->devices[0]->weight_bytes, plan->host_bytes);
    assert_int_equal(plan->device_count, 1);
    assert_string_equal(plan->devices[0]->device->id, "cpu");
    assert_string_equal(plan->kv_type, "f16");
    assert_null(plan->drafter);
    tandem_plan_destroy(plan);
}

static void test_a_plan_fails_as_the_engine_does(void **state)
{
    (void)state;
    const tandem_engine_params refused[] = {
        {.size = sizeof(refused[0]), .device = "cpu", .host_memory_bytes = 1000},
        {.size = sizeof(refused[0]), .device = "tpu"},
        {.size = 0},
    };
    tandem_model *model = open_model();
    tandem_plan *plan;
    for (size_t i = 0; i < TD_COUNT(refused); i++) {
        tandem_engine *engine;
        tandem_error planned, created;
        assert_int_not_equal(tandem_plan_create(model, &refused[i], &plan, &planned), TANDEM_OK);
        assert_null(plan);
        assert_int_equal(tandem_engine_create(model, &refused[i], &engine, &created),
                         planned.status);
        assert_string_equal(planned.message, created.message);
    }
    tandem_model_close(model);

    assert_int_equal(tandem_model_open_text(test_model(), &model, NULL), TANDEM_OK);
    assert_int_equal(tandem_plan_create(model, NULL, &plan, NULL), TANDEM_E_INVALID);
    tandem_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_plan_is_what_the_engine_does),
        cmocka_unit_test(test_a_plan_fails_as_the_engine_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
