#include "grammar/keywords.h"

#include <string.h>

#include "grammar/formats.h"
#include "grammar/reading.h"
#include "grammar/references.h"

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {
    {"null", TD_TYPE_NULL},     {"boolean", TD_TYPE_BOOLEAN}, {"integer", TD_TYPE_INTEGER},
    {"number", TD_TYPE_NUMBER}, {"string", TD_TYPE_STRING},   {"array", TD_TYPE_ARRAY},
    {"object", TD_TYPE_OBJECT},
};

/* NULL unless it is a string without a NUL. */
static const char *text_of(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

unsigned td_types_named(const json_t *type)
{
    unsigned types = 0;
    for (size_t i = 0; i < (json_is_array(type) ? json_array_size(type) : 1); i++) {
        const char *name = text_of(json_is_array(type) ? json_array_get(type, i) : type);
        size_t known = 0;
        while (name && known < TD_COUNT(type_names) && strcmp(name, type_names[known].name) != 0)
            known++;
        if (!name || known == TD_COUNT(type_names) || i == TD_COUNT(type_names))
            return 0;
        types |= type_names[known].types;
    }
    return types;
}

static void say(td_reading *r, td_claim claim)
{
    td_reading_say(r, td_reading_claim(r, claim));
}

static bool has(const td_reading *r, const char *keyword)
{
    return json_object_get(r->schema, keyword) != NULL;
}

static bool is_made_of_others(const td_reading *r)
{
    return has(r, "$ref") || has(r, "allOf") || has(r, "anyOf") || has(r, "oneOf");
}

static td_claim_id own_schema(td_reading *r)
{
    return td_reading_schema(r, r->value, NULL, 0);
}

static void read_type(td_reading *r)
{
    unsigned types = td_types_named(r->value);
    if (!types)
        td_net_refuse(r->net, " must name null, boolean, integer, number, string, array or object, "
                              "each at most once");
    if (json_is_true(json_object_get(r->schema, "nullable")))
        types |= TD_TYPE_NULL;
    say(r, (td_claim){.kind = TD_CLAIM_TYPES, .types = (uint8_t)types});
}

/* Draft 4 makes a bound exclusive by a boolean beside it. */
static void read_limit(td_reading *r)
{
    bool is_least = strstr(r->keyword, "min") || strstr(r->keyword, "Min");
    const json_t *flag =
        json_object_get(r->schema, is_least ? "exclusiveMinimum" : "exclusiveMaximum");
    if (json_is_boolean(r->value))
        return;
    say(r, (td_claim){.kind = is_least ? TD_CLAIM_LEAST : TD_CLAIM_MOST,
                      .number = json_number_value(r->value),
                      .is_exclusive =
                          r->value == flag || (r->types == TD_TYPE_NUMBER && json_is_true(flag))});
}

static void read_multiple(td_reading *r)
{
    if (json_number_value(r->value) <= 0)
        td_net_refuse(r->net, " must be above 0");
    say(r, (td_claim){.kind = TD_CLAIM_MULTIPLE, .number = json_number_value(r->value)});
}

static td_claim with_pattern(td_claim_kind kind, const char *pattern, size_t length)
{
    return (td_claim){.kind = kind, .pattern = pattern, .pattern_length = (uint32_t)length};
}

static void read_pattern(td_reading *r)
{
    say(r,
        with_pattern(TD_CLAIM_PATTERN, json_string_value(r->value), json_string_length(r->value)));
}

static void read_format(td_reading *r)
{
    const td_string_format *format = td_string_format_find(json_string_value(r->value));
    if (!format)
        return;
    td_claim claim = with_pattern(TD_CLAIM_FORMAT, format->usual, strlen(format->usual));
    claim.inner =
        td_reading_claim(r, with_pattern(TD_CLAIM_PATTERN, format->any, strlen(format->any)));
    say(r, claim);
}

static void say_items(td_reading *r, const json_t *prefix)
{
    say(r, (td_claim){.kind = TD_CLAIM_ITEMS,
                      .index = (uint32_t)json_array_size(prefix),
                      .inner = own_schema(r)});
}

static void read_prefix(td_reading *r)
{
    for (uint32_t i = 0; i < json_array_size(r->value); i++)
        say(r, (td_claim){.kind = TD_CLAIM_ITEM,
                          .index = i,
                          .inner = td_reading_schema(r, json_array_get(r->value, i), NULL, i + 1)});
}

/* Before 2020-12, a list of items was the prefix, and additionalItems the rest. */
static void read_items(td_reading *r)
{
    if (json_is_array(r->value))
        read_prefix(r);
    else
        say_items(r, json_object_get(r->schema, "prefixItems"));
}

static void read_additional_items(td_reading *r)
{
    if (json_is_array(json_object_get(r->schema, "items")))
        say_items(r, json_object_get(r->schema, "items"));
}

static void read_unique(td_reading *r)
{
    if (json_is_true(r->value))
        say(r, (td_claim){.kind = TD_CLAIM_UNIQUE});
}

void td_reading_require(td_reading *r, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_of(json_array_get(names, i));
        if (!name)
            td_net_refuse(r->net, "[%zu] must be a name", i);
        say(r, (td_claim){.kind = TD_CLAIM_REQUIRED, .name = name});
    }
}

static void read_required(td_reading *r)
{
    td_reading_require(r, r->value);
}

/* Tools describe an argument that may be any object with an empty list. At the root it means that
 * there are no arguments. */
static void read_properties(td_reading *r)
{
    if (r->claims->is_loose && json_object_size(r->value) == 0 && r->schema != r->claims->root)
        return;
    say(r, (td_claim){.kind = TD_CLAIM_PROPERTIES, .json = r->value});
}

/* Their tables are made at once, since what is left for additionalProperties depends on them. */
static void say_matching(td_reading *r, json_t *patterns)
{
    const char *pattern;
    json_t *schema;
    json_object_foreach (patterns, pattern, schema) {
        td_claim claim = with_pattern(TD_CLAIM_MATCHING, pattern, strlen(pattern));
        claim.inner = td_reading_schema(r, schema, pattern, 0);
        td_claim_id id = td_reading_claim(r, claim);
        if (!r->net->status)
            td_claims_table(r->claims, id);
        if (!r->claims->is_loose)
            td_claims_settle(r->claims, td_path_of(id), 0);
        td_reading_say(r, id);
    }
}

static void read_matching(td_reading *r)
{
    size_t first = td_net_count(r->net), said = r->parts.size;
    say_matching(r, r->value);
    if (r->claims->is_loose && td_net_recover(r->net, first)) {
        r->parts.size = said;
        td_reading_say(r, TD_PASSED_OVER);
        say(r, (td_claim){.kind = TD_CLAIM_OTHERS}); /* so that such members can be written */
    }
}

static void read_others(td_reading *r)
{
    td_reading patterns = *r;
    patterns.keyword = "patternProperties";
    patterns.parts = (td_bytes){0};
    say_matching(&patterns, json_object_get(r->schema, patterns.keyword));
    td_claim_id group =
        td_claims_group(r->claims, TD_CLAIM_ANY, (const td_claim_id *)patterns.parts.data,
                        patterns.parts.size / sizeof(td_claim_id));
    td_bytes_free(&patterns.parts);
    td_claim_id inner = own_schema(r);
    say(r, (td_claim){.kind = TD_CLAIM_OTHERS,
                      .json = json_object_get(r->schema, "properties"),
                      .first_part = td_claim_at(r->claims, group)->first_part,
                      .part_count = td_claim_at(r->claims, group)->part_count,
                      .inner = inner});
}

static void read_names(td_reading *r)
{
    say(r, (td_claim){.kind = TD_CLAIM_NAMES, .inner = own_schema(r)});
}

static void refuse(td_reading *r)
{
    td_net_refuse(r->net, " cannot be enforced; remove the keyword");
}

/* Where no other schema applies, these are the keywords for what is left over. */
static void read_unevaluated(td_reading *r)
{
    bool is_array = r->types == TD_TYPE_ARRAY;
    if (json_is_true(r->value) || has(r, is_array ? "items" : "additionalProperties"))
        return;
    if (is_made_of_others(r) || has(r, "if") || has(r, is_array ? "contains" : "dependentSchemas"))
        td_net_refuse(r->net, " cannot be enforced beside schemas that are combined");
    else if (is_array)
        say_items(r, json_object_get(r->schema, "prefixItems"));
    else
        read_others(r);
}

#define SCHEMA (TD_TYPE_OBJECT | TD_TYPE_BOOLEAN)
#define COUNT TD_TYPE_INTEGER /* which must not be negative */

typedef struct keyword {
    const char *name;
    unsigned takes, is_about; /* types */
    void (*read)(td_reading *r);
} keyword;

static const keyword keywords[] = {
    {"type", TD_TYPE_STRING | TD_TYPE_ARRAY, 0, read_type},
    {"enum", TD_TYPE_ARRAY, 0, td_read_enum},
    {"const", TD_TYPE_ANY, 0, td_read_const},
    {"$ref", TD_TYPE_STRING, 0, td_read_ref},
    {"allOf", TD_TYPE_ARRAY, 0, td_read_all_of},
    {"anyOf", TD_TYPE_ARRAY, 0, td_read_any_of},
    {"oneOf", TD_TYPE_ARRAY, 0, td_read_one_of},
    {"not", SCHEMA, 0, td_read_not},
    {"if", SCHEMA, 0, td_read_if},
    {"minimum", TD_TYPE_NUMBER, TD_TYPE_NUMBER, read_limit},
    {"maximum", TD_TYPE_NUMBER, TD_TYPE_NUMBER, read_limit},
    {"exclusiveMinimum", TD_TYPE_NUMBER | TD_TYPE_BOOLEAN, TD_TYPE_NUMBER, read_limit},
    {"exclusiveMaximum", TD_TYPE_NUMBER | TD_TYPE_BOOLEAN, TD_TYPE_NUMBER, read_limit},
    {"multipleOf", TD_TYPE_NUMBER, TD_TYPE_NUMBER, read_multiple},
    {"minLength", COUNT, TD_TYPE_STRING, read_limit},
    {"maxLength", COUNT, TD_TYPE_STRING, read_limit},
    {"pattern", TD_TYPE_STRING, TD_TYPE_STRING, read_pattern},
    {"format", TD_TYPE_STRING, TD_TYPE_STRING, read_format},
    {"items", SCHEMA | TD_TYPE_ARRAY, TD_TYPE_ARRAY, read_items},
    {"prefixItems", TD_TYPE_ARRAY, TD_TYPE_ARRAY, read_prefix},
    {"additionalItems", SCHEMA, TD_TYPE_ARRAY, read_additional_items},
    {"unevaluatedItems", SCHEMA, TD_TYPE_ARRAY, read_unevaluated},
    {"minItems", COUNT, TD_TYPE_ARRAY, read_limit},
    {"maxItems", COUNT, TD_TYPE_ARRAY, read_limit},
    {"uniqueItems", TD_TYPE_BOOLEAN, TD_TYPE_ARRAY, read_unique},
    {"contains", SCHEMA, TD_TYPE_ARRAY, td_read_contains},
    {"properties", TD_TYPE_OBJECT, TD_TYPE_OBJECT, read_properties},
    {"required", TD_TYPE_ARRAY, TD_TYPE_OBJECT, read_required},
    {"patternProperties", TD_TYPE_OBJECT, TD_TYPE_OBJECT, read_matching},
    {"additionalProperties", SCHEMA, TD_TYPE_OBJECT, read_others},
    {"unevaluatedProperties", SCHEMA, TD_TYPE_OBJECT, read_unevaluated},
    {"propertyNames", SCHEMA, TD_TYPE_OBJECT, read_names},
    {"minProperties", COUNT, TD_TYPE_OBJECT, read_limit},
    {"maxProperties", COUNT, TD_TYPE_OBJECT, read_limit},
    {"dependencies", TD_TYPE_OBJECT, TD_TYPE_OBJECT, td_read_dependencies},
    {"dependentRequired", TD_TYPE_OBJECT, TD_TYPE_OBJECT, td_read_dependencies},
    {"dependentSchemas", TD_TYPE_OBJECT, TD_TYPE_OBJECT, td_read_dependencies},
    {"$dynamicRef", TD_TYPE_ANY, 0, refuse},
    {"$recursiveRef", TD_TYPE_ANY, 0, refuse},
};

static void read_keyword(td_reading *r, const char *name)
{
    const keyword *k = keywords;
    while (k < keywords + TD_COUNT(keywords) && strcmp(k->name, name) != 0)
        k++;
    if (k == keywords + TD_COUNT(keywords))
        return;
    size_t first = td_net_count(r->net), said = r->parts.size;
    r->keyword = k->name;
    r->types = k->is_about;
    if (!(td_type_of(r->value) & k->takes) ||
        (k->takes == COUNT && json_number_value(r->value) < 0))
        td_net_refuse(r->net, " has a value that JSON Schema does not allow");
    else
        k->read(r);
    if (!td_claims_settle(r->claims, (td_claim_path){.parent = r->id, .keyword = k->name}, first)) {
        r->parts.size = said;
        td_reading_say(r, TD_PASSED_OVER);
    }
}

static td_claim_id group_of(td_reading *r)
{
    td_claim_id all = td_claims_group(r->claims, TD_CLAIM_ALL, (const td_claim_id *)r->parts.data,
                                      r->parts.size / sizeof(td_claim_id));
    if (!json_is_true(json_object_get(r->schema, "nullable")) || !is_made_of_others(r))
        return all;
    /* OpenAPI's way to make a reference optional. */
    td_claim_id null =
        td_reading_claim(r, (td_claim){.kind = TD_CLAIM_TYPES, .types = TD_TYPE_NULL});
    return td_claims_group(r->claims, TD_CLAIM_ANY, (td_claim_id[]){all, null}, 2);
}

void td_read_keywords(td_claims *claims, td_claim_id schema)
{
    td_reading r = {claims, claims->net, schema, .schema = td_claim_at(claims, schema)->json};
    if (td_schema_is_base(r.schema))
        td_claim_at(claims, schema)->base = r.schema;
    if (!json_is_object(r.schema))
        td_net_refuse(r.net, " must be a schema: an object, true or false");
    if (!td_claims_settle(claims, td_path_of(schema), td_net_count(r.net)))
        td_reading_say(&r, TD_PASSED_OVER);
    const char *name;
    json_object_foreach (r.schema, name, r.value) {
        if (td_net_spend(r.net, 8))
            read_keyword(&r, name);
    }
    td_claim_id group = group_of(&r);
    td_bytes_free(&r.parts);
    td_claim *own = td_claim_at(claims, schema);
    own->kind = td_claim_at(claims, group)->kind;
    own->first_part = td_claim_at(claims, group)->first_part;
    own->part_count = td_claim_at(claims, group)->part_count;
}
