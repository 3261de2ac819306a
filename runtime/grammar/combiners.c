/* The keywords that come down to groups and negations of other claims. */
#include "grammar/reading.h"
#include "grammar/references.h"

static size_t said_count(const td_reading *r)
{
    return r->parts.size / sizeof(td_claim_id);
}

/* Replaces what was said from `first` on by one group. */
static void gather(td_reading *r, size_t first, td_claim_kind kind)
{
    size_t count = said_count(r) - first;
    const td_claim_id *parts = count ? (const td_claim_id *)r->parts.data + first : NULL;
    td_claim_id group = td_claims_group(r->claims, kind, parts, count);
    r->parts.size = first * sizeof(td_claim_id);
    td_reading_say(r, group);
}

static td_claim_id pair(td_reading *r, td_claim_kind kind, td_claim_id a, td_claim_id b)
{
    return td_claims_group(r->claims, kind, (td_claim_id[]){a, b}, 2);
}

static td_claim_id is_not(td_reading *r, unsigned types)
{
    return td_negation(
        td_reading_claim(r, (td_claim){.kind = TD_CLAIM_TYPES, .types = (uint8_t)types}));
}

static td_claim_id listed(td_reading *r, size_t i)
{
    return td_reading_schema(r, json_array_get(r->value, i), NULL, i + 1);
}

static td_claim_id sibling(td_reading *r, const char *keyword)
{
    json_t *schema = json_object_get(r->schema, keyword);
    if (!schema)
        return TD_ALWAYS;
    return td_claims_of_schema(r->claims, schema,
                               (td_claim_path){.parent = r->id, .keyword = keyword});
}

void td_read_ref(td_reading *r)
{
    json_t *base = td_claim_at(r->claims, r->id)->base;
    json_t *target = td_schema_resolve(r->claims, json_string_value(r->value), &base);
    td_claim_id id = td_claims_of_schema(r->claims, target, td_path_of(r->id));
    if (!r->net->status && td_claim_at(r->claims, id)->kind == TD_CLAIM_UNREAD)
        td_claim_at(r->claims, id)->base = base;
    td_reading_say(r, id);
}

void td_read_all_of(td_reading *r)
{
    for (size_t i = 0; i < json_array_size(r->value); i++)
        td_reading_say(r, listed(r, i));
}

void td_read_any_of(td_reading *r)
{
    size_t first = said_count(r);
    td_read_all_of(r);
    gather(r, first, TD_CLAIM_ANY);
}

/* Any one, and none of the others. */
void td_read_one_of(td_reading *r)
{
    size_t first = said_count(r), count = json_array_size(r->value);
    for (size_t i = 0; i < count && td_net_spend(r->net, count); i++) {
        size_t own = said_count(r);
        td_reading_say(r, listed(r, i));
        for (size_t j = 0; j < count; j++) {
            if (j != i)
                td_reading_say(r, td_negation(listed(r, j)));
        }
        gather(r, own, TD_CLAIM_ALL);
    }
    gather(r, first, TD_CLAIM_ANY);
}

void td_read_not(td_reading *r)
{
    td_reading_say(r, td_negation(sibling(r, "not")));
}

void td_read_if(td_reading *r)
{
    td_claim_id test = sibling(r, "if"), then = sibling(r, "then"), other = sibling(r, "else");
    if (then == TD_ALWAYS && other == TD_ALWAYS)
        return;
    td_claim_id met = pair(r, TD_CLAIM_ALL, test, then), unmet = td_negation(test);
    if (other != TD_ALWAYS)
        unmet = pair(r, TD_CLAIM_ALL, unmet, other);
    td_reading_say(r, pair(r, TD_CLAIM_ANY, met, unmet));
}

/* For each name: it is no object, or lacks that member, or has it and what depends on it. */
void td_read_dependencies(td_reading *r)
{
    const char *name;
    json_t *needs;
    json_object_foreach (r->value, name, needs) {
        size_t first = said_count(r);
        td_claim_id has = td_reading_claim(r, (td_claim){.kind = TD_CLAIM_REQUIRED, .name = name});
        td_reading_say(r, has);
        if (json_is_array(needs))
            td_reading_require(r, needs);
        else
            td_reading_say(r, td_reading_schema(r, needs, name, 0));
        gather(r, first, TD_CLAIM_ALL);
        td_reading_say(r, td_negation(has));
        td_reading_say(r, is_not(r, TD_TYPE_OBJECT));
        gather(r, first, TD_CLAIM_ANY);
    }
}

/* It is no array, or not all of its items fail the schema. */
void td_read_contains(td_reading *r)
{
    const json_t *least = json_object_get(r->schema, "minContains");
    if (json_object_get(r->schema, "maxContains") || json_number_value(least) > 1) {
        td_net_refuse(r->net,
                      " cannot be enforced with a count; remove minContains and maxContains");
    } else if (!least || json_number_value(least) > 0) {
        td_claim_id none = td_reading_claim(
            r, (td_claim){.kind = TD_CLAIM_ITEMS, .inner = td_negation(sibling(r, "contains"))});
        td_reading_say(r, pair(r, TD_CLAIM_ANY, td_negation(none), is_not(r, TD_TYPE_ARRAY)));
    }
}

/* A schema that only this array or object satisfies. NULL if memory runs out. */
static json_t *schema_for(json_t *constant)
{
    json_t *inner, *parts = json_is_array(constant) ? json_array() : json_object();
    json_t *names = json_array();
    const char *name;
    size_t i;
    int failed = !names;
    json_array_foreach (constant, i, inner)
        failed |= json_array_append_new(parts, json_pack("{sO}", "const", inner));
    json_object_foreach (constant, name, inner) {
        failed |= json_object_set_new(parts, name, json_pack("{sO}", "const", inner));
        failed |= json_array_append_new(names, json_string(name));
    }
    json_t *schema = NULL;
    if (!failed && json_is_array(constant))
        schema = json_pack("{ss sO sb sI}", "type", "array", "prefixItems", parts, "items", 0,
                           "minItems", (json_int_t)json_array_size(parts));
    else if (!failed)
        schema = json_pack("{ss sO sO sb}", "type", "object", "properties", parts, "required",
                           names, "additionalProperties", 0);
    json_decref(parts);
    json_decref(names);
    return schema;
}

static void read_values(td_reading *r, json_t *values)
{
    size_t first = said_count(r), i;
    json_t *value, *plain = td_claims_keep(r->claims, json_array());
    json_array_foreach (values, i, value) {
        if (!td_net_spend(r->net, 1 + 16 * (json_array_size(value) + json_object_size(value))))
            return;
        if (json_is_array(value) || json_is_object(value))
            td_reading_say(
                r, td_reading_schema(r, td_claims_keep(r->claims, schema_for(value)), NULL, 0));
        else if (json_array_append(plain, value) != 0)
            td_net_no_memory(r->net);
    }
    td_reading_say(r, td_reading_claim(r, (td_claim){.kind = TD_CLAIM_VALUES, .json = plain}));
    if (said_count(r) > first + 1)
        gather(r, first, TD_CLAIM_ANY);
}

void td_read_enum(td_reading *r)
{
    read_values(r, r->value);
}

void td_read_const(td_reading *r)
{
    read_values(r, td_claims_keep(r->claims, json_pack("[O]", r->value)));
}
