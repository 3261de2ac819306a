/* Lookup in small texts, in which each letter is a token. */
#include "draft/lookup.h"
#include "support/test.h"

typedef struct reader {
    td_draft_source source;
    td_sequence sequence;
    td_draftee draftee;
    int32_t tokens[512];
    td_guess guess;
    char guessed[TD_MAX_DRAFTS + 1];
} reader;

static reader *start(void)
{
    reader *r = test_alloc(1, sizeof(*r));
    r->source = td_lookup_source();
    r->sequence.tokens = r->tokens;
    r->draftee = (td_draftee){&r->sequence, test_alloc(1, r->source.state_bytes)};
    return r;
}

/* Adds a text in one delivery, and gives the guess that follows. */
static const char *add(reader *r, const char *text, uint32_t most)
{
    for (; *text; text++)
        r->tokens[r->sequence.request.known++] = (unsigned char)*text;
    uint32_t count = r->source.calls->offer(r->source.self, &r->draftee, most, &r->guess);
    for (uint32_t i = 0; i < count; i++)
        r->guessed[i] = (char)r->guess.tokens[i];
    r->guessed[count] = '\0';
    return r->guessed;
}

static void test_the_longest_match_and_then_the_latest(void **state)
{
    (void)state;
    assert_string_equal(add(start(), "abcdef", 4), "");
    assert_string_equal(add(start(), "abc123 bc456 abc", 3), "123");
    assert_string_equal(add(start(), "ab123,ab456;ab", 3), "456");
    assert_string_equal(add(start(), "xyxy", 5), "xyxyx");
}

static void test_a_copy_is_taken_up_after_an_edit(void **state)
{
    (void)state;
    reader *r = start();
    assert_string_equal(add(r, "0123456789X-abcdef -uvwxyz 012", 3), "345");
    assert_string_equal(add(r, "3456789", 3), "X-a");
    assert_string_equal(add(r, "Y", 3), "");
    assert_string_equal(add(r, "-", 3), "abc");
}

static void test_chances_follow_what_came_true(void **state)
{
    (void)state;
    reader *r = start();
    add(r, "abcdefghijklmnopqrstuvwxyz a", TD_MAX_DRAFTS);
    float first = r->guess.chances[0];
    CHECK(first < r->guess.chances[TD_MAX_DRAFTS - 1], "a longer match is no likelier to go on");

    /* Matches of one token that never go on: each letter is followed by a new token. */
    for (int i = 0; i < 20; i++) {
        add(r, (char[]){(char)('A' + i), 0}, 1);
        add(r, (char[]){(char)('b' + i), 0}, 1);
    }
    CHECK(r->guess.chances[0] < first / 2, "misses have left the chance at %g",
          r->guess.chances[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_longest_match_and_then_the_latest),
        cmocka_unit_test(test_a_copy_is_taken_up_after_an_edit),
        cmocka_unit_test(test_chances_follow_what_came_true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
