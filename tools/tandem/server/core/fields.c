#include "server/core/fields.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/sampling.h"
#include "server/core/body.h"

#define MAX_UNKNOWN_FIELDS 1000U /* in one object */
#define MAX_MISSPELT_BYTES 64U   /* a name is read several times for each field that it may mean */

const srv_field srv_any_field[] = {{0}};

static unsigned kinds_of(const json_t *value)
{
    return cli_is_whole(value, -INFINITY, INFINITY) ? SRV_WHOLE | SRV_NUMBER
           : json_is_number(value)                  ? SRV_NUMBER
           : json_is_string(value)                  ? SRV_TEXT
           : json_is_boolean(value)                 ? SRV_FLAG
           : json_is_array(value)                   ? SRV_LIST
           : json_is_object(value)                  ? SRV_OBJECT
                                                    : 0;
}

static bool refuse_kind(const char *path, unsigned kinds, srv_fault *fault)
{
    static const char *const names[] = {"a string",      "a whole number", "a number",
                                        "true or false", "a list",         "an object"};
    char wanted[96] = "";
    for (size_t i = 0, length = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        if (kinds >> i & 1)
            length += (size_t)snprintf(wanted + length, sizeof(wanted) - length, "%s%s",
                                       length ? " or " : "", names[i]);
    }
    return kinds ? srv_refuse(fault, path, "must be %s", wanted)
                 : srv_refuse(fault, path, "is not supported; leave it out");
}

static bool is_choice(const json_t *value, const char *choices)
{
    const char *text = json_string_value(value);
    return strlen(text) == json_string_length(value) && srv_names_have(choices, text);
}

static bool check_neutral(const json_t *value, const char *path, const srv_field *field,
                          srv_fault *fault)
{
    double amount =
        json_number_value(value) + (json_is_true(value) ? 1 : 0) +
        (double)(json_string_length(value) + json_array_size(value) + json_object_size(value));
    if (amount >= field->min && amount <= field->max)
        return true;
    char neutral[32] = "empty";
    if (json_is_number(value))
        snprintf(neutral, sizeof(neutral), "%g", field->max);
    else if (json_is_boolean(value))
        snprintf(neutral, sizeof(neutral), "%s", field->max > 0 ? "true" : "false");
    return srv_refuse(fault, path,
                      "is not supported, and would change the answer; leave it out, or make it %s",
                      neutral);
}

const srv_field *srv_field_find(const srv_field *row, const char *name)
{
    while (row->name ? strcmp(row->name, name) != 0 : row->rest != NULL)
        row = row->name ? row + 1 : row->rest;
    return row;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the edits, or as the tables */

/* Whether that many letters added, dropped, changed or swapped make one name of the other. Case and
 * what parts the words do not count, so maxTokens is max_tokens. */
static bool is_near(const char *a, const char *b, unsigned edits)
{
    for (;; a++, b++) {
        while (*a == '_' || *a == '-' || *a == ' ')
            a++;
        while (*b == '_')
            b++;
        if (!*a || tolower((unsigned char)*a) != *b)
            break;
    }
    if (!*a && !*b)
        return true;
    if (edits-- == 0)
        return false;
    if ((*a && is_near(a + 1, b, edits)) || (*b && is_near(a, b + 1, edits)))
        return true;
    if (!*a || !*b)
        return false;
    return is_near(a + 1, b + 1, edits) ||
           (a[0] == b[1] && a[1] == b[0] && is_near(a + 2, b + 2, edits));
}

/* The nearest field with an effect that the name was probably meant to be, or NULL. */
static const char *find_meant(const srv_field *table, const char *name)
{
    static const size_t shortest[] = {0, 4, 10}; /* of a field that may be so many edits away */
    for (unsigned edits = 0; edits < sizeof(shortest) / sizeof(shortest[0]); edits++) {
        for (const srv_field *row = table; row; row = row->name ? row + 1 : row->rest) {
            bool has_effect = row->name && row->kinds != SRV_UNSUPPORTED &&
                              !(row->kinds & (SRV_IDLE | SRV_NEUTRAL));
            if (has_effect && strlen(row->name) >= shortest[edits] &&
                is_near(name, row->name, edits))
                return row->name;
        }
    }
    return NULL;
}

static bool check_value(json_t *value, const char *path, const srv_field *field, srv_names *unknown,
                        srv_fault *fault)
{
    if (!(kinds_of(value) & field->kinds))
        return refuse_kind(path, field->kinds, fault);
    if (field->kinds & SRV_NEUTRAL)
        return check_neutral(value, path, field, fault);
    double amount =
        json_is_array(value) ? (double)json_array_size(value) : json_number_value(value);
    bool is_bounded =
        (field->min != 0 || field->max != 0) && (json_is_array(value) || json_is_number(value));
    if (is_bounded && (amount < field->min || amount > field->max))
        return srv_refuse(fault, path, "must %s from %.10g to %.10g%s",
                          json_is_array(value) ? "have" : "be", field->min, field->max,
                          json_is_array(value) ? " items" : "");
    if (field->choices && json_is_string(value) && !is_choice(value, field->choices))
        return srv_refuse(fault, path, "must be %s%s here",
                          strchr(field->choices, ',') ? "one of " : "", field->choices);
    for (size_t i = 0; field->rest && i < json_array_size(value); i++) {
        if (!srv_check(json_array_get(value, i), srv_path_of("%s[%zu]", path, i).text, field->rest,
                       unknown, fault))
            return false;
    }
    return !field->rest || !json_is_object(value) ||
           srv_check(value, path, field->rest, unknown, fault);
}

static bool check_unknown(const char *name, const char *path, const srv_field *table,
                          srv_names *unknown, srv_fault *fault)
{
    const char *meant = strlen(name) <= MAX_MISSPELT_BYTES ? find_meant(table, name) : NULL;
    if (meant)
        return srv_refuse(fault, path, "is not a known field; remove it, or spell it %s", meant);
    srv_names_add(unknown, path);
    return true;
}

bool srv_check(json_t *object, const char *path, const srv_field *table, srv_names *unknown,
               srv_fault *fault)
{
    if (!json_is_object(object))
        return refuse_kind(path, SRV_OBJECT, fault);
    const char *name, *dot = *path ? "." : "";
    size_t unknown_count = 0;
    json_t *value;
    void *next;
    json_object_foreach_safe (object, next, name, value) {
        const srv_field *field = srv_field_find(table, name);
        srv_path inner = srv_path_of("%s%s%s", path, dot, name);
        bool is_kept = !json_is_null(value);
        if (is_kept && field->name) {
            if (!check_value(value, inner.text, field, unknown, fault))
                return false;
            is_kept = !(field->kinds & (SRV_IDLE | SRV_NEUTRAL));
        } else if (is_kept && field != srv_any_field) {
            if (++unknown_count > MAX_UNKNOWN_FIELDS)
                return srv_refuse(fault, inner.text, "is one of over %u unknown fields",
                                  MAX_UNKNOWN_FIELDS);
            if (!check_unknown(name, inner.text, table, unknown, fault))
                return false;
            is_kept = false;
        }
        if (!is_kept)
            json_object_del(object, name);
    }
    for (const srv_field *row = table; row; row = row->name ? row + 1 : row->rest) {
        if ((row->kinds & SRV_REQUIRED) && !json_object_get(object, row->name))
            return srv_refuse(fault, srv_path_of("%s%s%s", path, dot, row->name).text,
                              "is required");
    }
    return true;
}
/* NOLINTEND(misc-no-recursion) */

json_t *srv_parse(cli_text body, const srv_field *table, srv_names *unknown, srv_fault *fault)
{
    json_t *json = srv_body_load(body, fault);
    if (!json || srv_check(json, "", table, unknown, fault))
        return json;
    json_decref(json);
    return NULL;
}
