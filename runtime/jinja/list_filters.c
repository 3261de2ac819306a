/* Filters that go through the items of a value. */
#include <ctype.h>

#include "jinja/access.h"
#include "jinja/builtin.h"
#include "jinja/iterate.h"
#include "jinja/number.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/sort.h"
#include "jinja/unicode.h"

static const jinja_list *split(jinja_run *r, jinja_value text, const char *separator)
{
    jinja_string mark = jinja_literal(separator);
    jinja_call call = {text, {{.kind = JINJA_STRING, .string = &mark}}, NULL, JINJA_LEFT};
    return jinja_string_split(r, &call).list;
}

/* The keys of an `attribute` argument, such as "function.name" or "parts.0". */
static jinja_list read_path(jinja_run *r, jinja_value attribute)
{
    jinja_list path = {0};
    if (attribute.kind == JINJA_STRING)
        path = *split(r, attribute, ".");
    else if (jinja_is_given(attribute))
        jinja_push(r, &path, attribute);
    for (size_t i = 0; attribute.kind == JINJA_STRING && i < path.count; i++) {
        const jinja_string *name = path.items[i].string;
        jinja_value index = name->size && isdigit((unsigned char)name->data[0])
                                ? jinja_read_int(r, name, 10)
                                : (jinja_value){0};
        path.items[i] = index.kind ? index : path.items[i];
    }
    return path;
}

/* How a key is taken from an item. */
typedef struct picker {
    jinja_list path;
    jinja_value fallback;
    bool ignores_case;
} picker;

static picker picker_of(jinja_run *r, jinja_value attribute, jinja_value is_case_sensitive)
{
    return (picker){read_path(r, attribute), {0}, !jinja_truth(is_case_sensitive)};
}

static jinja_value pick(jinja_run *r, const picker *how, jinja_value item)
{
    jinja_spend(r, 1 + how->path.count);
    for (size_t i = 0; i < how->path.count; i++) {
        item = jinja_subscript(r, item, how->path.items[i]);
        if (item.kind == JINJA_UNDEFINED && jinja_is_given(how->fallback))
            item = how->fallback;
    }
    if (how->ignores_case && item.kind == JINJA_STRING)
        return jinja_text(r, jinja_change_case(r, item.string, JINJA_LOWER));
    return item;
}

static jinja_list pick_all(jinja_run *r, picker how, jinja_list items)
{
    jinja_list keys = {0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(r, &keys, pick(r, &how, items.items[i]));
    return keys;
}

/* What map, select and their kin do to each item. */
typedef struct stage {
    picker how;
    jinja_value name; /* of a filter or a test; absent for none */
    jinja_args args;
    bool rejects;
} stage;

/* From the arguments after the first `skipped`. */
static stage *stage_of(jinja_run *r, const jinja_args *args, size_t skipped)
{
    stage *s = JINJA_NEW(r, stage);
    if (args->positional.count > skipped)
        s->name = args->positional.items[skipped];
    for (size_t i = skipped + 1; i < args->positional.count; i++)
        jinja_push(r, &s->args.positional, args->positional.items[i]);
    s->args.named = args->named;
    return s;
}

static jinja_value next_mapped(jinja_run *r, jinja_iterator *it)
{
    const stage *s = it->state;
    jinja_value item;
    if (!jinja_truth(it->source) || !jinja_next_inner(r, it, &item))
        return (jinja_value){0};
    if (!s->name.kind)
        return pick(r, &s->how, item);
    return jinja_builtin_call(r, jinja_need_filter(r, jinja_need_string(r, s->name)), item,
                              &s->args);
}

static jinja_value map(jinja_run *r, const jinja_call *call)
{
    stage *s = stage_of(r, call->all, 0);
    jinja_value attribute = jinja_named_arg(r, call->all, "attribute");
    s->how = (picker){read_path(r, attribute), jinja_named_arg(r, call->all, "default"), false};
    if (!s->name.kind && jinja_truth(call->self) &&
        (!attribute.kind || s->args.named.keys.count > (s->how.fallback.kind ? 2 : 1)))
        jinja_fail(r, "map takes the name of a filter, or an attribute and perhaps a default");
    return jinja_generator(r, next_mapped, call->self, s);
}

static jinja_value next_selected(jinja_run *r, jinja_iterator *it)
{
    const stage *s = it->state;
    for (jinja_value item; jinja_truth(it->source) && jinja_next_inner(r, it, &item);) {
        jinja_value key = pick(r, &s->how, item);
        if (s->name.kind)
            key = jinja_builtin_call(r, jinja_need_test(r, jinja_need_string(r, s->name)), key,
                                     &s->args);
        if (jinja_truth(key) != s->rejects)
            return item;
    }
    return (jinja_value){0};
}

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2
};

static jinja_value select_items(jinja_run *r, const jinja_call *call)
{
    bool has_attribute = call->variant & BY_ATTRIBUTE;
    stage *s = stage_of(r, call->all, has_attribute);
    s->rejects = call->variant & REJECTS;
    if (has_attribute && call->all->positional.count)
        s->how.path = read_path(r, call->all->positional.items[0]);
    else if (has_attribute && jinja_truth(call->self))
        jinja_fail(r, "selectattr and rejectattr need the name of an attribute");
    return jinja_generator(r, next_selected, call->self, s);
}

static jinja_value next_pair(jinja_run *r, jinja_iterator *it)
{
    if (it->source.kind == JINJA_UNDEFINED)
        return (jinja_value){0};
    if (it->source.kind != JINJA_DICT)
        jinja_fail_kind(r, it->source, "a dict for the filter \"items\"");
    const jinja_dict *dict = it->source.dict;
    if (it->at == dict->keys.count)
        return (jinja_value){0};
    it->at++;
    return jinja_pair(r, dict->keys.items[it->at - 1], dict->values.items[it->at - 1]);
}

static jinja_value pairs(jinja_run *r, const jinja_call *call)
{
    return jinja_generator(r, next_pair, call->self, NULL);
}

static jinja_value list(jinja_run *r, const jinja_call *call)
{
    return jinja_sequence(r, JINJA_LIST, jinja_items(r, call->self));
}

static jinja_value first(jinja_run *r, const jinja_call *call)
{
    jinja_value item;
    return jinja_next(r, jinja_iterate(r, call->self), &item)
               ? item
               : jinja_undefined(call->self.kind, NULL);
}

static jinja_value last(jinja_run *r, const jinja_call *call)
{
    if (call->self.kind == JINJA_GENERATOR)
        jinja_fail(r, "a generator has no last item; put |list before |last");
    bool is_indexed = call->self.kind == JINJA_STRING;
    return jinja_subscript(r, is_indexed ? call->self : list(r, call), jinja_int(-1));
}

static jinja_value reverse(jinja_run *r, const jinja_call *call)
{
    jinja_value all = call->self.kind == JINJA_STRING ? call->self : list(r, call);
    all = jinja_slice(r, all, JINJA_NONE_VALUE, JINJA_NONE_VALUE, jinja_int(-1));
    return call->self.kind == JINJA_STRING || call->self.kind == JINJA_GENERATOR
               ? all
               : jinja_generator_over(r, *all.list);
}

static jinja_value join(jinja_run *r, const jinja_call *call)
{
    picker how = {.path = read_path(r, call->arg[1])};
    jinja_list items = jinja_items(r, call->self);
    jinja_string out = {0};
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            jinja_add_str(r, &out, call->arg[0]);
        jinja_add_str(r, &out, pick(r, &how, items.items[i]));
    }
    return jinja_text(r, out);
}

static jinja_value sum(jinja_run *r, const jinja_call *call)
{
    picker how = {.path = read_path(r, call->arg[0])};
    jinja_value total = call->arg[1].kind ? call->arg[1] : jinja_int(0);
    if (total.kind == JINJA_STRING)
        jinja_fail(r, "sum does not add strings; use join");
    jinja_list items = jinja_items(r, call->self);
    for (size_t i = 0; i < items.count; i++)
        total = jinja_operate(r, JINJA_ADD, total, pick(r, &how, items.items[i]));
    return total;
}

/* The variant is the operator by which an item beats those before it. */
static jinja_value extreme(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->self);
    jinja_list keys = pick_all(r, picker_of(r, call->arg[1], call->arg[0]), items);
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++) {
        if (jinja_compare(r, (jinja_operator)call->variant, keys.items[i], keys.items[best]))
            best = i;
    }
    return items.count ? items.items[best] : jinja_undefined(call->self.kind, NULL);
}

static jinja_value unique(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->self);
    jinja_list keys = pick_all(r, picker_of(r, call->arg[1], call->arg[0]), items);
    jinja_dict seen = {0};
    for (size_t i = 0; i < keys.count; i++) {
        if (!jinja_dict_get(r, &seen, keys.items[i]).kind)
            jinja_dict_set(r, &seen, keys.items[i], items.items[i]);
    }
    return jinja_generator_over(r, seen.values);
}

/* An item's key is a list, since the attribute may name several with commas. */
static jinja_value sort(jinja_run *r, const jinja_call *call)
{
    jinja_value attribute = call->arg[2];
    jinja_list items = jinja_items(r, call->self), keys = {0};
    jinja_list names =
        attribute.kind == JINJA_STRING ? *split(r, attribute, ",") : (jinja_list){&attribute, 1, 0};
    for (size_t i = 0; i < items.count; i++)
        jinja_push(r, &keys, jinja_sequence(r, JINJA_LIST, (jinja_list){0}));
    for (size_t k = 0; k < names.count; k++) {
        picker how = picker_of(r, names.items[k], call->arg[1]);
        for (size_t i = 0; i < items.count; i++)
            jinja_push(r, keys.items[i].list, pick(r, &how, items.items[i]));
    }
    return jinja_sequence(r, JINJA_LIST, jinja_sort(r, items, keys, jinja_truth(call->arg[0])));
}

static jinja_value sort_dict(jinja_run *r, const jinja_call *call)
{
    if (call->self.kind != JINJA_DICT)
        jinja_fail_kind(r, call->self, "a dict");
    const jinja_string *by = call->arg[1].kind ? jinja_need_string(r, call->arg[1]) : NULL;
    bool by_value = by && jinja_string_is(by, "value");
    if (by && !by_value && !jinja_string_is(by, "key"))
        jinja_fail(r, "dictsort sorts by \"key\" or by \"value\"");
    jinja_list items = *jinja_dict_view(r, call->self.dict, JINJA_ITEMS).list;
    jinja_list keys = pick_all(r, picker_of(r, jinja_int(by_value), call->arg[0]), items);
    return jinja_sequence(r, JINJA_LIST, jinja_sort(r, items, keys, jinja_truth(call->arg[2])));
}

static jinja_value group(jinja_run *r, const jinja_call *call)
{
    picker how = picker_of(r, call->arg[0], call->arg[2]);
    how.fallback = call->arg[1];
    jinja_list items = jinja_items(r, call->self), groups = {0};
    items = jinja_sort(r, items, pick_all(r, how, items), false);
    jinja_list keys = pick_all(r, how, items);
    how.ignores_case = false;
    for (size_t begin = 0, end = 0; begin < items.count; begin = end) {
        for (end++; end < items.count && jinja_equal(r, keys.items[begin], keys.items[end]);)
            end++;
        jinja_value pair = jinja_pair(
            r, pick(r, &how, items.items[begin]),
            jinja_sequence(r, JINJA_LIST, (jinja_list){items.items + begin, end - begin, 0}));
        pair.flavour = JINJA_GROUP;
        jinja_push(r, &groups, pair);
    }
    return jinja_sequence(r, JINJA_LIST, groups);
}

/* Into rows of a given size, or with the variant set into a given number of columns. */
static jinja_value divide(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->self), parts = {0};
    int64_t asked = jinja_need_int(r, call->arg[0]);
    if (asked < 1)
        jinja_fail(r, "batch and slice need a count of at least 1");
    size_t n = (size_t)asked, at = 0, full = call->variant ? items.count / n + 1 : n;
    for (size_t i = 0; call->variant ? i < n : at < items.count; i++) {
        size_t size = call->variant ? full - (i >= items.count % n) : TD_MIN(n, items.count - at);
        jinja_list part = {size ? items.items + at : NULL, size, 0};
        while (part.count < full && jinja_is_given(call->arg[1]))
            jinja_push(r, &part, call->arg[1]);
        jinja_push(r, &parts, jinja_sequence(r, JINJA_LIST, part));
        at += size;
    }
    return jinja_generator_over(r, parts);
}

const jinja_builtin jinja_list_filters[] = {
    {"map", map, "*", 0},
    {"select", select_items, "*", 0},
    {"reject", select_items, "*", REJECTS},
    {"selectattr", select_items, "*", BY_ATTRIBUTE},
    {"rejectattr", select_items, "*", BY_ATTRIBUTE | REJECTS},
    {"items", pairs, "", 0},
    {"list", list, "", 0},
    {"first", first, "", 0},
    {"last", last, "", 0},
    {"reverse", reverse, "", 0},
    {"join", join, "d? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"min", extreme, "case_sensitive? attribute?", JINJA_LT},
    {"max", extreme, "case_sensitive? attribute?", JINJA_GT},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"dictsort", sort_dict, "case_sensitive? by? reverse?", 0},
    {"groupby", group, "attribute default? case_sensitive?", 0},
    {"batch", divide, "linecount fill_with?", false},
    {"slice", divide, "slices fill_with?", true},
    {0},
};
