/* One reply of the engine, as an item of "choices". */
#ifndef TD_SERVER_CHOICE_H
#define TD_SERVER_CHOICE_H

#include "server/logprobs.h"

typedef struct srv_choice {
    const srv_request *order;
    size_t index;
    srv_split split;
    srv_logprobs logprobs;
    const char *finish_reason; /* NULL until it has ended */
    size_t events, tokens, reasoning_tokens, cached_tokens;
    double logprob_sum;
} srv_choice;

srv_choice srv_choice_start(const srv_request *order, const tandem_model *model, size_t index);
void srv_choice_add(srv_choice *choice, const tandem_event *event);
void srv_choice_free(srv_choice *choice);

/* The whole of one that has ended. */
json_t *srv_choice_whole(srv_choice *choice);

/* A list of what to stream for the latest event, each item in a chunk of its own. */
json_t *srv_choice_news(srv_choice *choice);

#endif
