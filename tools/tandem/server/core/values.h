/* Making JSON. These end the command if memory runs out, and take over the values given to them. */
#ifndef TD_SERVER_CORE_VALUES_H
#define TD_SERVER_CORE_VALUES_H

#include <jansson.h>

#include "common/input.h"

json_t *srv_pack(const char *format, ...);
void srv_set(json_t *object, const char *key, json_t *value);
void srv_append(json_t *list, json_t *value);
void srv_write_json(cli_text *out, json_t *value);

/* A string of the text, which is left empty. */
json_t *srv_take_text(cli_text *text);

__attribute__((format(printf, 2, 3))) void srv_print(cli_text *out, const char *format, ...);

/* Whether it is that string. */
bool srv_is(const json_t *value, const char *text);

#endif
