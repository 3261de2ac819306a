/* Taking positions back: what is kept, and which pages come free. */
#include "kv/cache.h"
#include "support/test.h"

#define LENGTH 70U /* five pages */

static void test_truncating(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t window, shared, tokens, kept, pages_in_use;
    } cases[] = {
        {"within a page", 0, 0, 21, 21, 2},
        {"at a page's end", 0, 0, 32, 32, 2},
        {"to nothing", 0, 0, 0, 0, 0},
        {"by nothing", 0, 0, LENGTH, LENGTH, 5},
        {"just after shared pages", 0, 32, 33, 33, 3},
        {"into a shared page, which may not be written", 0, 48, 40, 32, 3},
        {"within the window's first page", 20, 0, 68, 68, 2},
        {"to where the window has let go", 20, 0, 60, 0, 0},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_kv kv;
        td_kv_sequence sequence, other;
        assert_true(
            td_kv_init(&kv, &(td_kv_group){.window = cases[i].window, .pages = {8, 0}}, 1) &&
            td_kv_sequence_init(&sequence, 1, LENGTH) && td_kv_sequence_init(&other, 1, LENGTH));
        td_kv_extend(&kv, &sequence, 0, LENGTH, TD_TIER_DEVICE);
        td_kv_share(&kv, &sequence, cases[i].shared, &other);
        td_kv_trim(&kv, &sequence, LENGTH);

        uint32_t kept = td_kv_truncate(&kv, &sequence, cases[i].tokens);
        CHECK(kept == cases[i].kept && sequence.tables[0].end == td_pages_for(kept) &&
                  kv.pools[0][TD_TIER_DEVICE].in_use == cases[i].pages_in_use,
              "%s: %u tokens are kept", cases[i].name, kept);
        td_kv_sequence_destroy(&sequence);
        td_kv_sequence_destroy(&other);
        td_kv_destroy(&kv);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_truncating)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
