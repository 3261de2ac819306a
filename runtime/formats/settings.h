/* Typed access to a model's settings, from JSON files and GGUF metadata alike. */
#ifndef TD_FORMATS_SETTINGS_H
#define TD_FORMATS_SETTINGS_H

#include "formats/json.h"

/* Keeps the first fault, whose message names the file and the key, so that a run of reads needs
 * one check at its end. A read that fails returns a harmless value. null counts as absent. */
typedef struct td_settings {
    const json_t *object; /* may be NULL, and may be pointed at a nested object */
    const char *path;
    tandem_status status;
    tandem_error *err;
} td_settings;

#define TD_REQUIRED (-1)

TD_PRINTF(3) void td_settings_fail(td_settings *s, tandem_status status, const char *format, ...);

bool td_settings_has(const td_settings *s, const char *key);
uint32_t td_settings_count(td_settings *s, const char *key, int64_t fallback, uint32_t min,
                           uint32_t max);
double td_settings_positive(td_settings *s, const char *key, double fallback);

/* The same, but 0 counts as absent unless the number is TD_REQUIRED. */
double td_settings_optional(td_settings *s, const char *key, double fallback);

bool td_settings_flag(td_settings *s, const char *key, bool fallback);

/* A NULL fallback makes the text required. */
const char *td_settings_text(td_settings *s, const char *key, const char *fallback);

/* An object or an array; NULL if it is absent. */
json_t *td_settings_nested(td_settings *s, const char *key, json_type type);

#endif
