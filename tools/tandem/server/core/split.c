#include "server/core/split.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

#define SPACE " \n\r\t"

enum {
    START,
    BEFORE_REASONING,
    REASONING,
    AFTER_REASONING,
    ANSWER,
    CONTENT,
    BEFORE_NAME,
    NAME,
    BEFORE_ARGUMENTS,
    ARGUMENTS
};

/* Moves bytes from the front of what is held. `to` may be NULL. */
static void release(srv_split *s, size_t count, cli_text *to)
{
    if (to && count)
        cli_text_append(to, s->held.data, count);
    s->held.size -= count;
    memmove(s->held.data, s->held.data + count, s->held.size + 1);
}

typedef enum match {
    NO,
    PARTLY,
    WHOLLY
} match;

static match match_at(const srv_split *s, size_t at, const char *text)
{
    size_t length = strlen(text), rest = s->held.size - at;
    if (memcmp(s->held.data + at, text, length < rest ? length : rest) != 0)
        return NO;
    return length <= rest ? WHOLLY : PARTLY;
}

/* Releases what comes before the marker, but for the white space just before it. Whether the marker
 * is now at the front. */
static bool release_until(srv_split *s, const char *marker, cli_text *to, bool is_last)
{
    size_t at = 0;
    while (match_at(s, at, marker) == NO)
        at++;
    bool is_found = match_at(s, at, marker) == WHOLLY;
    size_t end = at = !is_found && is_last ? s->held.size : at;
    while ((is_found || !is_last) && end && s->held.data[end - 1] &&
           strchr(SPACE, s->held.data[end - 1]))
        end--;
    release(s, end, to);
    release(s, is_found ? at - end : 0, NULL);
    return is_found;
}

static unsigned at_start(srv_split *s, srv_thinking thinking, bool is_last)
{
    if (thinking != SRV_MAY_THINK)
        return thinking == SRV_IS_THINKING ? BEFORE_REASONING : ANSWER;
    size_t space = strspn(s->held.data, SPACE);
    match found = match_at(s, space, SRV_THINK);
    if (found != WHOLLY)
        return found == PARTLY && !is_last ? START : ANSWER;
    release(s, space + strlen(SRV_THINK), NULL);
    return BEFORE_REASONING;
}

static unsigned at_answer(const srv_split *s, const json_t *openers, bool is_last)
{
    unsigned next = CONTENT;
    for (size_t i = 0; i < json_array_size(openers); i++) {
        match found = match_at(s, 0, json_string_value(json_array_get(openers, i)));
        if (found == WHOLLY)
            return BEFORE_NAME;
        next = found == PARTLY && !is_last ? ANSWER : next;
    }
    return next;
}

static unsigned in_name(srv_split *s)
{
    size_t length = strspn(s->held.data, SRV_NAME_CHARS);
    if (length == s->held.size)
        return NAME;
    s->calls = cli_realloc(s->calls, ++s->call_count * sizeof(srv_call));
    srv_call *call = memset(&s->calls[s->call_count - 1], 0, sizeof(*call));
    memcpy(call->name, s->held.data, length < sizeof(call->name) ? length : sizeof(call->name) - 1);
    release(s, length, NULL);
    return BEFORE_ARGUMENTS;
}

static unsigned in_arguments(srv_split *s)
{
    size_t at = 0;
    bool is_whole = false;
    while (at < s->held.size && !is_whole) {
        char c = s->held.data[at++];
        s->is_quoted ^= c == '"' && !s->is_escaped;
        s->is_escaped = c == '\\' && !s->is_escaped;
        s->depth += !s->is_quoted && c == '{';
        is_whole = !s->is_quoted && c == '}' && --s->depth == 0;
    }
    release(s, at, &s->calls[s->call_count - 1].arguments);
    return is_whole ? BEFORE_NAME : ARGUMENTS;
}

/* Passes over the marker, if it has come. */
static bool pass(srv_split *s, const char *marker, cli_text *to, bool is_last)
{
    bool is_found = release_until(s, marker, to, is_last);
    release(s, is_found ? strlen(marker) : 0, NULL);
    return is_found;
}

/* Gives the next state, which is the same if more text is needed. */
static unsigned advance(srv_split *s, const srv_split_rules *rules, bool is_last)
{
    switch (s->state) {
    case START:
        return at_start(s, rules->thinking, is_last);
    case BEFORE_REASONING:
    case AFTER_REASONING:
        release(s, strspn(s->held.data, SPACE), NULL);
        return s->held.size ? s->state + 1 : s->state;
    case REASONING:
        return pass(s, SRV_THINK_END, &s->reasoning, is_last) ? AFTER_REASONING : REASONING;
    case ANSWER:
        return at_answer(s, rules->openers, is_last);
    case CONTENT:
        if (rules->marker)
            return release_until(s, rules->marker, &s->content, is_last) ? BEFORE_NAME : CONTENT;
        release(s, s->held.size, &s->content);
        return CONTENT;
    case BEFORE_NAME:
        return pass(s, rules->form->before_name, NULL, is_last) ? NAME : BEFORE_NAME;
    case NAME:
        return in_name(s);
    case BEFORE_ARGUMENTS:
        return release_until(s, "{", NULL, is_last) ? ARGUMENTS : BEFORE_ARGUMENTS;
    default:
        return in_arguments(s);
    }
}

void srv_split_push(srv_split *split, const srv_split_rules *rules, const char *text, size_t length,
                    bool is_last)
{
    cli_text_append(&split->held, text, length);
    for (unsigned next; (next = advance(split, rules, is_last)) != split->state;)
        split->state = next;
}

void srv_split_free(srv_split *split)
{
    for (size_t i = 0; i < split->call_count; i++)
        free(split->calls[i].arguments.data);
    free(split->calls);
    free(split->reasoning.data);
    free(split->content.data);
    free(split->held.data);
}

bool srv_split_is_reasoning(const srv_split *split)
{
    return split->state == BEFORE_REASONING || split->state == REASONING;
}

bool srv_split_has_called(const srv_split *split)
{
    return split->call_count && split->state == BEFORE_NAME;
}
