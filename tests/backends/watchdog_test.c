/* No submission outlasts the watchdog of a GPU that is slow for its model. */
#include <sys/mman.h>
#include <unistd.h>

#include "diagnostics/conform/network.h"
#include "engine/engine.h"
#include "gpu/gpu.h"
#include "support/impostor.h"
#include "support/test.h"

#define WIDTH 64U
#define FFN_WIDTH 128U
#define VOCAB 1024U
#define REQUESTS 12U

static uint64_t submission_macs(td_device_kind kind, uint32_t vendor_id)
{
    td_device_info info = {.kind = kind};
    td_gpu_describe(&info, vendor_id);
    return info.max_submission_macs;
}

/* Their watchdogs are a quarter as long. The last stands for an OpenCL driver's own number. */
static void test_mobile_gpus_get_shorter_submissions(void **state)
{
    (void)state;
    const uint32_t arm = 0x13b5, qualcomm = 0x5143, broadcom = 0x14e4;
    const uint32_t vendors[] = {arm, qualcomm, broadcom, 0x72120000};
    for (size_t i = 0; i < TD_COUNT(vendors); i++)
        assert_true(4 * submission_macs(TD_DEVICE_INTEGRATED, vendors[i]) <=
                    submission_macs(TD_DEVICE_INTEGRATED, TD_VENDOR_INTEL));
}

static void write_model(td_fixture *fixture, const void *descriptor)
{
    conform_shape shape = {3, WIDTH, FFN_WIDTH, VOCAB, 128, {2, 2, 32, TD_KV_F16}, .format = "F16"};
    conform_network_write(fixture, &shape, *(const int *)descriptor);
}

static void generate(const tandem_model *model, const td_device_info *gpu)
{
    tandem_engine_params params = {sizeof(params), .schedule = "device-only", .threads = 1,
                                   .device_kv_tokens = 1024};
    tandem_engine *engine;
    CHECK_OK(td_engine_create(model, &params, gpu, &engine, &err));
    int32_t prompts[REQUESTS][40];
    for (size_t i = 0; i < REQUESTS; i++) {
        for (size_t t = 0; t < TD_COUNT(prompts[i]); t++)
            prompts[i][t] = (int32_t)test_below(VOCAB);
        tandem_request_params request = {sizeof(request), prompts[i], TD_COUNT(prompts[i]), 20,
                                         .ignore_eos = true};
        tandem_request_id id;
        CHECK_OK(tandem_engine_submit(engine, &request, &id, &err));
    }
    for (size_t ended = 0; ended < REQUESTS;) {
        const tandem_event *event;
        CHECK_OK(tandem_engine_poll(engine, -1, &event, &err));
        CHECK(!event->error, "%s", event->error->message);
        ended += event->finish != TANDEM_FINISH_NONE;
    }
    tandem_engine_destroy(engine);
}

/* It allows a layer ten rows, and the head six. */
static void test_a_layer_and_the_head_take_fewer_rows(void **state)
{
    (void)state;
    int descriptor = memfd_create("model.gguf", 0);
    td_outcome outcome;
    td_fixture_try(NULL, 1, write_model, &descriptor, &outcome);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", descriptor);
    tandem_model *model;
    CHECK_OK(tandem_model_open(path, &model, &err));

    td_device_info gpu = impostor_info(TD_VARIANT_BIT(TD_VARIANT_DIRECT));
    gpu.kind = TD_DEVICE_INTEGRATED;
    gpu.free_bytes = 64 * TD_MIB;
    gpu.max_submission_macs = impostor.watchdog =
        (uint64_t)10 * WIDTH * (4 * WIDTH + 3 * FFN_WIDTH);
    generate(model, &gpu);
    tandem_model_close(model);
    close(descriptor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mobile_gpus_get_shorter_submissions),
        cmocka_unit_test(test_a_layer_and_the_head_take_fewer_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
