/* From an OpenAI chat request to the variables of a template. */
#ifndef TD_TEXT_CHAT_REQUEST_H
#define TD_TEXT_CHAT_REQUEST_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* The roles that a message may have, and then a NULL. */
extern const char *const td_chat_roles[];

/* Gives an object, for json_decref(). */
tandem_status td_chat_variables(const char *request, size_t size, json_t **out, tandem_error *err);

/* What a request may leave out, and some templates cannot do without. */
enum {
    TD_CHAT_FILL_CONTENT = 1, /* of a message */
    TD_CHAT_FILL_TOOLS = 2,   /* the list, and a tool's description and parameters */
};

/* Gives those fields empty values. *filled has the bits for which that changed something. */
tandem_status td_chat_fill(json_t *variables, unsigned what, unsigned *filled, tandem_error *err);

#endif
