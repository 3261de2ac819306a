#include "grammar/keywords.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SCHEMA (TD_TYPE_OBJECT | TD_TYPE_BOOLEAN)
#define UNENFORCED 0

typedef struct keyword {
    const char *name;
    unsigned takes, is_about; /* types */
} keyword;

static const keyword keywords[] = {
    {"type", TD_TYPE_STRING | TD_TYPE_ARRAY, 0},
    {"nullable", TD_TYPE_BOOLEAN, 0},
    {"enum", TD_TYPE_ARRAY, 0},
    {"const", TD_TYPE_ANY, 0},
    {"$ref", TD_TYPE_STRING, 0},
    {"allOf", TD_TYPE_ARRAY, 0},
    {"anyOf", TD_TYPE_ARRAY, 0},
    {"oneOf", TD_TYPE_ARRAY, 0},
    {"minimum", TD_TYPE_NUMBER, TD_TYPE_NUMBER},
    {"maximum", TD_TYPE_NUMBER, TD_TYPE_NUMBER},
    {"exclusiveMinimum", TD_TYPE_NUMBER | TD_TYPE_BOOLEAN, TD_TYPE_NUMBER},
    {"exclusiveMaximum", TD_TYPE_NUMBER | TD_TYPE_BOOLEAN, TD_TYPE_NUMBER},
    {"minLength", TD_TYPE_INTEGER, TD_TYPE_STRING},
    {"maxLength", TD_TYPE_INTEGER, TD_TYPE_STRING},
    {"pattern", TD_TYPE_STRING, TD_TYPE_STRING},
    {"format", TD_TYPE_STRING, 0},
    {"items", SCHEMA, TD_TYPE_ARRAY},
    {"prefixItems", TD_TYPE_ARRAY, TD_TYPE_ARRAY},
    {"minItems", TD_TYPE_INTEGER, TD_TYPE_ARRAY},
    {"maxItems", TD_TYPE_INTEGER, TD_TYPE_ARRAY},
    {"properties", TD_TYPE_OBJECT, TD_TYPE_OBJECT},
    {"required", TD_TYPE_ARRAY, TD_TYPE_OBJECT},
    {"additionalProperties", SCHEMA, TD_TYPE_OBJECT},
    {"uniqueItems", UNENFORCED, 0},
    {"multipleOf", UNENFORCED, 0},
    {"not", UNENFORCED, 0},
    {"if", UNENFORCED, 0},
    {"contains", UNENFORCED, 0},
    {"unevaluatedItems", UNENFORCED, 0},
    {"minProperties", UNENFORCED, 0},
    {"maxProperties", UNENFORCED, 0},
    {"patternProperties", UNENFORCED, 0},
    {"propertyNames", UNENFORCED, 0},
    {"dependencies", UNENFORCED, 0},
    {"dependentRequired", UNENFORCED, 0},
    {"dependentSchemas", UNENFORCED, 0},
    {"unevaluatedProperties", UNENFORCED, 0},
    {"$dynamicRef", UNENFORCED, 0},
    {"$recursiveRef", UNENFORCED, 0},
};

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {
    {"null", TD_TYPE_NULL},     {"boolean", TD_TYPE_BOOLEAN}, {"integer", TD_TYPE_INTEGER},
    {"number", TD_TYPE_NUMBER}, {"string", TD_TYPE_STRING},   {"array", TD_TYPE_ARRAY},
    {"object", TD_TYPE_OBJECT},
};

static bool is_text(const json_t *value, const char *text)
{
    return json_string_length(value) == strlen(text) && strcmp(json_string_value(value), text) == 0;
}

/* NULL where the schema lacks it, or its value asks for nothing. */
static json_t *value_of(const json_t *schema, const keyword *k)
{
    json_t *value = json_object_get(schema, k->name);
    bool is_idle =
        strcmp(k->name, "uniqueItems") == 0 ? json_is_false(value)
        : strcmp(k->name, "propertyNames") == 0
            ? json_object_size(value) == 1 && is_text(json_object_get(value, "type"), "string")
            : false;
    return is_idle ? NULL : value;
}

unsigned td_type_of(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TD_TYPE_INTEGER
                                                                           : TD_TYPE_FRACTION;
    return json_is_object(value)    ? TD_TYPE_OBJECT
           : json_is_array(value)   ? TD_TYPE_ARRAY
           : json_is_string(value)  ? TD_TYPE_STRING
           : json_is_boolean(value) ? TD_TYPE_BOOLEAN
                                    : TD_TYPE_NULL;
}

unsigned td_schema_check(td_net *net, json_t *schema)
{
    unsigned types = 0;
    if (!(td_type_of(schema) & SCHEMA))
        return td_net_refuse(net, " must be a schema: an object, true or false");
    for (const keyword *k = keywords; k < keywords + TD_COUNT(keywords); k++) {
        const json_t *value = value_of(schema, k);
        if (value && k->takes == UNENFORCED)
            return td_net_refuse(net, ".%s cannot be enforced; remove the keyword", k->name);
        if (value && (!(td_type_of(value) & k->takes) ||
                      (k->takes == TD_TYPE_INTEGER && json_number_value(value) < 0)))
            return td_net_refuse(net, ".%s has a value that JSON Schema 2020-12 does not allow",
                                 k->name);
        types |= value ? k->is_about : 0;
    }
    return types;
}

size_t td_schema_weight(json_t *schema)
{
    size_t count = 0;
    for (size_t i = 0; i < TD_COUNT(keywords); i++)
        count += value_of(schema, &keywords[i]) && strcmp(keywords[i].name, "nullable") != 0;
    return count;
}

unsigned td_schema_types(td_net *net, const json_t *schema)
{
    const json_t *type = json_object_get(schema, "type");
    unsigned types = json_is_true(json_object_get(schema, "nullable")) ? TD_TYPE_NULL : 0;
    if (!type)
        return TD_TYPE_ANY;
    if (json_array_size(type) > TD_COUNT(type_names))
        return td_net_refuse(net, ".type must name each type at most once");
    for (size_t i = 0; i < (json_is_array(type) ? json_array_size(type) : 1); i++) {
        const json_t *name = json_is_array(type) ? json_array_get(type, i) : type;
        size_t known = 0;
        while (known < TD_COUNT(type_names) && !is_text(name, type_names[known].name))
            known++;
        if (known == TD_COUNT(type_names))
            return td_net_refuse(
                net, ".type must name null, boolean, integer, number, string, array or object");
        types |= type_names[known].types;
    }
    return types;
}

/* Reads one step of a JSON pointer in a URI's fragment. Gives its end, or NULL if it is
 * too long. */
static const char *read_step(const char *at, char step[256])
{
    size_t length = 0;
    for (; *at && *at != '/' && length < 255; at++) {
        if (at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            step[length++] = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (at[0] == '~' && (at[1] == '0' || at[1] == '1')) {
            step[length++] = *++at == '0' ? '~' : '/';
        } else {
            step[length++] = *at;
        }
    }
    step[length] = '\0';
    return length < 255 ? at : NULL;
}

json_t *td_schema_resolve(td_net *net, json_t *root, const json_t *ref)
{
    const char *text = json_is_string(ref) ? json_string_value(ref) : "",
               *at = text + (*text == '#');
    json_t *found = *text == '#' ? root : NULL;
    for (char step[256], *end; found && at && *at == '/';) {
        at = read_step(at + 1, step);
        size_t index = strtoul(step, &end, 10);
        found = json_is_array(found) && *step && !*end ? json_array_get(found, index)
                                                       : json_object_get(found, step);
    }
    if (found && at && !*at)
        return found;
    td_net_refuse(net, ".$ref is \"%.100s\", but must point into this schema, as #/$defs/NAME does",
                  text);
    return NULL;
}

static json_t *names_of(unsigned types)
{
    json_t *names = json_array();
    for (size_t i = 0; names && i < TD_COUNT(type_names); i++) {
        if ((types & type_names[i].types) == type_names[i].types &&
            json_array_append_new(names, json_string(type_names[i].name)) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

static bool merge_properties(json_t *into, json_t *from)
{
    const char *name;
    json_t *schema;
    json_object_foreach (from, name, schema) {
        json_t *own = json_object_get(into, name);
        if (json_object_set_new(into, name,
                                own ? json_pack("{s[OO]}", "allOf", own, schema)
                                    : json_incref(schema)) != 0)
            return false;
    }
    return true;
}

/* False if memory runs out. */
static bool merge_keyword(td_net *net, json_t *into, const char *name, json_t *x, json_t *y)
{
    if (!x || !y || x == y || (strcmp(name, "properties") != 0 && json_equal(x, y)))
        return (!x && !y) || json_object_set(into, name, x ? x : y) == 0;
    bool is_list = strcmp(name, "required") == 0 || strcmp(name, "allOf") == 0;
    if (is_list || strcmp(name, "properties") == 0) {
        json_t *both = is_list ? json_array() : json_object();
        return json_object_set_new(into, name, both) == 0 &&
               (is_list ? json_array_extend(both, x) == 0 && json_array_extend(both, y) == 0
                        : merge_properties(both, x) && merge_properties(both, y));
    }
    bool is_min = strncmp(name, "min", 3) == 0;
    if (is_min || strncmp(name, "max", 3) == 0)
        return json_object_set(into, name,
                               (json_number_value(x) > json_number_value(y)) == is_min ? x : y) ==
               0;
    td_net_refuse(net, ".%s cannot be enforced: schemas that apply together both have it", name);
    return true;
}

/* Whether `a` has a rule for the members that it does not list, and `b` lists some of those. */
static bool overlaps(json_t *a, json_t *b)
{
    const char *name;
    json_t *schema, *rest = json_object_get(a, "additionalProperties");
    json_t *listed = rest && !json_is_true(rest) ? json_object_get(b, "properties") : NULL;
    json_object_foreach (listed, name, schema) {
        if (!json_object_get(json_object_get(a, "properties"), name))
            return true;
    }
    return json_object_get(a, "items") && json_array_size(json_object_get(b, "prefixItems")) >
                                              json_array_size(json_object_get(a, "prefixItems"));
}

json_t *td_schema_merge(td_net *net, json_t *a, const char *dropped, json_t *b)
{
    td_schema_check(net, b);
    if (overlaps(a, b) || overlaps(b, a))
        td_net_refuse(
            net, " cannot be enforced: it adds to a schema that has additionalProperties or items");
    unsigned types = json_is_false(b) ? 0 : td_schema_types(net, a) & td_schema_types(net, b);
    json_t *merged =
        types == TD_TYPE_ANY ? json_object() : json_pack("{so}", "type", names_of(types));
    bool has_memory = merged != NULL;
    for (size_t i = 2; i < TD_COUNT(keywords) && has_memory && !net->status;
         i++) { /* not the types */
        const char *name = keywords[i].name;
        has_memory = merge_keyword(net, merged, name,
                                   strcmp(name, dropped) ? value_of(a, &keywords[i]) : NULL,
                                   value_of(b, &keywords[i]));
    }
    if (!has_memory)
        td_net_no_memory(net);
    if (!net->status)
        return merged;
    json_decref(merged);
    return NULL;
}

typedef struct comparison {
    td_net *net;
    json_t *root;
    size_t *left;
} comparison;

static size_t listed_count(const json_t *schema)
{
    return json_object_get(schema, "const") ? 1 : json_array_size(json_object_get(schema, "enum"));
}

static json_t *listed(const json_t *schema, size_t i)
{
    json_t *only = json_object_get(schema, "const");
    return only ? only : json_array_get(json_object_get(schema, "enum"), i);
}

static bool spend(comparison *c)
{
    return *c->left && --*c->left;
}

static bool lists_differ(comparison *c, const json_t *a, const json_t *b)
{
    for (size_t i = 0; i < listed_count(a) * listed_count(b); i++) {
        json_t *x = listed(a, i / listed_count(b)), *y = listed(b, i % listed_count(b));
        if (!spend(c) || json_equal(x, y) ||
            (json_is_number(x) && json_is_number(y) &&
             json_number_value(x) == json_number_value(y)))
            return false;
    }
    return listed_count(a) && listed_count(b);
}

static const json_t *followed(const comparison *c, const json_t *schema)
{
    const json_t *ref = json_object_get(schema, "$ref");
    return ref ? td_schema_resolve(c->net, c->root, ref) : schema;
}

static bool excludes(comparison *c, const json_t *a, const json_t *b, unsigned depth)
{
    a = followed(c, a);
    b = followed(c, b);
    unsigned common = td_schema_types(c->net, a) & td_schema_types(c->net, b);
    if (!spend(c) || !common || lists_differ(c, a, b))
        return *c->left > 0;
    const json_t *required =
        common == TD_TYPE_OBJECT && depth < 4 ? json_object_get(a, "required") : NULL;
    for (size_t i = 0; i < json_array_size(required) && spend(c); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        const json_t *x = json_object_get(json_object_get(a, "properties"), name);
        const json_t *y = json_object_get(json_object_get(b, "properties"), name);
        if (y ? x && excludes(c, x, y, depth + 1)
              : json_is_false(json_object_get(b, "additionalProperties")))
            return true;
    }
    return false;
}

bool td_schemas_exclude(td_net *net, json_t *root, const json_t *list, size_t *work_left)
{
    comparison c = {.net = net, .root = root};
    c.left = work_left;
    for (size_t i = 0; i < json_array_size(list); i++) {
        for (size_t j = 0; j < i; j++) {
            const json_t *a = json_array_get(list, i), *b = json_array_get(list, j);
            if (!excludes(&c, a, b, 0) && !excludes(&c, b, a, 0))
                return false;
        }
    }
    return true;
}
