#include "reply/delimiter.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

td_delimiter td_delimiter_of(const char *begin, const char *end)
{
    td_delimiter made = {{0}};
    size_t length = TD_MIN((size_t)(end - begin), sizeof(made.text) - 1);
    while (begin + length < end && length && (begin[length] & 0xC0) == 0x80)
        length--;
    memcpy(made.text, begin, length);
    return made;
}

td_delimiter td_delimiter_trimmed(const char *begin, const char *end)
{
    while (begin < end && td_is_space(*begin))
        begin++;
    while (begin < end && td_is_space(end[-1]))
        end--;
    return td_delimiter_of(begin, end);
}

void td_delimiters_add(td_delimiters *list, td_delimiter item)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].text, item.text) == 0)
            return;
    }
    if (list->count < TD_MAX_SPELLINGS)
        list->items[list->count++] = item;
}

bool td_is_space(char c)
{
    return c && strchr(TD_SPACE, c);
}

bool td_is_word_char(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || (c & 0x80);
}

size_t td_tag_length(const char *text)
{
    if (*text != '<' && *text != '[')
        return 0;
    bool is_angled = *text == '<';
    size_t inside =
        is_angled ? strcspn(text + 1, "<>" TD_SPACE TD_BLANKS) : strspn(text + 1, LETTERS "_/ ");
    return inside && text[1 + inside] == (is_angled ? '>' : ']') ? inside + 2 : 0;
}

size_t td_unit_length(const char *text)
{
    size_t start = strspn(text, TD_SPACE), end = start + td_tag_length(text + start);
    if (end > start || !text[start])
        return end;
    while (td_is_word_char(text[end]) || (end > start && text[end] == '='))
        end++;
    return TD_MAX(end, start + 1);
}

size_t td_shared_units(const char *a, const char *b)
{
    size_t shared = 0, length;
    while ((length = td_unit_length(a + shared)) != 0 && length == td_unit_length(b + shared) &&
           memcmp(a + shared, b + shared, length) == 0)
        shared += length;
    return shared;
}

void td_input_skip_space(td_input *in)
{
    while (in->at < in->end && td_is_space(*in->at))
        in->at++;
}

td_match td_match_text(td_input in, const char *text)
{
    for (; *text; text++, in.at++) {
        if (in.at == in.end)
            return TD_MATCH_PARTLY;
        if (*in.at != *text)
            return TD_MATCH_NO;
    }
    return TD_MATCH_WHOLLY;
}

td_found td_match_any(td_input in, const char *const *texts, size_t count)
{
    td_found found = {TD_MATCH_NO, in.at, 0};
    bool has_part = false;
    for (size_t i = 0, longest = 0; i < count; i++) {
        td_match match = *texts[i] ? td_match_text(in, texts[i]) : TD_MATCH_NO;
        has_part |= match == TD_MATCH_PARTLY;
        if (match == TD_MATCH_WHOLLY && strlen(texts[i]) > longest) {
            found = (td_found){match, in.at, i};
            longest = strlen(texts[i]);
        }
    }
    if (has_part && (!in.is_last || found.match == TD_MATCH_NO))
        found.match = TD_MATCH_PARTLY;
    return found;
}

td_found td_find_any(td_input in, const char *const *texts, size_t count)
{
    for (; in.at < in.end; in.at++) {
        td_found found = td_match_any(in, texts, count);
        if (found.match != TD_MATCH_NO)
            return found;
    }
    return (td_found){TD_MATCH_NO, in.end, 0};
}

/* A word that is not known reaches to `follower`. It starts with nothing that closes a call. */
static td_match match_word(td_input *in, char follower, td_filling *filling)
{
    td_found known = td_match_any(*in, filling->known, filling->known_count);
    if (known.match == TD_MATCH_PARTLY)
        return TD_MATCH_PARTLY;
    const char *end = in->at;
    if (known.match == TD_MATCH_WHOLLY)
        end += strlen(filling->known[known.index]);
    if (filling->takes_others && (end > in->at || (*end != '/' && *end != ')'))) {
        while (end < in->end && *end != follower && !td_is_space(*end))
            end++;
        if (end == in->end)
            return TD_MATCH_PARTLY;
    }
    if (end == in->at)
        return TD_MATCH_NO;
    filling->text = in->at;
    filling->length = (size_t)(end - in->at);
    filling->index = known.index;
    in->at = end;
    return TD_MATCH_WHOLLY;
}

/* One character of a pattern, at input that is not empty. */
static td_match match_next(td_input *in, const char *pattern, td_filling *filling)
{
    if (*pattern == *TD_BLANK_ID) {
        while (in->at < in->end && td_is_word_char(*in->at))
            in->at++;
        return in->at < in->end || in->is_last ? TD_MATCH_WHOLLY : TD_MATCH_PARTLY;
    }
    if (*pattern == *TD_BLANK_NAME || *pattern == *TD_BLANK_KEY) {
        char follower = pattern[1 + strspn(pattern + 1, TD_SPACE)];
        return filling ? match_word(in, follower, filling) : TD_MATCH_NO;
    }
    return *in->at++ == *pattern ? TD_MATCH_WHOLLY : TD_MATCH_NO;
}

td_match td_match_pattern(td_input *in, const char *pattern, td_filling *filling)
{
    td_input rest = *in;
    for (; *pattern; pattern++) {
        if (td_is_space(*pattern))
            continue;
        td_input_skip_space(&rest);
        td_match match = rest.at < rest.end ? match_next(&rest, pattern, filling) : TD_MATCH_PARTLY;
        if (match != TD_MATCH_WHOLLY)
            return match;
    }
    *in = rest;
    return TD_MATCH_WHOLLY;
}

td_match td_match_key(td_input *in, const char *pattern, td_filling *key)
{
    char whole[1 + sizeof(td_delimiter)];
    snprintf(whole, sizeof(whole), TD_BLANK_KEY "%s", pattern);
    return td_match_pattern(in, whole, key);
}

td_match td_match_patterns(td_input *in, const td_delimiters *patterns, td_filling *filling)
{
    const char *furthest = NULL;
    bool has_part = false;
    for (size_t i = 0; i < patterns->count; i++) {
        td_input rest = *in;
        td_filling tried = filling ? *filling : (td_filling){0};
        td_match match = td_match_pattern(&rest, patterns->items[i].text, &tried);
        has_part |= match == TD_MATCH_PARTLY;
        if (match != TD_MATCH_WHOLLY || (furthest && rest.at <= furthest))
            continue;
        furthest = rest.at;
        if (filling)
            *filling = tried;
    }
    if (has_part && (!in->is_last || !furthest))
        return TD_MATCH_PARTLY;
    if (!furthest)
        return TD_MATCH_NO;
    in->at = furthest;
    return TD_MATCH_WHOLLY;
}
