/* Log-probabilities, in the two shapes that chats and completions give them. */
#ifndef TD_SERVER_OPENAI_LOGPROBS_H
#define TD_SERVER_OPENAI_LOGPROBS_H

#include "server/openai/read.h"

typedef struct srv_logprobs {
    const srv_openai_options *options;
    const tandem_model *model;
    json_t *json;  /* what has not been taken; NULL if that is nothing */
    size_t offset; /* characters of the choice's text so far */
} srv_logprobs;

void srv_logprobs_add(srv_logprobs *logprobs, const tandem_event *event);

/* From a reply's first event. */
void srv_logprobs_add_prompt(srv_logprobs *logprobs, const srv_prompt *prompt,
                             const tandem_event *event);

/* A choice's "logprobs": null unless they were asked for. */
json_t *srv_logprobs_take(srv_logprobs *logprobs);

#endif
