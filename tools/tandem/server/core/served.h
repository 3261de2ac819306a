/* The model as the routes see it. Nothing in it changes once it has loaded. */
#ifndef TD_SERVER_CORE_SERVED_H
#define TD_SERVER_CORE_SERVED_H

#include "common/chat_template.h"
#include "server/core/call_forms.h"

typedef struct srv_served {
    const char *name;
    json_int_t created;
    tandem_model *model;
    tandem_engine *engine;
    uint32_t context;
    tandem_request_params defaults;

    cli_template template;
    const srv_call_form *form; /* NULL if the template has none that is known */
    bool shows_calls;          /* the template writes a message's "tool_calls" */
    bool can_think;
} srv_served;

/* A JSON string for a MODEL operand: OWNER/NAME if it is from the hub, and else the file's or the
 * folder's own name. */
json_t *srv_served_name(const char *operand);

/* Fills in what follows from `model` and `template`. If it fails, only `defaults` is wrong. */
tandem_status srv_served_describe(srv_served *served, tandem_error *err);

#endif
