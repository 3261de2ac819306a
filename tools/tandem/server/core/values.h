/* Making JSON. These end the command if memory runs out, and take over the values given to them. */
#ifndef TD_SERVER_CORE_VALUES_H
#define TD_SERVER_CORE_VALUES_H

#include <jansson.h>

#include "common/input.h"

json_t *srv_pack(const char *format, ...);
void srv_set(json_t *object, const char *key, json_t *value);
void srv_append(json_t *list, json_t *value);

/* Sets a key that the object lacks, and leaves `value`, which may be NULL, to the caller. */
void srv_set_default(json_t *object, const char *key, json_t *value);

/* Reals get the eight digits of a float, or in the second all that they have. `flags` are
 * Jansson's. */
void srv_write_json(cli_text *out, json_t *value);
void srv_write_exact(cli_text *out, json_t *value, size_t flags);

/* A server-sent event that is named after the object's "type". */
void srv_write_event(cli_text *out, json_t *object);

/* A string of the text, which is left empty. */
json_t *srv_take_text(cli_text *text);

__attribute__((format(printf, 2, 3))) void srv_print(cli_text *out, const char *format, ...);

/* Appends, after a blank line if neither is empty. */
void srv_add_paragraph(cli_text *to, cli_text text);

/* A string's own bytes. Empty for any other value, and for NULL. */
cli_text srv_text_of(const json_t *value);

/* Whether it is that string. */
bool srv_is(const json_t *value, const char *text);

#endif
