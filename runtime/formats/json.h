/* A model's JSON files, through Jansson, within limits that bound its time and memory. */
#ifndef TD_FORMATS_JSON_H
#define TD_FORMATS_JSON_H

#include <jansson.h>
#include <stdbool.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/error.h"

/* Jansson refuses NUL in a key, which a vocabulary may have. Loading a file turns each into the
 * noncharacter U+FDEF. */
#define TD_JSON_NUL "\xef\xb7\xaf"

/* json_loadb() with JSON_DECODE_ANY. Gives TANDEM_E_NO_MEMORY, or TANDEM_E_FORMAT and `fault`,
 * which may be NULL. */
tandem_status td_json_from_text(const char *text, size_t size, size_t flags, json_t **out,
                                json_error_t *fault);

/* Appends the value's text and a NUL. `flags` are json_dumps()'s. False if memory runs out. */
bool td_json_write(const json_t *value, size_t flags, td_bytes *out);

/* What may still be parsed. A text is checked before it is parsed, and takes its share. */
typedef struct td_json_limits {
    uint64_t bytes, values;
} td_json_limits;

#define TD_JSON_SETTINGS_LIMITS ((td_json_limits){8 * TD_MIB, 1U << 18})
#define TD_JSON_VOCABULARY_LIMITS ((td_json_limits){64 * TD_MIB, 1U << 22})

/* Parses a JSON object; text[size] is NUL. Integers become reals: configurations hold ones beyond
 * 64 bits. */
tandem_status td_json_parse(const char *path, const char *text, size_t size, td_json_limits *left,
                            json_t **out, tandem_error *err);
tandem_status td_json_load_within(const char *path, td_json_limits *left, json_t **out,
                                  tandem_error *err);

/* Within the limits of a vocabulary. */
tandem_status td_json_load(const char *path, json_t **out, tandem_error *err);

/* Within the limits of settings. A file that does not exist gives NULL. */
tandem_status td_json_load_optional(const char *path, json_t **out, tandem_error *err);

/* False unless `value` is a whole number from 0 to `max`. */
bool td_json_whole(const json_t *value, uint64_t max, uint64_t *out);

#endif
