#include "jinja/iterate.h"

jinja_value jinja_range_item(const jinja_range *range, size_t index)
{
    return jinja_int((int64_t)((uint64_t)range->start + (uint64_t)range->step * index));
}

static jinja_value next_item(jinja_run *r, jinja_iterator *it)
{
    jinja_value of = it->source;
    size_t count, at = it->at;
    if (of.kind == JINJA_STRING) {
        if (at == of.string->size)
            return (jinja_value){0};
        jinja_char_next(of.string, &it->at);
        return jinja_text(r, jinja_part(of.string, at, it->at));
    }
    if (!jinja_length(r, of, &count) || at >= count)
        return (jinja_value){0};
    it->at++;
    if (of.kind == JINJA_RANGE)
        return jinja_range_item(of.range, at);
    return of.kind == JINJA_DICT ? of.dict->keys.items[at] : of.list->items[at];
}

bool jinja_is_iterable(jinja_value value)
{
    return value.kind == JINJA_UNDEFINED || value.kind == JINJA_GENERATOR ||
           (value.kind >= JINJA_STRING && value.kind <= JINJA_DICT);
}

jinja_value jinja_generator(jinja_run *r, jinja_next_fn *next, jinja_value source, void *state)
{
    jinja_iterator *it = JINJA_NEW(r, jinja_iterator);
    *it = (jinja_iterator){.next = next, .source = source, .state = state};
    return (jinja_value){.kind = JINJA_GENERATOR, .iterator = it};
}

jinja_value jinja_generator_over(jinja_run *r, jinja_list list)
{
    return jinja_generator(r, next_item, jinja_sequence(r, JINJA_LIST, list), NULL);
}

jinja_iterator *jinja_iterate(jinja_run *r, jinja_value value)
{
    if (!jinja_is_iterable(value))
        jinja_fail_kind(r, value, "something to loop over");
    return (value.kind == JINJA_GENERATOR ? value : jinja_generator(r, next_item, value, NULL))
        .iterator;
}

bool jinja_next(jinja_run *r, jinja_iterator *it, jinja_value *out)
{
    jinja_enter(r);
    *out = it->next(r, it);
    jinja_leave(r);
    return out->kind != JINJA_ABSENT;
}

bool jinja_next_inner(jinja_run *r, jinja_iterator *it, jinja_value *out)
{
    if (!it->inner)
        it->inner = jinja_iterate(r, it->source);
    return jinja_next(r, it->inner, out);
}

jinja_list jinja_items(jinja_run *r, jinja_value value)
{
    jinja_list list = {0};
    if (value.kind >= JINJA_LIST && value.kind <= JINJA_VIEW) {
        list = *value.list;
    } else {
        jinja_iterator *it = jinja_iterate(r, value);
        for (jinja_value item; jinja_next(r, it, &item);)
            jinja_push(r, &list, item);
    }
    list.spare = 0;
    return list;
}

jinja_dict jinja_pairs(jinja_run *r, jinja_value value)
{
    if (value.kind == JINJA_DICT)
        return *value.dict;
    jinja_list items = jinja_items(r, value);
    jinja_dict sides = {0};
    for (size_t i = 0; i < items.count; i++) {
        jinja_list pair = jinja_items(r, items.items[i]);
        if (pair.count != 2)
            jinja_fail(r, "expected a pair, but found %zu values", pair.count);
        jinja_push(r, &sides.keys, pair.items[0]);
        jinja_push(r, &sides.values, pair.items[1]);
    }
    return sides;
}
