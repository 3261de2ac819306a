/* The model as the routes see it. Nothing in it changes once it has loaded. */
#ifndef TD_SERVER_CORE_SERVED_H
#define TD_SERVER_CORE_SERVED_H

#include "common/chat_template.h"

typedef struct srv_served {
    const char *name;
    json_int_t created;
    tandem_model *model;
    tandem_engine *engine;
    uint32_t context;
    tandem_request_params defaults;

    cli_template template;
} srv_served;

/* A JSON string for a MODEL operand: OWNER/NAME if it is from the hub, and else the file's or the
 * folder's own name. */
json_t *srv_served_name(const char *operand);

/* Fills in `defaults`, from the model. */
tandem_status srv_served_describe(srv_served *served, tandem_error *err);

#endif
