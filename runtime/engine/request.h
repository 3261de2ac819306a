/* One request, from its checked parameters to the event for each of its tokens. */
#ifndef TD_ENGINE_REQUEST_H
#define TD_ENGINE_REQUEST_H

#include "draft/drafting.h"
#include "engine/delivery.h"
#include "engine/grammars.h"
#include "engine/model.h"
#include "engine/sampler.h"
#include "exec/sequence.h"

/* What an engine gives all its requests. */
typedef struct td_request_home {
    const tandem_model *model;
    uint32_t context;        /* the most tokens that it can give a request */
    uint32_t wanted_context; /* what it was asked to; a long prompt's error names the right one */
    const td_drafting *drafting;
    td_grammars grammars;
    size_t guide_bytes; /* for td_guide_create() */
} td_request_home;

typedef struct td_request {
    td_sequence sequence;
    td_request_home *home;
    const tandem_model *model;

    /* Of its pointers, it keeps logit_bias, stop_tokens (sorted), prefix_salt and user. */
    tandem_request_params params;
    td_delivery delivery;
    size_t own_bias_count, all_bias_count; /* `params` has more until the reply has min_tokens */
    td_tally tally;
    td_shared_grammar *grammar; /* NULL without one */
    td_guide *guide;            /* made for the first token, so that waiting takes little memory */
    tandem_error grammar_failure; /* once its status is set */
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

tandem_status td_request_create(td_request_home *home, const tandem_request_params *params,
                                td_request **out, tandem_error *err);
void td_request_destroy(td_request *request);

/* Takes the token that follows the sequence's `drawn` output, and describes it. The event points
 * into the request and into `err`. `spec` is the one that runs, with its type of pages. */
tandem_event td_request_accept(td_request *request, const td_spec *spec, tandem_error *err);

/* The last event of a request that ends without a token. */
tandem_event td_request_abort(td_request *request, tandem_finish finish, const tandem_error *why);

#endif
