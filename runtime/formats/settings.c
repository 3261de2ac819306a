#include "formats/settings.h"

#include <float.h>
#include <stdarg.h>

#include "formats/sniff.h"

void td_settings_fail(td_settings *s, tandem_status status, const char *format, ...)
{
    if (s->status)
        return;
    char text[sizeof(s->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    s->status = td_fail(s->err, status, "%s: %s%s", s->path, text,
                        status == TANDEM_E_FORMAT ? "; " TD_CORRECT_OR_FETCH : "");
}

static json_t *lookup(td_settings *s, const char *key, bool required)
{
    if (td_settings_has(s, key))
        return json_object_get(s->object, key);
    if (required)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" is missing", key);
    return NULL;
}

bool td_settings_has(const td_settings *s, const char *key)
{
    const json_t *value = json_object_get(s->object, key);
    return value && !json_is_null(value);
}

uint32_t td_settings_count(td_settings *s, const char *key, int64_t fallback, uint32_t min,
                           uint32_t max)
{
    const json_t *value = lookup(s, key, fallback == TD_REQUIRED);
    uint64_t count;
    if (!value)
        return fallback == TD_REQUIRED ? min : (uint32_t)fallback;
    if (td_json_whole(value, max, &count) && count >= min)
        return (uint32_t)count;
    td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be a whole number from %u to %u", key, min,
                     max);
    return min;
}

double td_settings_positive(td_settings *s, const char *key, double fallback)
{
    const json_t *value = lookup(s, key, fallback == TD_REQUIRED);
    if (!value)
        return fallback == TD_REQUIRED ? 1 : fallback;
    if (json_number_value(value) >= FLT_MIN && json_number_value(value) <= FLT_MAX)
        return json_number_value(value);
    td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be a positive number", key);
    return 1;
}

double td_settings_optional(td_settings *s, const char *key, double fallback)
{
    const json_t *value = json_object_get(s->object, key);
    if (json_is_number(value) && json_number_value(value) == 0 && fallback != TD_REQUIRED)
        return fallback;
    return td_settings_positive(s, key, fallback);
}

bool td_settings_flag(td_settings *s, const char *key, bool fallback)
{
    const json_t *value = lookup(s, key, false);
    if (value && !json_is_boolean(value))
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

const char *td_settings_text(td_settings *s, const char *key, const char *fallback)
{
    const json_t *value = lookup(s, key, !fallback);
    if (json_is_string(value))
        return json_string_value(value);
    if (value)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be a string", key);
    return fallback ? fallback : "";
}

json_t *td_settings_nested(td_settings *s, const char *key, json_type type)
{
    json_t *value = lookup(s, key, false);
    if (!value || json_typeof(value) == type)
        return value;
    td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" must be %s", key,
                     type == JSON_OBJECT ? "an object" : "a list");
    return NULL;
}
