/* Learns how a template writes calls.
 *
 * A call with two numbers for arguments shows most of it:
 *
 *     first NAME a KEY b NUMBER m KEY b NUMBER z
 *
 * If `a` ends in a brace and `b` is a colon, the arguments are an object. Otherwise what `a` and
 * `m` both end in stands before a member, and what `m` and `z` both start with ends one. Further
 * probes show what lies between two calls, and how the other types of value are spelled. */
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "reply/probe.h"

#define CALLING(calls) TD_PROBE_NO_TEXT ", " TD_PROBE_CALLS(calls)

/* Places in a turn that has two numbers. */
typedef struct landmarks {
    const char *name, *key, *number, *second_key, *second_number;
} landmarks;

static bool find_landmarks(const char *turn, landmarks *at)
{
    at->name = strstr(turn, TD_BLANK_NAME);
    at->key = at->name ? strstr(at->name, TD_BLANK_KEY) : NULL;
    at->number = at->key ? strstr(at->key, TD_PROBED_NUMBER) : NULL;
    at->second_number = at->number ? strstr(at->number + 1, TD_PROBED_NUMBER) : NULL;
    if (!at->second_number)
        return false;
    at->second_key = memrchr(at->number, *TD_BLANK_KEY, (size_t)(at->second_number - at->number));
    return at->second_key != NULL;
}

/* The turn of a call whose one argument is that JSON. */
static td_turn probe_value(td_prober *prober, const char *value)
{
    char fields[512];
    snprintf(fields, sizeof(fields), CALLING(TD_PROBE_CALL("\"probedkeya\": %s")), value);
    return td_probe(prober, fields);
}

/* Where the head ends, or NULL if the arguments are no object. */
static const char *learn_object(td_prober *prober, const landmarks *at, td_call_syntax *calls)
{
    bool is_quoted = at->key[-1] == '"';
    const char *brace = at->key - 1 - is_quoted;
    while (td_is_space(*brace))
        brace--;
    td_delimiter colon = td_delimiter_trimmed(at->key + 1, at->number);
    if (*brace != '{' || strcmp(colon.text, is_quoted ? "\":" : ":") != 0)
        return NULL;

    td_turn turn = probe_value(prober, "\"" TD_PROBE_STRING "\"");
    const char *key = strstr(turn.text, TD_BLANK_KEY ":");
    const char *string = key ? strstr(key, TD_PROBED_STRING) : NULL;
    if (string)
        calls->quote = td_delimiter_trimmed(key + 2, string);
    return brace;
}

static void add_spelling(td_member_syntax *members, td_value_spelling spelling)
{
    size_t i = 0;
    while (i < members->spelling_count &&
           (strcmp(members->spellings[i].open.text, spelling.open.text) != 0 ||
            strcmp(members->spellings[i].close.text, spelling.close.text) != 0))
        i++;
    if (i < members->spelling_count)
        members->spellings[i].types |= spelling.types;
    else if (i < TD_COUNT(members->spellings))
        members->spellings[members->spelling_count++] = spelling;
}

/* The plain string comes before the one that some templates wrap, as in CDATA. */
static const struct {
    unsigned types;
    const char *json, *written[2];
} values[] = {
    {TD_TYPE_STRING, "\"" TD_PROBE_STRING "\"", {TD_PROBED_STRING}},
    {TD_TYPE_STRING, "\"<\\n" TD_PROBE_STRING "\"", {"<\n" TD_PROBED_STRING}},
    {TD_TYPE_BOOLEAN, "true", {"true", "True"}},
    {TD_TYPE_NULL, "null", {"null", "None"}},
    {TD_TYPE_OBJECT, "{}", {"{}"}},
    {TD_TYPE_ARRAY, "[]", {"[]"}},
};

/* A type that does not show is taken to be spelled as numbers are. */
static void learn_spellings(td_prober *prober, td_member_syntax *members)
{
    unsigned seen = 0;
    for (size_t i = 0; i < TD_COUNT(values); i++) {
        td_turn turn = probe_value(prober, values[i].json);
        const char *key = strstr(turn.text, TD_BLANK_KEY);
        const char *end = key ? strstr(key, members->end.text) : NULL;
        for (size_t w = 0; end && w < 2 && values[i].written[w]; w++) {
            size_t length = strlen(values[i].written[w]);
            const char *value = end;
            while (value > key && strncmp(value, values[i].written[w], length) != 0)
                value--;
            if (value == key || value + length > end)
                continue;
            add_spelling(members,
                         (td_value_spelling){values[i].types, td_delimiter_trimmed(key + 1, value),
                                             td_delimiter_trimmed(value + length, end)});
            seen |= values[i].types;
            break;
        }
    }
    members->spellings[0].types |= TD_TYPE_ANY & ~seen;
}

static void learn_nesting(td_prober *prober, td_member_syntax *members)
{
    td_turn turn = probe_value(prober, "[" TD_PROBE_NUMBER "]");
    const char *key = strstr(turn.text, TD_BLANK_KEY);
    const char *number = key ? strstr(key, TD_PROBED_NUMBER) : NULL;
    if (!number)
        return;
    td_input in = {key + 1, number, true};
    td_filling item = {.takes_others = true};
    if (td_match_pattern(&in, members->spellings[0].open.text, NULL) == TD_MATCH_WHOLLY &&
        td_match_pattern(&in, members->before.text, NULL) == TD_MATCH_WHOLLY &&
        td_match_key(&in, members->spellings[0].open.text, &item) == TD_MATCH_WHOLLY)
        members->item = td_delimiter_of(item.text, item.text + item.length);
}

/* The bytes before each key. They do not start inside a tag that closes the thing before. */
static size_t length_before_key(const landmarks *at)
{
    const char *first = at->key, *second = at->second_key;
    while (second - 1 > at->number && first - 1 > at->name && first[-1] == second[-1]) {
        first--;
        second--;
    }
    const char *bracket = first + strcspn(first, "<>" TD_BLANK_KEY);
    if (*bracket == '>')
        first = bracket + 1;
    while ((*first & 0xC0) == 0x80)
        first++;
    return (size_t)(at->key - first);
}

/* Gives where the head ends, and in *closing the bytes after a number that belong to its member. */
static const char *learn_members(td_prober *prober, const landmarks *at, td_member_syntax *members,
                                 size_t *closing)
{
    size_t before = length_before_key(at);
    members->before = td_delimiter_of(at->key - before, at->key);
    td_delimiter after = td_delimiter_of(at->number + 1, at->second_key - before);
    *closing = td_shared_units(after.text, at->second_number + 1);
    members->between = td_delimiter_of(after.text + *closing, after.text + strlen(after.text));
    after.text[*closing] = '\0';

    const char *end = after.text + strspn(after.text, TD_SPACE);
    const char *rest = end + strcspn(end, TD_SPACE TD_BLANKS), *pad = at->number;
    while (td_is_space(pad[-1]))
        pad--;
    members->pad_before = td_delimiter_of(pad, at->number);
    members->pad_after = td_delimiter_of(after.text, end);
    members->end = td_delimiter_of(end, rest);
    members->after_end = td_delimiter_of(rest, after.text + *closing);
    add_spelling(members, (td_value_spelling){*end ? TD_TYPE_NUMBER : TD_TYPE_ANY,
                                              td_delimiter_of(at->key + 1, pad),
                                              {{0}}});
    if (*end) {
        learn_spellings(prober, members);
        learn_nesting(prober, members);
    }
    return at->key - before;
}

/* From the last number of a call's arguments. */
static const char *after_arguments(const td_call_syntax *calls, const char *number, size_t closing)
{
    if (calls->has_members)
        return number + 1 + strnlen(number + 1, closing);
    const char *brace = number + 1 + strspn(number + 1, TD_SPACE);
    return brace + (*brace == '}');
}

static void add_last(const td_prober *prober, td_call_syntax *calls, const char *text)
{
    const char *end = td_probe_find_end(prober, text);
    td_delimiters_add(&calls->last, td_delimiter_of(text, end ? end : text + strlen(text)));
}

static void learn_between(td_prober *prober, td_call_syntax *calls, size_t closing)
{
    td_turn turn =
        td_probe(prober, CALLING(TD_PROBE_CALL(TD_PROBE_MEMBER) ", " TD_PROBE_CALL_WITH_ID(
                             "probedid2", "probedtoolb", TD_PROBE_MEMBER)));
    landmarks at;
    if (!find_landmarks(turn.text, &at))
        return;
    const char *between = after_arguments(calls, at.number, closing);
    const char *name = strstr(between, TD_BLANK_NAME);
    if (!name)
        return;

    /* A model that ends its text after each call makes only one. */
    td_delimiter found = td_delimiter_of(between, name);
    if (!td_probe_find_end(prober, found.text))
        td_delimiters_add(&calls->between, found);
    add_last(prober, calls, after_arguments(calls, at.second_number, closing));
}

void td_learn_calls(td_prober *prober, tandem_syntax *syntax)
{
    td_turn turn = td_probe(
        prober, CALLING(TD_PROBE_CALL(TD_PROBE_MEMBER ", \"probedkeyb\": " TD_PROBE_NUMBER)));
    if (strstr(turn.text, TD_BLANK_KEY))
        syntax->features |= TANDEM_SYNTAX_SHOWS_CALLS;
    landmarks at;
    if (!find_landmarks(turn.text, &at))
        return;

    td_call_syntax *calls = &syntax->calls;
    size_t closing = 0;
    const char *head_end = learn_object(prober, &at, calls);
    calls->has_members = head_end == NULL;
    if (calls->has_members)
        head_end = learn_members(prober, &at, &calls->members, &closing);
    const char *first = td_skip_reasoning(syntax, turn.text, at.name);
    first += strspn(first, TD_SPACE);
    if ((size_t)(head_end - first) >= sizeof(td_delimiter) ||
        (calls->has_members && !*calls->members.spellings[0].open.text))
        return;

    td_delimiters_add(&calls->first, td_delimiter_of(first, at.name));
    td_delimiters_add(&calls->head, td_delimiter_of(at.name, head_end));
    add_last(prober, calls, after_arguments(calls, at.second_number, closing));
    learn_between(prober, calls, closing);
    syntax->features |= TANDEM_SYNTAX_CALLS;

    turn = td_probe(prober, CALLING(TD_PROBE_CALL_WITH_ID("call_of_some_length", "probedtoola",
                                                          TD_PROBE_MEMBER)));
    if (!*turn.text)
        syntax->features |= TANDEM_SYNTAX_SHORT_IDS;
}
