/* When the prompt cache reads, and when it leaves a prefix to be computed. */
#include "disk/rate.h"
#include "support/test.h"

#define MB 1000000U
#define MS 1e6

static td_read_rate disk_of(uint64_t mb_per_s)
{
    td_read_rate rate = {0};
    td_rate_observe(&rate, 10 * mb_per_s * MB, (uint64_t)(10000 * MS));
    return rate;
}

static void test_it_reads_until_it_knows_better(void **state)
{
    (void)state;
    td_read_rate rate = {0};
    td_rate_observe(&rate, MB, (uint64_t)(500 * MS));
    assert_true(td_rate_chooses_to_read(&rate, 100ULL * MB, 0, 1 * MS));
    rate = disk_of(1);
    assert_true(td_rate_chooses_to_read(&rate, 100ULL * MB, 0, 0));
}

/* At 100 MB/s, 50 MB take 500 ms. */
static void test_it_takes_the_faster_way(void **state)
{
    (void)state;
    td_read_rate rate = disk_of(100);
    assert_true(td_rate_chooses_to_read(&rate, 50ULL * MB, 0, 510 * MS));
    assert_false(td_rate_chooses_to_read(&rate, 50ULL * MB, 0, 490 * MS));
    assert_false(td_rate_chooses_to_read(&rate, 50ULL * MB, 20 * MS, 510 * MS));
    assert_false(td_rate_chooses_to_read(&(td_read_rate){0}, 1, 20 * MS, 10 * MS));
}

static void test_a_disk_that_was_slow_gets_another_chance(void **state)
{
    (void)state;
    td_read_rate rate = disk_of(10);
    unsigned refusals = 0, reads = 0;
    for (unsigned i = 0; i < 200; i++) {
        if (td_rate_chooses_to_read(&rate, 50ULL * MB, 0, 500 * MS)) {
            td_rate_observe(&rate, 50ULL * MB, (uint64_t)(50 * MS));
            reads++;
        } else {
            refusals++;
        }
    }
    assert_in_range(refusals, 20, 100);
    assert_true(reads >= 100 && td_rate_chooses_to_read(&rate, 50ULL * MB, 0, 60 * MS));
}

static void test_a_large_state_of_a_short_text_is_not_worth_writing(void **state)
{
    (void)state;
    assert_false(td_rate_could_pay(150ULL * MB, 10 * MS));
    assert_true(td_rate_could_pay(150ULL * MB, 1000 * MS));
    assert_true(td_rate_could_pay(150ULL * MB, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_reads_until_it_knows_better),
        cmocka_unit_test(test_it_takes_the_faster_way),
        cmocka_unit_test(test_a_disk_that_was_slow_gets_another_chance),
        cmocka_unit_test(test_a_large_state_of_a_short_text_is_not_worth_writing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
