/* A request for text, checked and ready for the engine. */
#ifndef TD_SERVER_REQUEST_H
#define TD_SERVER_REQUEST_H

#include "common/sampling.h"
#include "server/fault.h"
#include "server/served.h"
#include "server/split.h"

typedef struct srv_prompt {
    int32_t *ids;
    size_t count;
    cli_text text; /* if it is echoed */
} srv_prompt;

typedef struct srv_request {
    json_t *json;
    bool is_chat, is_streamed, wants_usage, echoes, has_logprobs;
    bool is_scoring;     /* max_tokens is 0: the token that the engine gives is dropped */
    bool uses_functions; /* the older spelling of tools */
    uint32_t n, best_of; /* for each prompt: the choices, and the replies to pick them from */
    uint32_t top_logprobs;

    srv_prompt *prompts;
    size_t prompt_count;
    tandem_request_params params; /* but for the prompt */
    cli_sampling_lists lists;
    char *grammar;
    srv_split_rules rules;
} srv_request;

/* Free it after a fault too. */
bool srv_request_read(srv_request *order, const srv_served *served, bool is_chat, cli_text body,
                      srv_fault *fault);
void srv_request_free(srv_request *order);

/* The field to name for a fault that the engine finds and does not place. */
const char *srv_request_suspect(const srv_request *order);

#endif
