/* What a fit counts, which `tandem plan` prints, is what the devices are then asked for. */
#include "engine/backends.h"
#include "engine/model.h"
#include "support/drive.h"
#include "support/model.h"
#include "support/spy.h"

static tandem_model *model;

static void test_the_plan_is_the_allocation(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t gpus;
        tandem_engine_params params;
    } cases[] = {
        {"the CPU", 0, {.context = 100}},
        {"room to spare", 1, {.context = 100}},
        {"a host pool", 1, {.device_kv_tokens = 100, .host_memory_bytes = 20 * TD_MIB}},
        {"q8_0 pages", 1, {.kv_type = "q8_0", .schedule = "overlap", .host_kv_tokens = 999}},
        {"converted weights", 1, {.quantize = "q8_0", .device_memory_bytes = 2 * TD_MIB}},
        {"layers on the CPU", 1, {.device_memory_bytes = TD_MIB}},
        {"two GPUs", 2, {.device_memory_bytes = 1500 * TD_KIB}},
    };
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        td_device_info card = spy_on(td_cpu_info());
        td_override override = {.devices = {1 + cases[c].gpus, {card, card, card}, false}};
        override.devices.of[TD_CPU_SITE].kind = TD_DEVICE_CPU;

        td_setup *setup = test_alloc(1, sizeof(*setup));
        td_fit fit;
        CHECK_OK(td_setup_init(setup, model->network, &cases[c].params, TD_PROFILING_NONE, &err));
        CHECK_OK(td_setup_use(setup, &override.devices, &err));
        CHECK_OK(td_setup_fit(setup, &fit, &err));
        assert_int_equal(spy.creations, 0);
        td_setup_destroy(setup);

        drive_start(model->network, cases[c].params, &override);
        drive_alone(drive_request(1, 90));
        uint64_t planned = 0, allocated = spy.held_bytes;
        for (uint32_t site = 0; site <= cases[c].gpus; site++)
            planned += fit.rooms[site].used;
        CHECK(planned == allocated, "%s: %" PRIu64 " bytes planned, %" PRIu64 " allocated",
              cases[c].name, planned, allocated);
        drive_stop(NULL);
        assert_int_equal(spy.held_bytes, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_the_plan_is_the_allocation, drive_stop),
    };
    CHECK_OK(tandem_model_open(test_model(), &model, &err));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tandem_model_close(model);
    return failed;
}
