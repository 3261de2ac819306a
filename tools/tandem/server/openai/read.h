/* Reading the bodies of OpenAI's routes. */
#ifndef TD_SERVER_OPENAI_READ_H
#define TD_SERVER_OPENAI_READ_H

#include "server/core/request.h"

/* What a body says about the response's form, which is of no concern to the engine. */
typedef struct srv_openai_options {
    bool is_chat, wants_usage, echoes, has_logprobs;
    bool wants_running_usage; /* in every chunk */
    bool keeps_stop;          /* the stop text is part of the reply */
    bool uses_functions;      /* the older spelling of tools */
    uint32_t n;               /* choices for each prompt, which are the best of its replies */
    uint32_t top_logprobs;
} srv_openai_options;

/* `options->is_chat` says which route it is. Free the request after a fault too. */
bool srv_openai_read(const srv_served *served, srv_client *client, cli_text body,
                     srv_request *request, srv_openai_options *options, srv_fault *fault);

/* Rewrites OpenAI's older forms, "functions" and its kin, as chat templates take them. */
bool srv_openai_respell(json_t *body, srv_fault *fault);

/* Gives the request the prompt, the tools and the format of its respelled body. */
bool srv_openai_read_chat(srv_request *request, const srv_served *served, bool uses_functions,
                          srv_fault *fault);

#endif
