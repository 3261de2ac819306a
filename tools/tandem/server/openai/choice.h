/* One reply, as an item of "choices". It gathers events until they are taken as JSON. */
#ifndef TD_SERVER_OPENAI_CHOICE_H
#define TD_SERVER_OPENAI_CHOICE_H

#include "server/core/protocol.h"
#include "server/openai/logprobs.h"

typedef struct srv_choice_call {
    char id[SRV_CALL_ID_SIZE];
    cli_text name, arguments;
    bool is_announced; /* its id and name have been taken */
} srv_choice_call;

typedef struct srv_choice {
    const srv_request *request;
    const srv_openai_options *options;
    size_t index;

    cli_text reasoning, content;
    bool has_text, follows_call; /* of the whole reply so far; and of the text that comes next */
    srv_choice_call *calls;
    size_t call_count;
    srv_logprobs logprobs;
    const char *finish_reason; /* NULL until it has ended */

    size_t tokens;
    double logprob_sum;
} srv_choice;

void srv_choice_add(srv_choice *choice, const srv_event *event);
void srv_choice_free(srv_choice *choice);

/* The whole of one that has ended. */
json_t *srv_choice_whole(srv_choice *choice);

/* What to stream now that this event has been added, or NULL. */
json_t *srv_choice_chunk(srv_choice *choice, const srv_event *event);

#endif
