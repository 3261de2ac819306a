#include "jinja/access.h"

#include <string.h>

#include "jinja/builtin.h"
#include "jinja/iterate.h"
#include "jinja/loop.h"

static jinja_value forbidden(jinja_value owner, jinja_string *name)
{
    jinja_value value = jinja_undefined(owner.kind, name);
    value.flavour = JINJA_FORBIDDEN;
    return value;
}

static const jinja_builtin *methods_of(jinja_kind kind)
{
    switch (kind) {
    case JINJA_STRING:
        return jinja_string_methods;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        return jinja_list_methods;
    case JINJA_DICT:
        return jinja_dict_methods;
    case JINJA_CYCLER:
        return jinja_cycler_methods;
    case JINJA_LOOP:
        return jinja_loop_methods;
    default:
        return NULL;
    }
}

/* Absent if there is none. */
static jinja_value find_attribute(jinja_run *r, jinja_value value, jinja_value key)
{
    jinja_string *name = key.string;
    const jinja_builtin *methods = methods_of(value.kind);
    const jinja_builtin *method = methods ? jinja_builtin_find(methods, name) : NULL;
    jinja_spend(r, methods ? 2 : 0);
    if (method)
        return method->fn ? jinja_bind(r, method, value) : forbidden(value, name);
    if (value.kind == JINJA_NAMESPACE)
        return jinja_dict_get(r, value.dict, key);
    if (value.kind == JINJA_FUNCTION && jinja_string_is(name, "fromkeys") &&
        strcmp(value.function->builtin->name, "dict") == 0)
        return jinja_bind(r, jinja_builtin_find(jinja_dict_methods, name), value);
    if (value.kind == JINJA_LOOP)
        return jinja_loop_attribute(r, value.loop, name);
    if (value.kind == JINJA_CYCLER && jinja_string_is(name, "current"))
        return value.iterator->source.list->items[value.iterator->at];
    if (value.flavour == JINJA_GROUP &&
        (jinja_string_is(name, "grouper") || jinja_string_is(name, "list")))
        return value.list->items[jinja_string_is(name, "list")];
    return (jinja_value){0};
}

static bool has_positions(jinja_value value)
{
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE ||
           value.kind == JINJA_RANGE;
}

/* Absent if there is none. */
static jinja_value find_item(jinja_run *r, jinja_value value, jinja_value key)
{
    size_t length;
    if (value.kind == JINJA_DICT)
        return jinja_dict_get(r, value.dict, key);
    if (!has_positions(value) || !jinja_is_whole(key) || !jinja_length(r, value, &length))
        return (jinja_value){0};
    size_t index = (size_t)key.integer + (key.integer < 0 ? length : 0);
    if (index >= length)
        return (jinja_value){0};
    if (value.kind != JINJA_STRING)
        return value.kind == JINJA_RANGE ? jinja_range_item(value.range, index)
                                         : value.list->items[index];
    size_t begin = jinja_string_offset(r, value.string, index), end = begin;
    jinja_char_next(value.string, &end);
    return jinja_text_like(r, value, jinja_part(value.string, begin, end));
}

static jinja_value or_undefined(jinja_run *r, jinja_value found, jinja_value owner, jinja_value key)
{
    jinja_need_defined(r, owner);
    if (found.kind != JINJA_ABSENT)
        return found;
    return jinja_undefined(owner.kind, key.kind == JINJA_STRING ? key.string : NULL);
}

jinja_value jinja_attribute(jinja_run *r, jinja_value value, jinja_value name)
{
    jinja_need_string(r, name);
    return or_undefined(r, find_attribute(r, value, name), value, name);
}

jinja_value jinja_dot(jinja_run *r, jinja_value value, jinja_value name)
{
    jinja_value found = find_attribute(r, value, name);
    return or_undefined(r, found.kind ? found : find_item(r, value, name), value, name);
}

jinja_value jinja_subscript(jinja_run *r, jinja_value value, jinja_value key)
{
    jinja_value found = find_item(r, value, key);
    if (found.kind == JINJA_ABSENT && key.kind == JINJA_STRING)
        found = find_attribute(r, value, key);
    return or_undefined(r, found, value, key);
}

int64_t jinja_bound(jinja_run *r, jinja_value bound, int64_t fallback, size_t length, int64_t low,
                    int64_t high)
{
    if (!jinja_is_given(bound))
        return fallback;
    int64_t at = jinja_need_int(r, bound);
    at += at < 0 ? (int64_t)length : 0;
    return TD_MAX(low, TD_MIN(at, high));
}

static jinja_value cut(jinja_run *r, jinja_value value, size_t begin, size_t end)
{
    if (value.kind == JINJA_STRING) {
        jinja_string *s = value.string;
        return jinja_text_like(
            r, value,
            jinja_part(s, jinja_string_offset(r, s, begin), jinja_string_offset(r, s, end)));
    }
    jinja_list part = {begin < end ? value.list->items + begin : NULL, TD_SUB_OR_ZERO(end, begin),
                       0};
    return jinja_sequence(r, value.kind, part);
}

jinja_value jinja_slice(jinja_run *r, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step)
{
    size_t length;
    if (!has_positions(value) || !jinja_length(r, value, &length))
        jinja_fail_kind(r, value, "a string or a list to slice");
    int64_t by = jinja_is_given(step) ? jinja_need_int(r, step) : 1;
    if (by == 0)
        jinja_fail(r, "a slice's step must not be zero");
    int64_t low = by > 0 ? 0 : -1, high = (int64_t)length + low;
    int64_t begin = jinja_bound(r, start, by > 0 ? low : high, length, low, high);
    int64_t end = jinja_bound(r, stop, by > 0 ? high : low, length, low, high);
    if (by == 1 && value.kind != JINJA_RANGE)
        return cut(r, value, (size_t)begin, (size_t)end);

    by = TD_MAX(-(int64_t)INT32_MAX, TD_MIN(by, INT32_MAX));
    jinja_list all = jinja_items(r, value), picked = {0};
    jinja_string text = {0};
    for (int64_t i = begin; by > 0 ? i < end : i > end; i += by) {
        if (value.kind == JINJA_STRING)
            jinja_add(r, &text, all.items[i].string);
        else
            jinja_push(r, &picked, all.items[i]);
    }
    if (value.kind == JINJA_STRING)
        return jinja_text_like(r, value, text);
    return jinja_sequence(r, value.kind == JINJA_TUPLE ? JINJA_TUPLE : JINJA_LIST, picked);
}
