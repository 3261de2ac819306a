#include "engine/meter.h"
#include "support/test.h"

#define MS ((uint64_t)1000000)

static void expect_near(double got, double want, double share)
{
    CHECK(fabs(got - want) <= share * want, "%g, not %g", got, want);
}

static void test_percentiles(void **state)
{
    (void)state;
    td_meter *meter = test_alloc(1, sizeof(*meter));
    tandem_stats stats;
    for (uint64_t gap = 1; gap <= 1000; gap++)
        td_meter_token(meter, gap * MS, 0, false);
    td_meter_read(meter, &stats);
    expect_near(stats.token_gap_ms.p50, 500, 0.02);
    expect_near(stats.token_gap_ms.p99, 990, 0.02);
    assert_true(stats.token_gap_ms.max == 1000 && stats.first_token_ms.p99 == 0);
}

/* One token a request: every 1 ms in the middle half of the run, every 3 ms before and after. */
static void test_rates(void **state)
{
    (void)state;
    for (uint64_t count = 100; count <= 100000; count *= 10) {
        td_meter *meter = test_alloc(1, sizeof(*meter));
        tandem_stats stats;
        for (uint64_t i = 0, now = 7 * MS; i < count; i++) {
            td_meter_request(meter, now, 2);
            now += i >= count / 4 && i < count / 4 * 3 ? MS : 3 * MS;
            td_meter_token(meter, now, now - MS, true);
            td_meter_completion(meter, now);
        }
        td_meter_read(meter, &stats);
        expect_near(stats.tokens_per_s, 500, 1e-9);
        expect_near(stats.steady_tokens_per_s, 1000, 1e-9);
        assert_int_equal(stats.prompt_tokens, 2 * count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_percentiles),
                                       cmocka_unit_test(test_rates)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
