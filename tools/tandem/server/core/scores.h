/* Tokens and their log-probabilities, as OpenAI's protocols write them. */
#ifndef TD_SERVER_CORE_SCORES_H
#define TD_SERVER_CORE_SCORES_H

#include <jansson.h>

#include "tandem/tandem.h"

/* A token that is not whole characters is "bytes:" and escapes. */
json_t *srv_token_spelling(const tandem_model *model, int32_t token);

/* -9999 for a token that is next to impossible. */
json_t *srv_score(float logprob);

/* An object with "token", "logprob", "bytes" and "top_logprobs". */
json_t *srv_score_entry(const tandem_model *model, tandem_logprob chosen,
                        const tandem_logprob *likeliest, size_t count);

/* False for the end-of-text token, which is no content. */
bool srv_is_scored(const tandem_model *model, const tandem_event *event);

#endif
