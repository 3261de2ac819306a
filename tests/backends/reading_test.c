/* The CPU's choice of how to read a lone row's weights. The times are made up. */
#include "cpu/reading.h"
#include "engine/backends.h"
#include "reference/scenes.h"
#include "support/test.h"

#define CONTEST (TD_READING_WAYS * TD_READING_TRIALS)

/* A layer has four products, of different sizes and speeds. The way with `fast` streams saves a
 * twentieth, and now and then its worker loses the core for a long time. */
static void run_products(td_reader *reader, uint32_t count, uint32_t fast)
{
    static const uint64_t megabytes[] = {3, 2, 19, 9}, ns_each[] = {40000, 45000, 30000, 32000};
    for (uint32_t i = 0; i < count; i++) {
        uint64_t ns = megabytes[i % 4] * ns_each[i % 4];
        if (td_reader_way(reader).streams == fast)
            ns = i % 37 == 0 ? 100 * ns : ns * 19 / 20;
        td_reader_record(reader, megabytes[i % 4] * TD_MIB, ns);
    }
}

static void test_the_fastest_way_is_kept_until_the_next_contest(void **state)
{
    (void)state;
    td_reader reader = {0};
    run_products(&reader, CONTEST, 2);
    for (uint32_t done = CONTEST; done < TD_READING_PERIOD; done++) {
        assert_int_equal(td_reader_way(&reader).streams, 2);
        run_products(&reader, 1, 4);
    }
    run_products(&reader, CONTEST, 4);
    assert_int_equal(td_reader_way(&reader).streams, 4);
}

static void test_every_way_gives_the_right_product(void **state)
{
    (void)state;
    const td_format *format = td_format_by_name("Q4_K");
    const td_matmul_scene scene = {.count = 1,
                                   .max_rows = 1,
                                   .rows = {1061, 1061},
                                   .cols = 2048,
                                   .gate = TD_GATE_SILU,
                                   .has_bias = true,
                                   .formats = {format, format}};
    td_device_info info = td_cpu_info();
    info.threads = 1;
    td_device *dev;
    CHECK_OK(td_device_open(&info, &dev, &err));
    for (uint32_t way = 0; way < TD_READING_WAYS; way++) {
        td_outcome outcome;
        td_fixture_try(dev, way, td_play_matmul, &scene, &outcome);
        CHECK(outcome.verdict == TD_VERDICT_RIGHT, "way %u: %s", way, outcome.why.message);
    }
    td_device_close(dev);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_fastest_way_is_kept_until_the_next_contest),
        cmocka_unit_test(test_every_way_gives_the_right_product),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
