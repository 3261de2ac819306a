/* A model as the routes see it. Nothing in it changes while a request holds it. */
#ifndef TD_SERVER_CORE_SERVED_H
#define TD_SERVER_CORE_SERVED_H

#include "common/chat_template.h"

typedef struct srv_served {
    const char *name;
    json_int_t created;
    tandem_model *model;
    tandem_task task;
    tandem_engine *engine; /* one of these two, while it is loaded */
    tandem_embedder *embedder;
    _Atomic uint32_t context; /* a load may correct it while a request only tokenizes */
    tandem_request_params defaults;

    cli_template template;
} srv_served;

/* A JSON string for a MODEL operand: OWNER/NAME if it is from the hub, and else the file's or the
 * folder's own name. */
json_t *srv_served_name(const char *operand);

/* Fills in `defaults`, from the model. */
tandem_status srv_served_describe(srv_served *served, tandem_error *err);

#endif
