/* A member's value is a string, written as it is, or the literal of another type. Its spelling and
 * the tool's schema usually say which, and it is then passed on while it arrives. Where they allow
 * both, a value that starts like such a literal is held until it ends. */
#include "reply/members.h"

#include <string.h>

#include "base/arith.h"
#include "formats/json.h"

/* White space after which a value is taken for a string. A grammar allows less before others. */
#define MOST_SPACE 8

static const td_member_syntax *members_of(const td_call_reader *r)
{
    return &r->rules->syntax.calls.members;
}

void td_members_start(td_call_reader *r, const char *schema)
{
    json_decref(r->schema);
    r->schema = NULL;
    r->keys.bytes.size = 0;
    if (schema && td_json_from_text(schema, strlen(schema), JSON_ALLOW_NUL, &r->schema, NULL))
        r->keys.lacks_memory = true; /* it has been parsed before */
    const char *key;
    json_t *property;
    json_object_foreach (json_object_get(r->schema, "properties"), key, property)
        td_sink_put(&r->keys, (const void *)&key, sizeof(key));
    r->follows_member = false;
    td_sink_put_text(&r->arguments, "{");
}

static td_filling any_key(const td_call_reader *r)
{
    return (td_filling){.known = (const char *const *)r->keys.bytes.data,
                        .known_count = r->keys.bytes.size / sizeof(char *),
                        .takes_others = true};
}

/* From the key to the value. Notes the spelling that reaches furthest. */
static td_match match_opening(td_call_reader *r, td_input *in, td_filling *key)
{
    const td_member_syntax *m = members_of(r);
    td_input start = *in;
    td_match best = TD_MATCH_NO;
    for (const td_value_spelling *s = m->spellings; s < m->spellings + m->spelling_count; s++) {
        td_input rest = start;
        td_filling tried = *key;
        td_match match = td_match_key(&rest, s->open.text, &tried);
        if (match == TD_MATCH_PARTLY && !in->is_last)
            return match;
        if (match == TD_MATCH_WHOLLY && rest.at > in->at) {
            best = match;
            *in = rest;
            *key = tried;
            r->spelling = s;
        }
    }
    return best;
}

static td_match match_member(td_call_reader *r, td_input *in, td_filling *key)
{
    const td_member_syntax *m = members_of(r);
    *key = any_key(r);
    td_match match = td_match_pattern(in, r->follows_member ? m->between.text : "", NULL);
    if (match == TD_MATCH_WHOLLY)
        match = td_match_pattern(in, m->before.text, NULL);
    if (match == TD_MATCH_WHOLLY)
        match = match_opening(r, in, key);
    return match == TD_MATCH_PARTLY && in->is_last ? TD_MATCH_NO : match;
}

static td_call_state close_members(td_call_reader *r)
{
    td_bytes *closers = &r->closers.bytes;
    if (closers->size == 0) {
        td_sink_put_text(&r->arguments, "}");
        return TD_CALL_BETWEEN;
    }
    td_sink_put(&r->arguments, &closers->data[--closers->size], 1);
    return TD_CALL_VALUE_END;
}

static td_call_state plain_value(const td_call_reader *r)
{
    return *members_of(r)->end.text && (r->types & TD_TYPE_STRING) ? TD_CALL_VALUE
                                                                   : TD_CALL_LITERAL;
}

/* Of the member that is open. With a `value`, only what allows that counts. */
static unsigned allowed_types(td_call_reader *r, const json_t *value)
{
    unsigned types;
    td_type_query query = {r->schema, r->path.bytes.data, r->path.bytes.size, value};
    r->value.lacks_memory |= !td_types_at(query, &types);
    return types & r->spelling->types;
}

static td_call_state read_member(td_call_reader *r, td_input *in)
{
    td_input rest = *in;
    td_filling key;
    td_match match = match_member(r, &rest, &key);
    if (match != TD_MATCH_WHOLLY)
        return match == TD_MATCH_PARTLY ? TD_CALL_MEMBER : close_members(r);
    *in = rest;

    const td_bytes *closers = &r->closers.bytes;
    td_sink_put_text(&r->arguments, r->follows_member ? ", " : "");
    r->follows_member = false;
    if (closers->size == 0 || closers->data[closers->size - 1] == '}') {
        td_sink_put_text(&r->arguments, "\"");
        td_sink_put_escaped(&r->arguments, key.text, key.text + key.length);
        td_sink_put_text(&r->arguments, "\": ");
    }
    td_sink_put(&r->path, key.text, strnlen(key.text, key.length));
    td_sink_put(&r->path, "", 1);
    if (r->path.lacks_memory)
        return TD_CALL_BROKEN;
    r->types = allowed_types(r, NULL);
    if (!r->types)
        r->types = r->spelling->types;
    bool may_nest = *members_of(r)->item.text && r->types != TD_TYPE_STRING;
    return may_nest ? TD_CALL_NESTED : plain_value(r);
}

static td_call_state end_member(td_call_reader *r, td_input *in)
{
    td_filling key = any_key(r);
    td_match match = td_match_pattern(in, members_of(r)->after_end.text, &key);
    if (match == TD_MATCH_WHOLLY) {
        td_bytes *path = &r->path.bytes;
        const char *outer = memrchr(path->data, '\0', path->size - 1);
        path->size = outer ? (size_t)(outer + 1 - path->data) : 0;
        r->follows_member = true;
    }
    return td_after_match(r, match, TD_CALL_MEMBER);
}

/* Null, and an empty array or object, are written as nothing. */
static const char *empty_value(td_call_reader *r)
{
    json_t *empty = json_string("");
    r->value.lacks_memory |= !empty;
    bool is_string = allowed_types(r, empty) & TD_TYPE_STRING;
    json_decref(empty);
    if (is_string)
        return "\"\"";
    if (r->types & TD_TYPE_NULL)
        return "null";
    return r->types & TD_TYPE_ARRAY ? "[]" : "{}";
}

static td_call_state start_nested(td_call_reader *r, const td_input *in)
{
    const td_member_syntax *m = members_of(r);
    td_input ahead = *in;
    if (!(r->types & TD_TYPE_STRING))
        td_input_skip_space(&ahead);
    td_filling key;
    td_match ends = td_match_text(ahead, m->end.text);
    td_match nests = match_member(r, &ahead, &key);
    if (ends == TD_MATCH_WHOLLY) {
        td_sink_put_text(&r->arguments, empty_value(r));
        return TD_CALL_VALUE_END;
    }
    if (ends == TD_MATCH_PARTLY || nests == TD_MATCH_PARTLY)
        return TD_CALL_NESTED;
    if (nests == TD_MATCH_NO || !(r->types & (TD_TYPE_ARRAY | TD_TYPE_OBJECT)))
        return plain_value(r);
    bool has_items =
        strcmp(td_delimiter_of(key.text, key.text + key.length).text, m->item.text) == 0;
    bool is_array = has_items && (r->types & TD_TYPE_ARRAY);
    td_sink_put_text(&r->arguments, is_array ? "[" : "{");
    td_sink_put_text(&r->closers, is_array ? "]" : "}");
    return TD_CALL_MEMBER;
}

static unsigned types_starting_with(char c)
{
    if (c == '-' || (c >= '0' && c <= '9'))
        return TD_TYPE_NUMBER;
    if (c == '{' || c == '[')
        return c == '{' ? TD_TYPE_OBJECT : TD_TYPE_ARRAY;
    if (c == 'n' || c == 'N')
        return TD_TYPE_NULL;
    return c && strchr("tTfF", c) ? TD_TYPE_BOOLEAN : 0;
}

static td_call_state start_value(td_call_reader *r, td_input *in)
{
    const char *pad = members_of(r)->pad_before.text;
    td_match padded = td_match_text(*in, pad);
    td_input first = *in;
    td_input_skip_space(&first);
    bool is_near = first.at - in->at <= MOST_SPACE;
    if (padded == TD_MATCH_PARTLY || (first.at == first.end && is_near))
        return TD_CALL_VALUE;
    if (padded == TD_MATCH_WHOLLY)
        in->at += strlen(pad);
    if (is_near && (types_starting_with(*first.at) & r->types))
        return TD_CALL_UNDECIDED;
    td_sink_put_text(&r->arguments, "\"");
    return TD_CALL_STRING;
}

/* Moves to the end of a value that is written as it is, or as far as is sure to be part of it, and
 * gives that place. If the value has ended, it then moves past the syntax's `end`. */
static const char *pass_raw(const td_call_reader *r, td_input *in, bool *has_ended)
{
    const td_member_syntax *m = members_of(r);
    char full[3 * sizeof(td_delimiter)];
    char *padded = stpcpy(full, r->spelling->close.text);
    stpcpy(stpcpy(padded, m->pad_after.text), m->end.text);
    const char *ends[] = {full, padded, m->end.text};
    td_found found = td_find_any(*in, ends, TD_COUNT(ends));
    *has_ended = found.match == TD_MATCH_WHOLLY;
    in->at = found.at + (*has_ended ? strlen(ends[found.index]) : 0);
    return found.at;
}

static td_call_state read_string(td_call_reader *r, td_input *in)
{
    bool has_ended;
    const char *begin = in->at;
    td_sink_put_escaped(&r->arguments, begin, pass_raw(r, in, &has_ended));
    if (!has_ended)
        return TD_CALL_STRING;
    td_sink_put_text(&r->arguments, "\"");
    return TD_CALL_AFTER_END;
}

/* Writes the text as JSON, if it is one literal that the member may be. */
static bool write_if_literal(td_call_reader *r, td_input text)
{
    td_literal literal = {0};
    td_sink json = {0};
    json_t *value = NULL;
    bool is_whole = td_literal_read(&literal, "", &text, &json);
    td_input_skip_space(&text);
    if (is_whole && text.at == text.end && !json.lacks_memory &&
        td_json_from_text(json.bytes.data, json.bytes.size,
                          JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &value,
                          NULL) == TANDEM_E_NO_MEMORY)
        json.lacks_memory = true;
    bool fits = value && (td_type_of(value) & allowed_types(r, value));
    if (fits)
        td_sink_put(&r->arguments, json.bytes.data, json.bytes.size);
    r->arguments.lacks_memory |= json.lacks_memory;
    json_decref(value);
    td_bytes_free(&json.bytes);
    td_literal_destroy(&literal);
    return fits;
}

static td_call_state read_undecided(td_call_reader *r, td_input *in)
{
    bool has_ended;
    const char *begin = in->at;
    td_sink_put(&r->value, begin, (size_t)(pass_raw(r, in, &has_ended) - begin));
    if (!has_ended)
        return TD_CALL_UNDECIDED;
    const char *text = r->value.bytes.size ? r->value.bytes.data : "";
    const char *end = text + r->value.bytes.size;
    if (!write_if_literal(r, (td_input){text, end, true})) {
        td_sink_put_text(&r->arguments, "\"");
        td_sink_put_escaped(&r->arguments, text, end);
        td_sink_put_text(&r->arguments, "\"");
    }
    r->value.bytes.size = 0;
    return TD_CALL_AFTER_END;
}

td_call_state td_members_advance(td_call_reader *r, td_input *in)
{
    switch (r->state) {
    case TD_CALL_LITERAL:
        return td_literal_read(&r->literal, "", in, &r->arguments) ? TD_CALL_VALUE_END : r->state;
    case TD_CALL_MEMBER:
        return read_member(r, in);
    case TD_CALL_NESTED:
        return start_nested(r, in);
    case TD_CALL_VALUE:
        return start_value(r, in);
    case TD_CALL_STRING:
        return read_string(r, in);
    case TD_CALL_UNDECIDED:
        return read_undecided(r, in);
    case TD_CALL_VALUE_END:
        return td_after_match(r, td_match_pattern(in, members_of(r)->end.text, NULL),
                              TD_CALL_AFTER_END);
    default:
        return end_member(r, in);
    }
}
