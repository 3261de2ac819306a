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

void srv_write_json(cli_text *out, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(8));
    if (!text)
        cli_out_of_memory();
    cli_text_append(out, text, strlen(text));
    free(text);
    json_decref(value);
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

bool srv_is(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}
