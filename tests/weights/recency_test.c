#include "abi/table.h"
#include "support/test.h"
#include "weights/recency.h"

#define EXPERTS 24U
#define SEATS 7U

/* The reference: all experts, the latest first. */
static void move_to_front(uint32_t *order, uint32_t expert)
{
    uint32_t at = 0;
    while (order[at] != expert)
        at++;
    memmove(order + 1, order, at * sizeof(*order));
    order[0] = expert;
}

static uint32_t catch_up(td_recency *recency)
{
    uint32_t admitted = 0;
    while (td_recency_admit(recency) != TD_NONE)
        admitted++;
    return admitted;
}

static void expect_the_latest(const td_recency *recency, const uint32_t *order, uint32_t seats)
{
    uint32_t taken = 0;
    for (uint32_t i = 0; i < EXPERTS; i++) {
        uint32_t seat = recency->seat_of[order[i]];
        assert_int_equal(seat != TD_NONE, i < seats);
        if (seat != TD_NONE)
            taken |= 1U << seat;
    }
    assert_int_equal(taken, (1U << seats) - 1);
}

/* However far it has fallen behind, it admits no expert that it would then have to give up. */
static void test_it_holds_the_latest(void **state)
{
    (void)state;
    td_recency recency;
    assert_true(td_recency_init(&recency, EXPERTS));
    td_recency_reset(&recency, SEATS);
    uint32_t order[EXPERTS];
    test_shuffle(order, EXPERTS);
    for (uint32_t i = EXPERTS; i-- > 0;)
        assert_int_equal(td_recency_pick(&recency, order[i]), TD_NONE);

    for (uint32_t round = 0; round < 500; round++) {
        for (uint32_t picks = 1 + test_below(20); picks; picks--) {
            uint32_t expert = test_below(1 + test_below(EXPERTS));
            assert_int_equal(td_recency_pick(&recency, expert), recency.seat_of[expert]);
            move_to_front(order, expert);
        }
        uint32_t missing = 0;
        for (uint32_t i = 0; i < SEATS; i++)
            missing += recency.seat_of[order[i]] == TD_NONE;
        assert_int_equal(catch_up(&recency), missing);
        expect_the_latest(&recency, order, SEATS);
    }
    static const uint32_t sizes[] = {3, 0, EXPERTS};
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
        td_recency_reset(&recency, sizes[i]);
        assert_int_equal(catch_up(&recency), sizes[i]);
        expect_the_latest(&recency, order, sizes[i]);
    }
    td_recency_destroy(&recency);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_it_holds_the_latest)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
