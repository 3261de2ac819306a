/* One request, from its checked parameters to the event for each of its tokens. */
#ifndef TD_ENGINE_REQUEST_H
#define TD_ENGINE_REQUEST_H

#include "engine/model.h"
#include "engine/sampler.h"
#include "exec/sequence.h"
#include "grammar/guide.h"
#include "text/stream.h"

typedef struct td_request {
    td_sequence sequence;
    const tandem_model *model;
    tandem_request_params params; /* of its pointers, only logit_bias and user are kept */
    td_stream stream;
    td_guide *guide; /* NULL without a grammar */
    tandem_logprob *logprobs, *prompt_logprobs;
    bool has_bad_score;
    uint32_t reused; /* tokens of the prompt; known with the first of the reply */

    /* The engine's. */
    td_sampler *sampler;
    tandem_request_id id;
    uint64_t last_ns; /* of its submission, or its latest token */
    bool cancel_wanted;
    struct td_request *previous, *next;
} td_request;

/* `context` is the most tokens that the engine can give a request, and `wanted_context` what it was
 * asked to: the error for a long prompt names the limit that applies. */
tandem_status td_request_create(const tandem_model *model, const tandem_request_params *params,
                                uint32_t context, uint32_t wanted_context, td_request **out,
                                tandem_error *err);
void td_request_destroy(td_request *request);

/* Takes the token of a step that has sampled for the request, and describes it. The event points
 * into the request and into `err`. */
tandem_event td_request_accept(td_request *request, tandem_error *err);

/* The last event of a request that ends without a token. */
tandem_event td_request_abort(td_request *request, tandem_finish finish, const tandem_error *why);

#endif
