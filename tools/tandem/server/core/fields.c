#include "server/core/fields.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/sampling.h"

#define MAX_DEPTH 64U
#define MAX_VALUES 500000U

/* Somewhat over what the worst bodies were measured to take in all: one long word, and lists of
 * empty objects or of short messages, which a chat template copies. */
#define READING_BYTES_PER_BYTE 32U
#define READING_BYTES_PER_CONTAINER 1024U
#define READING_BYTES_PER_COMMA 128U

const srv_field srv_any_field[] = {{0}};

/* Before parsing, since a tree takes many times the room of its text. */
static bool check_extent(cli_text body, srv_fault *fault)
{
    size_t depth = 0, values = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < body.size; i++) {
        char c = body.data[i];
        if (is_quoted || c == '"') {
            is_quoted ^= c == '"';
            i += c == '\\';
            continue;
        }
        depth += c == '[' || c == '{';
        depth -= depth && (c == ']' || c == '}');
        values += c == '[' || c == '{' || c == ',';
        if (depth > MAX_DEPTH)
            return srv_fail(fault, 400, NULL, "the body nests over %u deep", MAX_DEPTH);
        if (values > MAX_VALUES)
            return srv_fail(fault, 413, "request_too_large", "the body has over %u values",
                            MAX_VALUES);
    }
    return true;
}

static bool is_choice(const json_t *value, const char *choices)
{
    for (size_t length; *choices; choices += length + strspn(choices + length, ", ")) {
        length = strcspn(choices, ",");
        if (length == json_string_length(value) &&
            memcmp(choices, json_string_value(value), length) == 0)
            return true;
    }
    return false;
}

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

static bool check_object(json_t *object, const char *path, const srv_field *table,
                         srv_fault *fault);

/* NOLINTBEGIN(misc-no-recursion): as deep as the tables */
static bool check_value(json_t *value, const char *path, const srv_field *field, srv_fault *fault)
{
    if (!(kinds_of(value) & field->kinds))
        return refuse_kind(path, field->kinds, fault);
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
        char item[256];
        snprintf(item, sizeof(item), "%s[%zu]", path, i);
        if (!check_object(json_array_get(value, i), item, field->rest, fault))
            return false;
    }
    return !field->rest || !json_is_object(value) || check_object(value, path, field->rest, fault);
}

/* Its row, or the end of the last table. */
static const srv_field *find(const srv_field *row, const char *name)
{
    while (row->name ? strcmp(row->name, name) != 0 : row->rest != NULL)
        row = row->name ? row + 1 : row->rest;
    return row;
}

static bool check_object(json_t *object, const char *path, const srv_field *table, srv_fault *fault)
{
    if (!json_is_object(object))
        return refuse_kind(path, SRV_OBJECT, fault);
    char inner[256];
    const char *name, *dot = *path ? "." : "";
    json_t *value;
    void *next;
    json_object_foreach_safe (object, next, name, value) {
        const srv_field *field = find(table, name);
        snprintf(inner, sizeof(inner), "%s%s%s", path, dot, name);
        if (json_is_null(value))
            json_object_del(object, name);
        else if (!field->name && field != srv_any_field)
            return srv_refuse(fault, inner,
                              "is not a known field; remove it, or check its spelling");
        else if (field->name && !check_value(value, inner, field, fault))
            return false;
    }
    for (const srv_field *row = table; row; row = row->name ? row + 1 : row->rest) {
        if ((row->kinds & SRV_REQUIRED) && !json_object_get(object, row->name)) {
            snprintf(inner, sizeof(inner), "%s%s%s", path, dot, row->name);
            return srv_refuse(fault, inner, "is required");
        }
    }
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* Jansson refuses an integer beyond 64 bits, such as a schema's bound. With ".0" it is a real. */
static cli_text with_reals(cli_text body)
{
    cli_text out = {0};
    size_t copied = 0;
    bool is_quoted = false;
    for (size_t i = 0; i < body.size; i++) {
        is_quoted ^= body.data[i] == '"';
        i += body.data[i] == '\\';
        size_t length = is_quoted ? 0 : strspn(body.data + i, "-+.eE0123456789");
        char *end = NULL;
        errno = 0;
        if (length && strtoll(body.data + i, &end, 10) && errno && end == body.data + i + length) {
            cli_text_append(&out, body.data + copied, i + length - copied);
            cli_text_append(&out, ".0", 2);
            copied = i + length;
        }
        i += length ? length - 1 : 0;
    }
    cli_text_append(&out, body.data + copied, body.size - copied);
    return out;
}

static json_t *load(cli_text body, json_error_t *syntax)
{
    size_t mark = cli_bom_bytes(body.data, body.size);
    return json_loadb(body.size ? body.data + mark : "", body.size - mark,
                      JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, syntax);
}

json_t *srv_parse(cli_text body, const srv_field *table, srv_fault *fault)
{
    if (!check_extent(body, fault))
        return NULL;
    json_error_t syntax;
    json_t *json = load(body, &syntax);
    if (!json && json_error_code(&syntax) == json_error_numeric_overflow) {
        cli_text widened = with_reals(body);
        json = load(widened, &syntax);
        free(widened.data);
    }
    if (!json)
        srv_fail(fault, 400, NULL, "the body is not JSON in UTF-8 at line %d, column %d (%s)",
                 syntax.line, syntax.column, syntax.text);
    else if (!json_is_object(json))
        srv_fail(fault, 400, NULL, "the body must be a JSON object");
    else if (check_object(json, "", table, fault))
        return json;
    json_decref(json);
    return NULL;
}

uint64_t srv_reading_bytes(cli_text body)
{
    /* Marks in strings count too, up to the number that a body may have outside them. */
    uint64_t bytes = (uint64_t)body.size * READING_BYTES_PER_BYTE;
    for (size_t i = 0, marks = 0; i < body.size && marks < MAX_VALUES; i++) {
        char c = body.data[i];
        if (c == ',' || c == '[' || c == '{') {
            bytes += c == ',' ? READING_BYTES_PER_COMMA : READING_BYTES_PER_CONTAINER;
            marks++;
        }
    }
    return bytes;
}
