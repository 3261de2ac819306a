#include "support/test.h"
#include "text/stream.h"
#include "text/utf8.h"

#define BAD TD_REPLACEMENT

static void test_stream(void **state)
{
    (void)state;
    /* `want` has what each push releases, with '|' after each. */
    static const struct {
        const char *name, *stops[2], *pieces[5], *want;
        bool stopped;
    } cases[] = {
        {"a character over three tokens",
         {0},
         {"a\xe2", "\x82", "\xac!"},
         "a||\xe2\x82\xac!|",
         false},
        {"a stray byte", {0}, {"\x80x", "\xff"}, BAD "x|" BAD "|", false},
        {"a character that is cut short",
         {0},
         {"\xf0\x9f", "z", "\xe2\x82"},
         "|" BAD "z|" BAD "|",
         false},
        {"a surrogate and an overlong form",
         {0},
         {"\xed\xa0\x80\xc0\xaf"},
         BAD BAD BAD BAD BAD "|",
         false},
        {"a stop over three tokens", {"DEFG"}, {"xDE", "F", "G", "H"}, "x|||", true},
        {"a stop inside a token", {"\n"}, {"why", "?\nso"}, "why|?|", true},
        {"a false start", {"DEFG"}, {"DE", "FD", "x", "y"}, "|DEF|Dx|y|", false},
        {"held text is released at the end", {"DEFG"}, {"aD", "E"}, "a|DE|", false},
        {"a stop that overlaps its own start", {"aab"}, {"a", "a", "a", "b"}, "||a||", true},
        {"the earlier of two", {"cd", "bc"}, {"abcd", "e"}, "a|", true},
        {"one that starts with another", {"abc", "a"}, {"xab", "c"}, "x|", true},
        {"a whole one inside a partial one", {"abcd", "b"}, {"abc", "d"}, "a|", true},
        {"a stop over half characters", {"\xc3\xa9"}, {"f\xc3", "\xa9", "x"}, "f||", true},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_stream stream;
        char got[128] = "";
        assert_true(td_stream_init(&stream, cases[i].stops,
                                   (size_t) !!cases[i].stops[0] + !!cases[i].stops[1], 8));
        for (const char *const *piece = cases[i].pieces; *piece && !stream.stopped; piece++) {
            td_stream_push(&stream, *piece, strlen(*piece), !piece[1]);
            snprintf(got + strlen(got), 32, "%.*s|", (int)stream.released, stream.text.data);
        }
        CHECK(strcmp(got, cases[i].want) == 0 && !!stream.stopped == cases[i].stopped, "%s: %s",
              cases[i].name, got);
        td_stream_destroy(&stream);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_stream)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
