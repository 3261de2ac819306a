#include "server/core/values.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

json_t *srv_pack(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_t *value = json_vpack_ex(NULL, 0, format, args);
    va_end(args);
    if (!value)
        cli_out_of_memory();
    return value;
}

void srv_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        cli_out_of_memory();
}

void srv_append(json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) != 0)
        cli_out_of_memory();
}

void srv_set_default(json_t *object, const char *key, json_t *value)
{
    if (value && !json_object_get(object, key))
        srv_set(object, key, json_incref(value));
}

void srv_write_exact(cli_text *out, json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags);
    if (!text)
        cli_out_of_memory();
    cli_text_append(out, text, strlen(text));
    free(text);
    json_decref(value);
}

void srv_write_json(cli_text *out, json_t *value)
{
    srv_write_exact(out, value, JSON_COMPACT | JSON_REAL_PRECISION(8));
}

void srv_write_event(cli_text *out, json_t *object)
{
    srv_print(out, "event: %s\ndata: ", json_string_value(json_object_get(object, "type")));
    srv_write_json(out, object);
    srv_print(out, "\n\n");
}

json_t *srv_take_text(cli_text *text)
{
    json_t *value = srv_pack("s%", text->size ? text->data : "", text->size);
    text->size = 0;
    return value;
}

void srv_print(cli_text *out, const char *format, ...)
{
    va_list args;
    char *text;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        cli_out_of_memory();
    cli_text_append(out, text, (size_t)length);
    free(text);
}

void srv_add_paragraph(cli_text *to, cli_text text)
{
    if (to->size && text.size)
        cli_text_append(to, "\n\n", 2);
    cli_text_append(to, text.data, text.size);
}

cli_text srv_text_of(const json_t *value)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    return (cli_text){(char *)text, json_string_length(value)};
}

bool srv_is(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}
