#include "grammar/schema.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "formats/json.h"
#include "grammar/chars.h"
#include "grammar/formats.h"
#include "grammar/keywords.h"
#include "grammar/number.h"
#include "grammar/regex.h"

#define MAX_DEPTH 200U

typedef struct known_rule {
    const json_t *schema;
    td_node_id rule;
} known_rule;

typedef struct reader {
    td_net *net;
    json_t *root;
    td_bytes rules; /* known_rule: what has been referred to */
    td_node_id any_char;
    size_t *work_left;
    unsigned depth;
    char path[400];
} reader;

static td_node_id value(reader *r, json_t *schema, td_node_id next);

/* Extends the path, and gives the length to cut it back to. */
static size_t enter(reader *r, const char *keyword, const char *name, size_t index)
{
    size_t length = strlen(r->path), room = sizeof(r->path) - length;
    if (name)
        snprintf(r->path + length, room, ".%s.%s", keyword, name);
    else if (index != SIZE_MAX)
        snprintf(r->path + length, room, ".%s[%zu]", keyword, index);
    else
        snprintf(r->path + length, room, ".%s", keyword);
    return length;
}

static td_node_id leave(reader *r, size_t length, td_node_id result)
{
    r->path[length] = '\0';
    return result;
}

static bool spend(reader *r, size_t work)
{
    if (work > *r->work_left || r->depth > MAX_DEPTH)
        td_net_refuse(r->net, " is too large or too deep to enforce");
    *r->work_left -= TD_MIN(work, *r->work_left);
    return !r->net->status;
}

static td_node_id shared_rule(reader *r, json_t *schema)
{
    const known_rule *rules = (const known_rule *)r->rules.data;
    size_t count = r->rules.size / sizeof(*rules);
    for (size_t i = 0; i < count; i++) {
        if (rules[i].schema == schema)
            return rules[i].rule;
    }
    known_rule added = {schema, td_net_hole(r->net)};
    if (!td_bytes_append(&r->rules, &added, sizeof(added)))
        return td_net_no_memory(r->net);
    return td_net_fill(r->net, added.rule, value(r, schema, TD_RETURN), TD_DEAD);
}

/* The value that a keyword's schema describes, or any if there is none. */
static td_node_id part(reader *r, const json_t *schema, const char *keyword, td_node_id next)
{
    json_t *inner = json_object_get(schema, keyword);
    size_t outer = enter(r, keyword, NULL, SIZE_MAX);
    return leave(r, outer,
                 inner && !json_is_true(inner)
                     ? value(r, inner, next)
                     : td_net_call(r->net, shared_rule(r, json_true()), next));
}

static td_node_id space(reader *r, td_node_id next)
{
    return td_net_either(r->net, td_net_text(r->net, " ", next), next);
}

/* Punctuation, and perhaps a space. */
static td_node_id mark(reader *r, const char *text, td_node_id next)
{
    return td_net_text(r->net, text, space(r, next));
}

/* With the fewest digits that keep its numbers. */
static td_node_id literal(reader *r, const json_t *constant, td_node_id next)
{
    char *text = NULL;
    bool is_exact = false;
    for (size_t digits = 15; digits <= 17 && !is_exact; digits++) {
        td_free(text);
        text = json_dumps(constant, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_t *again = NULL;
        if (text)
            td_json_from_text(text, strlen(text), JSON_ALLOW_NUL, &again, NULL);
        is_exact = json_equal(again, constant);
        json_decref(again);
    }
    next = is_exact ? td_net_text(r->net, text, next) : td_net_no_memory(r->net);
    td_free(text);
    return next;
}

static uint32_t count_of(const json_t *schema, const char *keyword, uint32_t fallback)
{
    const json_t *count = json_object_get(schema, keyword);
    return count ? (uint32_t)fmin(json_number_value(count), TD_UNBOUNDED - 1) : fallback;
}

static td_node_id string(reader *r, const json_t *schema, td_node_id next)
{
    const json_t *pattern = json_object_get(schema, "pattern");
    const char *format = json_string_value(json_object_get(schema, "format"));
    uint32_t min = count_of(schema, "minLength", 0),
             max = count_of(schema, "maxLength", TD_UNBOUNDED);
    if (!r->any_char)
        r->any_char = td_net_json_char(r->net, TD_RETURN);
    next = td_net_text(r->net, "\"", next);
    if (!pattern && !format)
        return td_net_text(r->net, "\"", td_net_repeat(r->net, r->any_char, min, max, next));

    size_t outer = enter(r, pattern ? "pattern" : "format", NULL, SIZE_MAX);
    const char *form = format ? td_format_pattern(format) : NULL;
    if ((pattern && format) || min > (format ? 1 : 0) || max != TD_UNBOUNDED)
        td_net_refuse(r->net, " cannot be enforced beside %s; say it all in one pattern",
                      pattern && format ? "a format" : "minLength or maxLength");
    else if (pattern)
        next = td_net_quoted_regex(r->net, json_string_value(pattern), json_string_length(pattern),
                                   r->any_char, next);
    else if (form)
        next = td_net_regex(r->net, form, strlen(form), next);
    else
        td_net_refuse(r->net, " \"%.40s\" cannot be enforced; give a pattern in its place", format);
    return leave(r, outer, td_net_text(r->net, "\"", next));
}

/* `sign` is -1 for the lower one. */
static td_bound bound_of(const json_t *schema, const char *inclusive, const char *exclusive,
                         double sign)
{
    const json_t *at = json_object_get(schema, inclusive),
                 *within = json_object_get(schema, exclusive);
    td_bound bound = {at ? json_number_value(at) : sign * INFINITY, json_is_true(within)};
    if (json_is_number(within) && sign * json_number_value(within) <= sign * bound.value)
        bound = (td_bound){json_number_value(within), true};
    /* Beyond 2^53 the bound itself may have been rounded. */
    if (isfinite(bound.value) && fabs(bound.value) > 0x1p53)
        bound.value = nextafter(bound.value, -sign * INFINITY);
    return bound;
}

static td_node_id array(reader *r, const json_t *schema, td_node_id next)
{
    td_net *net = r->net;
    const json_t *prefix = json_object_get(schema, "prefixItems");
    uint32_t min = count_of(schema, "minItems", 0),
             max = count_of(schema, "maxItems", TD_UNBOUNDED);
    td_node_id close = td_net_text(net, "]", next), end = space(r, close);
    if (min > max || max == 0)
        return min ? TD_DEAD : mark(r, "[", close);

    /* The first item has no comma, so it is always written out. */
    uint32_t leading = (uint32_t)TD_MIN(TD_MAX(json_array_size(prefix), 1), max);
    td_node_id item = part(r, schema, "items", TD_RETURN);
    td_node_id at = td_net_repeat(net, mark(r, ",", item), min - TD_MIN(min, leading),
                                  max == TD_UNBOUNDED ? max : max - leading, end);
    for (uint32_t i = leading; i-- > 0 && !net->status;) {
        size_t outer = enter(r, "prefixItems", NULL, i);
        json_t *own = json_array_get(prefix, i);
        at = leave(r, outer, own ? value(r, own, at) : td_net_call(net, item, at));
        at = td_net_either(net, i ? mark(r, ",", at) : at, i < min ? TD_DEAD : i ? end : close);
    }
    return mark(r, "[", at);
}

/* The names that an object's schema lists, in order, and whether each is required. */
static json_t *members_of(reader *r, json_t *schema)
{
    json_t *members = json_object(), *item, *properties = json_object_get(schema, "properties");
    const char *name;
    size_t i;
    bool has_memory = members != NULL;
    json_object_foreach (properties, name, item)
        has_memory = has_memory && json_object_set(members, name, json_false()) == 0;
    json_array_foreach (json_object_get(schema, "required"), i, item) {
        name = json_string_value(item);
        if (!name || strlen(name) != json_string_length(item))
            td_net_refuse(r->net, ".required[%zu] must be a name", i);
        else
            has_memory = has_memory && json_object_set(members, name, json_true()) == 0;
    }
    if (!has_memory)
        td_net_no_memory(r->net);
    return members;
}

/* The rule for a member that is not listed; TD_DEAD unless the schema asks for such. */
static td_node_id other_member(reader *r, const json_t *schema, const char **names, size_t count)
{
    if (json_object_get(schema, "properties") && !json_object_get(schema, "additionalProperties"))
        return TD_DEAD;
    td_node_id rest = mark(r, ":", part(r, schema, "additionalProperties", TD_RETURN));
    if (count == 0 || rest == TD_DEAD)
        return string(r, NULL, rest);
    return td_net_text(r->net, "\"",
                       td_net_other_name(r->net, names, count, td_net_text(r->net, "\"", rest)));
}

static td_node_id member(reader *r, const json_t *schema, const char *name, td_node_id next)
{
    json_t *own = json_object_get(json_object_get(schema, "properties"), name),
           *key = json_string(name);
    size_t outer = enter(r, "properties", name, 0);
    next = leave(r, outer, own ? value(r, own, next) : next);
    next = own ? next : part(r, schema, "additionalProperties", next);
    next = key ? literal(r, key, mark(r, ":", next)) : td_net_no_memory(r->net);
    json_decref(key);
    return next;
}

static td_node_id object(reader *r, json_t *schema, td_node_id next)
{
    td_net *net = r->net;
    json_t *members = members_of(r, schema), *is_required;
    size_t count = 0;
    const char *name, **names = td_calloc(2 * json_object_size(members), sizeof(*names));
    if (!names) {
        json_decref(members);
        return td_net_no_memory(net);
    }
    json_object_foreach (members, name, is_required)
        names[count++] = name;

    /* What may follow once a member has been written, and what before any. */
    td_node_id other =
        other_member(r, schema, memcpy(names + count, names, count * sizeof(*names)), count);
    td_node_id close = td_net_text(net, "}", next);
    td_node_id later = td_net_repeat(net, mark(r, ",", other), 0, TD_UNBOUNDED, space(r, close));
    td_node_id first = td_net_either(net, td_net_call(net, other, later), close);
    while (count-- > 0 && spend(r, 1)) {
        bool may_skip = json_is_false(json_object_get(members, names[count]));
        td_node_id written = member(r, schema, names[count], later);
        later = td_net_either(net, mark(r, ",", written), may_skip ? later : TD_DEAD);
        first = td_net_either(net, written, may_skip ? first : TD_DEAD);
    }
    td_free(names);
    json_decref(members);
    return mark(r, "{", first);
}

static td_node_id typed(reader *r, json_t *schema, unsigned types, td_node_id next)
{
    td_net *net = r->net;
    td_node_id any = types & TD_TYPE_NULL ? td_net_text(net, "null", next) : TD_DEAD;
    if (types & TD_TYPE_BOOLEAN) {
        any = td_net_either(net, any, td_net_text(net, "true", next));
        any = td_net_either(net, any, td_net_text(net, "false", next));
    }
    if (types & TD_TYPE_NUMBER)
        any = td_net_either(net, any,
                            td_net_number(net, bound_of(schema, "minimum", "exclusiveMinimum", -1),
                                          bound_of(schema, "maximum", "exclusiveMaximum", 1),
                                          !(types & TD_TYPE_FRACTION), next));
    any = td_net_either(net, any, types & TD_TYPE_STRING ? string(r, schema, next) : TD_DEAD);
    any = td_net_either(net, any, types & TD_TYPE_ARRAY ? array(r, schema, next) : TD_DEAD);
    return td_net_either(net, any, types & TD_TYPE_OBJECT ? object(r, schema, next) : TD_DEAD);
}

/* `narrowed` has the types that other keywords are about. */
static td_node_id listed(reader *r, const json_t *schema, unsigned narrowed, td_node_id next)
{
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    unsigned types = td_schema_types(r->net, schema);
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1) && spend(r, 1); i++) {
        const json_t *item = list ? json_array_get(list, i) : only;
        if (td_type_of(item) & types & narrowed)
            return td_net_refuse(
                r->net,
                ".%s cannot be enforced beside other limits; list only the values that are wanted",
                list ? "enum" : "const");
        if ((td_type_of(item) & types) && (!only || json_equal(only, item)))
            any = td_net_either(r->net, any, literal(r, item, next));
    }
    return any;
}

static size_t merging_work(const json_t *schema)
{
    return json_object_size(json_object_get(schema, "properties")) +
           json_array_size(json_object_get(schema, "required")) +
           json_array_size(json_object_get(schema, "allOf"));
}

/* A value of `inner` that also satisfies what `schema` has beside `keyword`. */
static td_node_id beside(reader *r, json_t *schema, const char *keyword, json_t *inner,
                         td_node_id next)
{
    if (td_schema_weight(schema) == 1)
        return value(r, inner, next);
    json_t *merged = spend(r, merging_work(schema) + merging_work(inner))
                         ? td_schema_merge(r->net, schema, keyword, inner)
                         : NULL;
    next = value(r, merged, next);
    json_decref(merged);
    return next;
}

static td_node_id referred(reader *r, json_t *schema, td_node_id next)
{
    json_t *target = td_schema_resolve(r->net, r->root, json_object_get(schema, "$ref"));
    if (!target || !spend(r, r->rules.size / 1024))
        return TD_DEAD;
    bool repeats_type =
        json_equal(json_object_get(schema, "type"), json_object_get(target, "type"));
    if (td_schema_weight(schema) > 1U + repeats_type)
        return beside(r, schema, "$ref", target, next);
    return td_net_call(r->net, shared_rule(r, target), next);
}

static td_node_id all_of(reader *r, json_t *schema, td_node_id next)
{
    const json_t *list = json_object_get(schema, "allOf");
    if (json_array_size(list) == 1)
        return beside(r, schema, "allOf", json_array_get(list, 0), next);
    json_t *merged = td_schema_merge(r->net, schema, "allOf", json_true());
    for (size_t i = 0; merged && i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i), *ref = json_object_get(item, "$ref"),
               *before = merged;
        item = ref && td_schema_weight(item) == 1 ? td_schema_resolve(r->net, r->root, ref) : item;
        merged = spend(r, 1 + merging_work(before) + merging_work(item))
                     ? td_schema_merge(r->net, before, "", item)
                     : NULL;
        json_decref(before);
    }
    next = value(r, merged, next);
    json_decref(merged);
    return next;
}

static td_node_id any_of(reader *r, json_t *schema, const char *keyword, td_node_id next)
{
    const json_t *list = json_object_get(schema, keyword);
    if (strcmp(keyword, "oneOf") == 0 && !td_schemas_exclude(r->net, r->root, list, r->work_left))
        return td_net_refuse(r->net, ".oneOf cannot be enforced unless a type or a constant tells "
                                     "its schemas apart; use anyOf");
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < json_array_size(list) && !r->net->status; i++) {
        size_t outer = enter(r, keyword, NULL, i);
        any = td_net_either(
            r->net, any,
            leave(r, outer, beside(r, schema, keyword, json_array_get(list, i), next)));
    }
    return any;
}

/* Of a schema that is made of others. */
static td_node_id combined(reader *r, json_t *schema, td_node_id next)
{
    td_node_id any =
        json_object_get(schema, "$ref") ? referred(r, schema, next)
        : json_object_get(schema, "allOf")
            ? all_of(r, schema, next)
            : any_of(r, schema, json_object_get(schema, "anyOf") ? "anyOf" : "oneOf", next);
    bool is_nullable = json_is_true(json_object_get(schema, "nullable"));
    return td_net_either(r->net, any, is_nullable ? td_net_text(r->net, "null", next) : TD_DEAD);
}

static td_node_id checked_value(reader *r, json_t *schema, unsigned narrowed, td_node_id next)
{
    if (json_object_get(schema, "$ref") || json_object_get(schema, "allOf") ||
        json_object_get(schema, "anyOf") || json_object_get(schema, "oneOf"))
        return combined(r, schema, next);
    if (json_object_get(schema, "const") || json_object_get(schema, "enum"))
        return listed(r, schema, narrowed, next);
    /* Whoever lists properties and forgets the type wants an object. */
    bool is_implied = narrowed && !json_object_get(schema, "type");
    return typed(r, schema, is_implied ? narrowed : td_schema_types(r->net, schema), next);
}

static td_node_id value(reader *r, json_t *schema, td_node_id next)
{
    unsigned narrowed = spend(r, 1) ? td_schema_check(r->net, schema) : 0;
    if (r->net->status || json_is_false(schema))
        return TD_DEAD;
    r->depth++;
    next = checked_value(r, schema, narrowed, next);
    r->depth--;
    return next;
}

td_node_id td_net_schema(td_net *net, json_t *schema, const char *name, size_t *work_left,
                         td_node_id next)
{
    reader r = {.net = net, .root = schema};
    r.work_left = work_left;
    const char *where = net->where;
    snprintf(r.path, sizeof(r.path), "%s", name);
    net->where = r.path;
    size_t first = td_net_count(net);
    td_node_id rule = shared_rule(&r, schema);
    if (!td_net_prune(net, first, rule))
        td_net_refuse(net, " allows no value that can be written");
    net->where = where;
    td_bytes_free(&r.rules);
    return td_net_call(net, rule, next);
}
