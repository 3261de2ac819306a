/* From an OpenAI chat request to the variables of a template. */
#ifndef TD_TEXT_CHAT_REQUEST_H
#define TD_TEXT_CHAT_REQUEST_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* The roles that a message may have, and then a NULL. */
extern const char *const td_chat_roles[];

/* These give an object, for json_decref(). The second changes `request`, and shares parts of it. */
tandem_status td_chat_parse(const char *text, size_t size, json_t **out, tandem_error *err);
tandem_status td_chat_variables(json_t *request, json_t **out, tandem_error *err);

/* If the last message is to be continued, its content in the variables ends in this mark. */
bool td_chat_is_continued(const json_t *request);
#define TD_CHAT_END_MARK "tandemcontinueshere "

/* What some templates cannot do without. */
enum {
    TD_CHAT_FILL_CONTENT = 1,   /* of a message */
    TD_CHAT_FILL_TOOLS = 2,     /* the list, and a tool's description and parameters */
    TD_CHAT_FILL_ARGUMENTS = 4, /* of calls, as the text of their JSON */
    TD_CHAT_FILL_REASONING = 8, /* of the assistant's messages */
};

/* Those that are missing get empty values. *filled has the bits for which something has changed. */
tandem_status td_chat_fill(json_t *variables, unsigned what, unsigned *filled, tandem_error *err);

#endif
