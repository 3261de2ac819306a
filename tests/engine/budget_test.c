/* Sizing for an 8B-shaped model on cards that this machine need not have. */
#include "engine/backends.h"
#include "engine/budget.h"
#include "support/test.h"

static const td_spec spec = {.layer_count = 32,
                             .width = 4096,
                             .ffn_width = 14336,
                             .vocab = 128256,
                             .context = 131072,
                             .heads = {32, 8, 128, TD_KV_F16},
                             .rotated_dim = 128,
                             .group_count = 1};

/* Checks that a fit stays within every limit, and returns it; all zero if there is none. */
static td_exec_shape fit(td_budget_input in, td_device_kind kind, uint64_t free_bytes,
                         tandem_error *err)
{
    td_device_info cpu = td_cpu_info(), card = cpu;
    card.kind = kind;
    card.free_bytes = free_bytes;
    card.max_binding_bytes = kind == TD_DEVICE_CPU ? cpu.max_binding_bytes : 128 * TD_MIB;
    in.spec = &spec;
    in.device = &card;
    in.cpu = &cpu;
    in.host.limited_by = "free RAM";
    td_exec_shape shape;
    if (td_budget_fit(&in, &shape, err))
        return (td_exec_shape){0};

    td_exec_memory *memory;
    CHECK(td_exec_memory_plan(&spec, &shape, &card, &cpu, &memory, err) == TANDEM_OK, "no plan");
    uint64_t device = in.weight_bytes + td_scratch_bytes(memory, TD_TIER_DEVICE) +
                      memory->regions[TD_REGION_DEVICE_KV].bytes;
    uint64_t host = td_scratch_bytes(memory, TD_TIER_HOST) +
                    memory->regions[TD_REGION_HOST_KV].bytes +
                    (kind == TD_DEVICE_DISCRETE ? 0 : device);
    assert_true(kind == TD_DEVICE_CPU || device <= free_bytes);
    assert_true(host <= in.host.free_bytes && memory->largest_binding <= card.max_binding_bytes);
    assert_true(!in.params->device_memory_bytes || device <= in.params->device_memory_bytes);
    assert_true(!in.params->host_memory_bytes || host <= in.params->host_memory_bytes);
    td_exec_memory_destroy(memory);
    return shape;
}

static void test_budgets_are_never_exceeded(void **state)
{
    (void)state;
    int fits = 0;
    for (int i = 0; i < 600; i++) {
        tandem_engine_params params = {
            .device_memory_bytes = test_below(2) ? 0 : test_below(12000) * TD_MIB,
            .host_memory_bytes = test_below(2) ? 0 : test_below(12000) * TD_MIB,
            .device_kv_tokens = test_below(3) ? 0 : test_below(30000),
            .host_kv_tokens = test_below(3) ? 0 : test_below(30000),
            .max_running = test_below(3) ? 0 : test_below(1025),
        };
        td_device_kind kind = (td_device_kind)test_below(4);
        td_budget_input in = {.weight_bytes = test_below(5000) * TD_MIB,
                              .host.free_bytes = test_below(32000) * TD_MIB,
                              .params = &params,
                              .schedule = kind == TD_DEVICE_CPU ? TD_SCHEDULE_DEVICE_ONLY
                                                                : (td_schedule)test_below(3)};
        fits += fit(in, kind, test_below(24000) * TD_MIB, NULL).max_rows > 0;
    }
    assert_in_range(fits, 200, 590);
}

static void test_a_card_is_filled_and_the_host_takes_the_rest(void **state)
{
    (void)state;
    tandem_engine_params params = {0};
    td_budget_input in = {
        .weight_bytes = 5 * TD_GIB, .host.free_bytes = 64 * TD_GIB, .params = &params};
    td_exec_shape shape = fit(in, TD_DEVICE_DISCRETE, 10 * TD_GIB, NULL);

    /* 9 GiB may be used; a page takes 2 MiB, and scratch under 0.3 GiB. */
    assert_in_range(shape.pages[TD_TIER_DEVICE], 1894, 2048);
    assert_true(shape.max_rows == 512 && shape.context == 131072 &&
                shape.pages[TD_TIER_HOST] > 20000);
    params.context = 8192;
    assert_int_equal(fit(in, TD_DEVICE_DISCRETE, 10 * TD_GIB, NULL).pages[TD_TIER_HOST], 0);
}

static void test_a_refusal_names_the_limit(void **state)
{
    (void)state;
    tandem_error err;
    tandem_engine_params params = {0};
    td_budget_input in = {
        .weight_bytes = 5 * TD_GIB, .host.free_bytes = 3 * TD_GIB, .params = &params};
    assert_int_equal(fit(in, TD_DEVICE_DISCRETE, 4 * TD_GIB, &err).max_rows, 0);
    CHECK(strstr(err.message, "the device's free memory allows 3.6 GiB") &&
              strstr(err.message, "weights 5.0 GiB"),
          "%s", err.message);
    assert_int_equal(fit(in, TD_DEVICE_INTEGRATED, 16 * TD_GIB, &err).max_rows, 0);
    CHECK(strstr(err.message, "free RAM allows"), "%s", err.message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_budgets_are_never_exceeded),
        cmocka_unit_test(test_a_card_is_filled_and_the_host_takes_the_rest),
        cmocka_unit_test(test_a_refusal_names_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
