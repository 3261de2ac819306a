#include "jinja/value.h"

#include <math.h>
#include <string.h>

jinja_value jinja_bool(bool truth)
{
    return (jinja_value){.kind = JINJA_BOOL, .integer = truth};
}

jinja_value jinja_int(int64_t integer)
{
    return (jinja_value){.kind = JINJA_INT, .integer = integer};
}

jinja_value jinja_float(double real)
{
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

jinja_value jinja_undefined(jinja_kind owner, jinja_string *name)
{
    return (jinja_value){.kind = JINJA_UNDEFINED, .owner = (uint8_t)owner, .string = name};
}

jinja_value jinja_text(jinja_run *r, jinja_string string)
{
    jinja_value value = {.kind = JINJA_STRING, .string = JINJA_NEW(r, jinja_string)};
    *value.string = string;
    return value;
}

jinja_value jinja_text_like(jinja_run *r, jinja_value model, jinja_string string)
{
    jinja_value value = jinja_text(r, string);
    value.flavour = model.flavour == JINJA_MARKUP ? JINJA_MARKUP : JINJA_PLAIN;
    return value;
}

jinja_value jinja_sequence(jinja_run *r, jinja_kind kind, jinja_list list)
{
    jinja_value value = {.kind = (uint8_t)kind, .list = JINJA_NEW(r, jinja_list)};
    *value.list = list;
    return value;
}

jinja_value jinja_pair(jinja_run *r, jinja_value first, jinja_value second)
{
    jinja_value *items = jinja_alloc(r, 2 * sizeof(*items));
    items[0] = first;
    items[1] = second;
    return jinja_sequence(r, JINJA_TUPLE, (jinja_list){items, 2, 0});
}

jinja_value jinja_mapping(jinja_run *r, jinja_kind kind, jinja_dict dict)
{
    jinja_value value = {.kind = (uint8_t)kind, .dict = JINJA_NEW(r, jinja_dict)};
    *value.dict = dict;
    return value;
}

void jinja_push(jinja_run *r, jinja_list *list, jinja_value item)
{
    if (!list->spare) {
        list->spare = list->count + 2;
        jinja_value *items = jinja_alloc(r, (list->count + list->spare) * sizeof(*items));
        list->items =
            list->count ? memcpy(items, list->items, list->count * sizeof(*items)) : items;
    }
    list->items[list->count++] = item;
    list->spare--;
}

void jinja_push_all(jinja_run *r, jinja_list *list, const jinja_list *items)
{
    for (size_t i = 0; i < items->count; i++)
        jinja_push(r, list, items->items[i]);
}

static size_t find_key(jinja_run *r, const jinja_dict *dict, jinja_value key)
{
    size_t i = 0;
    while (i < dict->keys.count && !jinja_equal(r, dict->keys.items[i], key))
        i++;
    return i;
}

jinja_value jinja_dict_get(jinja_run *r, const jinja_dict *dict, jinja_value key)
{
    size_t i = find_key(r, dict, key);
    return i < dict->keys.count ? dict->values.items[i] : (jinja_value){0};
}

void jinja_dict_set(jinja_run *r, jinja_dict *dict, jinja_value key, jinja_value value)
{
    jinja_need_hashable(r, key);
    size_t i = find_key(r, dict, key);
    if (i < dict->keys.count) {
        dict->values.items[i] = value;
        return;
    }
    jinja_push(r, &dict->keys, key);
    jinja_push(r, &dict->values, value);
}

void jinja_namespace_set(jinja_run *r, jinja_dict *space, jinja_value name, jinja_value value)
{
    if (name.kind == JINJA_STRING && name.string->size && name.string->data[0] == '_')
        jinja_fail(r, "a name in a namespace must not start with \"_\"");
    jinja_dict_set(r, space, name, value);
}

jinja_value jinja_dict_view(jinja_run *r, const jinja_dict *dict, jinja_flavour flavour)
{
    const jinja_list *side = flavour == JINJA_KEYS ? &dict->keys : &dict->values;
    jinja_list list = {side->items, flavour == JINJA_ITEMS ? 0 : side->count, 0};
    for (size_t i = 0; flavour == JINJA_ITEMS && i < dict->keys.count; i++)
        jinja_push(r, &list, jinja_pair(r, dict->keys.items[i], dict->values.items[i]));
    jinja_value view = jinja_sequence(r, JINJA_VIEW, list);
    view.flavour = (uint8_t)flavour;
    return view;
}

const char *jinja_kind_name(jinja_kind kind)
{
    static const char *const names[] = {
        "nothing",     "an undefined value",
        "none",        "a boolean",
        "an integer",  "a float",
        "a string",    "a list",
        "a tuple",     "a view of a dict",
        "a range",     "a dict",
        "a namespace", "a generator",
        "the loop",    "a cycler",
        "a macro",     "a function",
    };
    return names[kind];
}

bool jinja_is_whole(jinja_value value)
{
    return value.kind == JINJA_INT || value.kind == JINJA_BOOL;
}

bool jinja_is_number(jinja_value value)
{
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

bool jinja_is_given(jinja_value value)
{
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

/* In bytes, for a string. */
static bool measure(jinja_value value, size_t *out)
{
    switch (value.kind) {
    case JINJA_UNDEFINED:
        *out = 0;
        return true;
    case JINJA_STRING:
        *out = value.string->size;
        return true;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_VIEW:
        *out = value.list->count;
        return true;
    case JINJA_RANGE:
        *out = value.range->count;
        return true;
    case JINJA_DICT:
        *out = value.dict->keys.count;
        return true;
    default:
        return false;
    }
}

bool jinja_length(jinja_run *r, jinja_value value, size_t *out)
{
    if (value.kind != JINJA_STRING)
        return measure(value, out);
    *out = jinja_string_length(r, value.string);
    return true;
}

bool jinja_truth(jinja_value value)
{
    size_t size;
    if (jinja_is_number(value))
        return value.kind == JINJA_FLOAT ? value.real != 0 : value.integer != 0;
    return measure(value, &size) ? size > 0 : jinja_is_given(value);
}

static bool has_item(jinja_run *r, const jinja_list *list, jinja_value item)
{
    return find_key(r, &(jinja_dict){.keys = *list}, item) < list->count;
}

static bool equal_parts(jinja_run *r, jinja_value a, jinja_value b)
{
    size_t count = 0, other = 0;
    measure(a, &count);
    measure(b, &other);
    bool equal = count == other;
    jinja_enter(r);
    for (size_t i = 0; equal && i < count; i++) {
        if (a.kind == JINJA_DICT)
            equal = jinja_equal(r, a.dict->values.items[i],
                                jinja_dict_get(r, b.dict, a.dict->keys.items[i]));
        else if (a.kind == JINJA_VIEW)
            equal = has_item(r, b.list, a.list->items[i]);
        else
            equal = jinja_equal(r, a.list->items[i], b.list->items[i]);
    }
    jinja_leave(r);
    return equal;
}

bool jinja_equal(jinja_run *r, jinja_value a, jinja_value b)
{
    jinja_spend(r, 1);
    if (jinja_is_whole(a) && jinja_is_whole(b))
        return a.integer == b.integer;
    if (jinja_is_number(a) && jinja_is_number(b))
        return jinja_need_number(r, a) == jinja_need_number(r, b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return true;
    case JINJA_STRING:
        if (a.string->size != b.string->size)
            return false;
        jinja_spend(r, a.string->size / 16);
        return jinja_string_compare(a.string, b.string) == 0;
    case JINJA_RANGE:
        return a.range->count == b.range->count &&
               (a.range->count < 1 || a.range->start == b.range->start) &&
               (a.range->count < 2 || a.range->step == b.range->step);
    case JINJA_VIEW:
        return a.list == b.list ||
               (a.flavour != JINJA_VALUES && b.flavour != JINJA_VALUES && equal_parts(r, a, b));
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_DICT:
        return a.list == b.list || equal_parts(r, a, b);
    default:
        return a.list == b.list; /* the same object, whatever it is */
    }
}

void jinja_need_defined(jinja_run *r, jinja_value value)
{
    if (value.kind != JINJA_UNDEFINED)
        return;
    const char *owner = jinja_kind_name(value.owner);
    if (value.flavour == JINJA_FORBIDDEN)
        jinja_fail(r, "a template may not use \"%.*s\" of %s", JINJA_QUOTE(value.string), owner);
    if (value.string && value.owner)
        jinja_fail(r, "%s has no \"%.*s\"", owner, JINJA_QUOTE(value.string));
    if (value.string)
        jinja_fail(r, "\"%.*s\" is undefined", JINJA_QUOTE(value.string));
    if (value.owner)
        jinja_fail(r, "%s has no such item", owner);
    jinja_fail(r, "the value is undefined");
}

_Noreturn void jinja_fail_kind(jinja_run *r, jinja_value value, const char *wanted)
{
    jinja_need_defined(r, value);
    jinja_fail(r, "expected %s, but found %s", wanted, jinja_kind_name(value.kind));
}

void jinja_need_hashable(jinja_run *r, jinja_value value)
{
    if (value.kind == JINJA_LIST || value.kind == JINJA_DICT ||
        (value.kind == JINJA_VIEW && value.flavour != JINJA_VALUES))
        jinja_fail(r, "%s cannot be a key", jinja_kind_name(value.kind));
    jinja_enter(r);
    for (size_t i = 0; value.kind == JINJA_TUPLE && i < value.list->count; i++)
        jinja_need_hashable(r, value.list->items[i]);
    jinja_leave(r);
}

jinja_string *jinja_need_string(jinja_run *r, jinja_value value)
{
    if (value.kind != JINJA_STRING)
        jinja_fail_kind(r, value, "a string");
    return value.string;
}

int64_t jinja_need_int(jinja_run *r, jinja_value value)
{
    if (!jinja_is_whole(value))
        jinja_fail_kind(r, value, "an integer");
    return value.integer;
}

double jinja_need_number(jinja_run *r, jinja_value value)
{
    if (!jinja_is_number(value))
        jinja_fail_kind(r, value, "a number");
    return value.kind == JINJA_FLOAT ? value.real : (double)value.integer;
}

int64_t jinja_int_or(jinja_run *r, jinja_value value, int64_t fallback)
{
    return value.kind == JINJA_ABSENT ? fallback : jinja_need_int(r, value);
}

_Noreturn void jinja_fail_overflow(jinja_run *r)
{
    jinja_stop(r, TANDEM_E_UNSUPPORTED, "an integer is beyond the limit of 64 bits");
}

int64_t jinja_truncate(jinja_run *r, double real)
{
    if (isnan(real) || real < -0x1p63 || real >= 0x1p63)
        jinja_fail_overflow(r);
    return (int64_t)real;
}
