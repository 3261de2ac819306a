/* The methods of lists and dicts. The sandbox hides those that would change them, but for the two
 * with which templates that were written for llama.cpp keep a queue. */
#include "jinja/access.h"
#include "jinja/builtin.h"
#include "jinja/iterate.h"

static jinja_value copy(jinja_run *r, const jinja_call *call)
{
    if (call->self.kind == JINJA_LIST)
        return jinja_sequence(r, JINJA_LIST, jinja_items(r, call->self));
    return call->self;
}

static jinja_list *changeable(jinja_run *r, jinja_value value)
{
    if (value.kind != JINJA_LIST)
        jinja_fail_kind(r, value, "a list");
    return value.list;
}

static jinja_value list_append(jinja_run *r, const jinja_call *call)
{
    jinja_push(r, changeable(r, call->self), call->arg[0]);
    return JINJA_NONE_VALUE;
}

/* Other lists may share the items, so none is written over. */
static jinja_value list_pop(jinja_run *r, const jinja_call *call)
{
    jinja_list *list = changeable(r, call->self);
    int64_t count = (int64_t)list->count, index = jinja_int_or(r, call->arg[0], -1);
    if (index < -count || index >= count)
        jinja_fail(r, "the list has no such item");
    size_t at = (size_t)(index < 0 ? index + count : index);
    jinja_value item = list->items[at];
    jinja_list after = {list->items + at + 1, list->count - at - 1, list->spare};
    if (at == 0) {
        *list = after;
    } else {
        *list = (jinja_list){list->items, at, 0};
        jinja_push_all(r, list, &after);
    }
    return item;
}

static jinja_value list_count(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < items.count; i++)
        count += jinja_equal(r, items.items[i], call->arg[0]);
    return jinja_int(count);
}

static jinja_value list_index(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->self);
    int64_t count = (int64_t)items.count;
    int64_t end = jinja_bound(r, call->arg[2], count, items.count, 0, count);
    for (int64_t i = jinja_bound(r, call->arg[1], 0, items.count, 0, count); i < end; i++) {
        if (jinja_equal(r, items.items[i], call->arg[0]))
            return jinja_int(i);
    }
    jinja_fail(r, "the list has no such item");
}

const jinja_builtin jinja_list_methods[] = {
    {"count", list_count, "value", 0},
    {"index", list_index, "value start? stop?", 0},
    {"copy", copy, "", 0},
    {"append", list_append, "value", 0},
    {"pop", list_pop, "index?", 0},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};

static jinja_value dict_get(jinja_run *r, const jinja_call *call)
{
    jinja_need_hashable(r, call->arg[0]);
    jinja_value value = jinja_dict_get(r, call->self.dict, call->arg[0]);
    return value.kind ? value : call->arg[1].kind ? call->arg[1] : JINJA_NONE_VALUE;
}

static jinja_value dict_view(jinja_run *r, const jinja_call *call)
{
    return jinja_dict_view(r, call->self.dict, (jinja_flavour)call->variant);
}

static jinja_value dict_from_keys(jinja_run *r, const jinja_call *call)
{
    jinja_list keys = jinja_items(r, call->arg[0]);
    jinja_dict dict = {0};
    for (size_t i = 0; i < keys.count; i++)
        jinja_dict_set(r, &dict, keys.items[i],
                       call->arg[1].kind ? call->arg[1] : JINJA_NONE_VALUE);
    return jinja_mapping(r, JINJA_DICT, dict);
}

const jinja_builtin jinja_dict_methods[] = {
    {"get", dict_get, "key default?", 0},
    {"items", dict_view, "", JINJA_ITEMS},
    {"keys", dict_view, "", JINJA_KEYS},
    {"values", dict_view, "", JINJA_VALUES},
    {"copy", copy, "", 0},
    {"fromkeys", dict_from_keys, "iterable value?", 0},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
