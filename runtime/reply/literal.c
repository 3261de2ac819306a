#include "reply/literal.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

void td_sink_put(td_sink *sink, const void *data, size_t size)
{
    if (size && !td_bytes_append(&sink->bytes, data, size))
        sink->lacks_memory = true;
}

void td_sink_put_text(td_sink *sink, const char *text)
{
    td_sink_put(sink, text, strlen(text));
}

void td_sink_put_escaped(td_sink *sink, const char *begin, const char *end)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    for (; begin < end; begin++) {
        const char *known = *begin ? strchr(special, *begin) : NULL;
        char text[8] = {*begin};
        if (known)
            snprintf(text, sizeof(text), "\\%c", letters[known - special]);
        else if ((unsigned char)*begin < ' ')
            snprintf(text, sizeof(text), "\\u%04x", (unsigned char)*begin);
        td_sink_put_text(sink, text);
    }
}

typedef enum progress {
    STALLED, /* more input is needed */
    MOVED,
    ENDED_VALUE, /* a value or a key, at any depth */
} progress;

/* Python keeps the backslash of an escape that it does not know. */
static progress read_escape(td_input *in, td_sink *out)
{
    if (in->end - in->at < 2)
        return STALLED;
    char letter = in->at[1];
    if (letter && strchr("\"\\/bfnrtu", letter))
        td_sink_put(out, in->at, 2);
    else if (letter == 'x')
        td_sink_put_text(out, "\\u00");
    else
        td_sink_put_escaped(out, in->at + (letter == '\''), in->at + 2);
    in->at += 2;
    return MOVED;
}

static progress read_in_string(td_literal *literal, td_input *in, td_sink *out)
{
    bool has_escapes = literal->quote[1] == '\0';
    const char *ends[] = {literal->quote, has_escapes ? "\\" : ""};
    td_found found = td_find_any(*in, ends, TD_COUNT(ends));
    td_sink_put_escaped(out, in->at, found.at);
    in->at = found.at;
    if (found.match != TD_MATCH_WHOLLY)
        return STALLED;
    if (found.index == 1)
        return read_escape(in, out);
    in->at += strlen(literal->quote);
    td_sink_put_text(out, "\"");
    literal->quote = NULL;
    return ENDED_VALUE;
}

static progress read_bare_key(td_input *in, td_sink *out)
{
    const char *colon = memchr(in->at, ':', (size_t)(in->end - in->at));
    if (!colon)
        return STALLED;
    td_sink_put_text(out, "\"");
    td_sink_put_escaped(out, in->at, colon);
    td_sink_put_text(out, "\"");
    in->at = colon;
    return MOVED;
}

/* A number, or a word for a constant. */
static progress read_word(td_input *in, td_sink *out)
{
    static const char *const python[] = {"True", "False", "None"};
    static const char *const json[] = {"true", "false", "null"};
    const char *end = in->at + 1;
    while (end < in->end && (td_is_word_char(*end) || *end == '.' || *end == '+'))
        end++;
    if (end == in->end && !in->is_last)
        return STALLED;
    td_found found = td_match_any((td_input){in->at, end, true}, python, TD_COUNT(python));
    if (found.match == TD_MATCH_WHOLLY && in->at + strlen(python[found.index]) == end)
        td_sink_put_text(out, json[found.index]);
    else
        td_sink_put(out, in->at, (size_t)(end - in->at));
    in->at = end;
    return ENDED_VALUE;
}

static progress read_punctuation(td_literal *literal, td_input *in, td_sink *out)
{
    td_bytes *open = &literal->open.bytes;
    char c = *in->at++;
    td_sink_put(out, &c, 1);
    if (c == '{' || c == '[')
        td_sink_put(&literal->open, &c, 1);
    out->lacks_memory |= literal->open.lacks_memory;
    bool closes = c == '}' || c == ']';
    if (closes && open->size)
        open->size--;
    literal->expects_key =
        (c == '{' || c == ',') && open->size && open->data[open->size - 1] == '{';
    return closes ? ENDED_VALUE : MOVED;
}

static progress read_next(td_literal *literal, const char *own_quote, td_input *in, td_sink *out)
{
    if (literal->quote)
        return read_in_string(literal, in, out);
    if (td_is_space(*in->at)) {
        td_sink_put(out, in->at++, literal->open.bytes.size ? 1 : 0);
        return MOVED;
    }
    const char *quotes[] = {own_quote, "\"", "'"};
    td_found quote = td_match_any(*in, quotes, TD_COUNT(quotes));
    if (quote.match == TD_MATCH_PARTLY)
        return STALLED;
    if (quote.match == TD_MATCH_WHOLLY) {
        literal->quote = quotes[quote.index];
        in->at += strlen(literal->quote);
        td_sink_put_text(out, "\"");
        return MOVED;
    }
    if (*in->at && strchr("{}[],:", *in->at))
        return read_punctuation(literal, in, out);
    return literal->expects_key ? read_bare_key(in, out) : read_word(in, out);
}

bool td_literal_read(td_literal *literal, const char *own_quote, td_input *in, td_sink *out)
{
    while (in->at < in->end) {
        progress made = read_next(literal, own_quote, in, out);
        if (made == STALLED)
            return false;
        if (made == ENDED_VALUE && literal->open.bytes.size == 0)
            return true;
    }
    return false;
}

void td_literal_destroy(td_literal *literal)
{
    td_bytes_free(&literal->open.bytes);
}
