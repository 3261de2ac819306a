#include "jinja/json.h"

#include <math.h>
#include <string.h>

#include "jinja/iterate.h"
#include "jinja/print.h"
#include "jinja/sort.h"

static jinja_value from_string(jinja_run *r, jinja_string s, bool is_foreign,
                               const char *const *own_words)
{
    for (; is_foreign && own_words && *own_words; own_words++)
        is_foreign = !jinja_string_is(&s, *own_words);
    if (is_foreign && s.size)
        s.marks = memset(jinja_alloc(r, s.size), 1, s.size);
    return jinja_text(r, s);
}

jinja_value jinja_from_json(jinja_run *r, const json_t *json, bool is_foreign,
                            const char *const *own_words)
{
    if (json_is_string(json))
        return from_string(r, jinja_string_of(json_string_value(json), json_string_length(json)),
                           is_foreign, own_words);
    if (json_is_number(json))
        return json_is_integer(json) ? jinja_int(json_integer_value(json))
                                     : jinja_float(json_real_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? jinja_bool(json_is_true(json)) : JINJA_NONE_VALUE;

    jinja_dict parts = {0};
    const char *key;
    json_t *item;
    jinja_enter(r);
    for (size_t i = 0; i < json_array_size(json); i++)
        jinja_push(r, &parts.values,
                   jinja_from_json(r, json_array_get(json, i), is_foreign, own_words));
    json_object_foreach ((json_t *)json, key, item) {
        jinja_push(r, &parts.keys, from_string(r, jinja_literal(key), is_foreign, own_words));
        jinja_push(r, &parts.values, jinja_from_json(r, item, is_foreign, own_words));
    }
    jinja_leave(r);
    return json_is_array(json) ? jinja_sequence(r, JINJA_LIST, parts.values)
                               : jinja_mapping(r, JINJA_DICT, parts);
}

typedef struct writer {
    jinja_run *r;
    jinja_string out, comma, colon, indent;
    bool is_ascii, is_indented, sorts_keys;
    int64_t depth;
} writer;

static void write_escape(writer *w, int32_t c, bool is_foreign)
{
    static const char meanings[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt";
    const char *known = c > 0 && c < 0x80 ? strchr(meanings, c) : NULL;
    unsigned beyond = (unsigned)c - 0x10000;
    if (known)
        jinja_add_bytes(w->r, &w->out, (char[]){'\\', names[known - meanings]}, 2, is_foreign);
    else if (c <= 0xffff)
        jinja_add_format(w->r, &w->out, is_foreign, "\\u%04x", (unsigned)c);
    else
        jinja_add_format(w->r, &w->out, is_foreign, "\\u%04x\\u%04x", 0xd800 + (beyond >> 10),
                         0xdc00 + (beyond & 0x3ff));
}

static void write_string(writer *w, const jinja_string *s)
{
    size_t written = 0;
    jinja_spend(w->r, s->size / 4);
    jinja_add_text(w->r, &w->out, "\"");
    for (size_t at = 0, next = 0; at < s->size; at = next) {
        int32_t c = jinja_char_next(s, &next);
        if (c >= ' ' && c != '"' && c != '\\' && (c <= '~' || !w->is_ascii))
            continue;
        jinja_add_part(w->r, &w->out, s, written, at);
        write_escape(w, c, jinja_is_foreign(s, at));
        written = next;
    }
    jinja_add_part(w->r, &w->out, s, written, s->size);
    jinja_add_text(w->r, &w->out, "\"");
}

static void write_scalar(writer *w, jinja_value value)
{
    if (value.kind == JINJA_NONE || value.kind == JINJA_BOOL)
        jinja_add_text(w->r, &w->out,
                       value.kind == JINJA_NONE ? "null"
                       : value.integer          ? "true"
                                                : "false");
    else if (!jinja_is_number(value))
        jinja_fail_kind(w->r, value, "something that JSON can hold");
    else if (value.kind == JINJA_FLOAT && !isfinite(value.real))
        jinja_add_text(w->r, &w->out,
                       isnan(value.real) ? "NaN"
                       : value.real < 0  ? "-Infinity"
                                         : "Infinity");
    else
        jinja_add_repr(w->r, &w->out, value);
}

static void write_key(writer *w, jinja_value key)
{
    if (key.kind == JINJA_STRING) {
        write_string(w, key.string);
    } else {
        jinja_add_text(w->r, &w->out, "\"");
        write_scalar(w, key);
        jinja_add_text(w->r, &w->out, "\"");
    }
    jinja_add(w->r, &w->out, &w->colon);
}

static void start_line(writer *w)
{
    if (!w->is_indented)
        return;
    jinja_add_text(w->r, &w->out, "\n");
    jinja_add_copies(w->r, &w->out, &w->indent, w->depth);
}

static void write_value(writer *w, jinja_value value);

/* Without keys, an array. */
static void write_items(writer *w, const jinja_list *keys, jinja_list values)
{
    jinja_list sorted_keys;
    if (keys && w->sorts_keys) {
        values = jinja_sort(w->r, values, *keys, false);
        sorted_keys = jinja_sort(w->r, *keys, *keys, false);
        keys = &sorted_keys;
    }
    jinja_enter(w->r);
    jinja_add_text(w->r, &w->out, keys ? "{" : "[");
    w->depth++;
    for (size_t i = 0; i < values.count; i++) {
        if (i)
            jinja_add(w->r, &w->out, &w->comma);
        start_line(w);
        if (keys)
            write_key(w, keys->items[i]);
        write_value(w, values.items[i]);
    }
    w->depth--;
    if (values.count)
        start_line(w);
    jinja_add_text(w->r, &w->out, keys ? "}" : "]");
    jinja_leave(w->r);
}

static void write_value(writer *w, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        write_string(w, value.string);
    else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE)
        write_items(w, NULL, *value.list);
    else if (value.kind == JINJA_GENERATOR) /* Python refuses, and llama.cpp does not */
        write_items(w, NULL, jinja_items(w->r, value));
    else if (value.kind == JINJA_DICT)
        write_items(w, &value.dict->keys, value.dict->values);
    else
        write_scalar(w, value);
}

jinja_value jinja_to_json(jinja_run *r, const jinja_call *call)
{
    jinja_value indent = call->arg[1], separators = call->arg[2];
    writer w = {.r = r,
                .is_ascii = jinja_truth(call->arg[0]),
                .is_indented = jinja_is_given(indent),
                .sorts_keys = jinja_truth(call->arg[3]),
                .comma = jinja_literal(jinja_is_given(indent) ? "," : ", "),
                .colon = jinja_literal(": ")};
    jinja_string space = jinja_literal(" ");
    if (jinja_is_whole(indent))
        jinja_add_copies(r, &w.indent, &space, indent.integer);
    else if (w.is_indented && call->self.kind != JINJA_STRING)
        w.indent = *jinja_need_string(r, indent);
    if (jinja_is_given(separators)) {
        jinja_list pair = jinja_items(r, separators);
        if (pair.count != 2)
            jinja_fail(r, "tojson takes two separators");
        w.comma = *jinja_need_string(r, pair.items[0]);
        w.colon = *jinja_need_string(r, pair.items[1]);
    }
    write_value(&w, call->self);
    return jinja_text(r, w.out);
}
