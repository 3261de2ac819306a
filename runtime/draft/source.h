/* A source of *drafts*: guesses at the tokens that follow a request's text. A step *verifies* them
 * as extra rows of the request's decode, and a draft is accepted only if it is the very token that
 * is drawn in its place. So a source can cost time, but it can never change a reply.
 *
 * Around each step, all on the engine's thread:
 *
 *   offer()     for each request that has new tokens: how many drafts the source could give
 *               the scheduler chooses a source and a length for each request (sched/drafts.h)
 *   draft()     a source that runs a model now writes just those, for all its requests at once
 *               the step runs, and the engine stores the tokens that it has accepted
 *   observe()   the source sees what the step has computed
 *
 * A request's text is `sequence->tokens[0 .. sequence->request.known)`. It only ever grows, by
 * accepted drafts and drawn tokens alike, so a source that keeps KV of its own finds what to take
 * back by comparing that text with what it has drafted. */
#ifndef TD_DRAFT_SOURCE_H
#define TD_DRAFT_SOURCE_H

#include "exec/sequence.h"

/* Drafts that cost nothing to make. */
typedef struct td_guess {
    int32_t tokens[TD_MAX_DRAFTS];
    float chances[TD_MAX_DRAFTS]; /* that each is accepted, if those before it are */
} td_guess;

/* A request that a source may draft for. */
typedef struct td_draftee {
    td_sequence *sequence;
    void *state; /* the source's own for this request; see td_draft_source.state_bytes */
} td_draftee;

/* An order for `count` tokens, from `sequence->tokens[sequence->request.known]` on. */
typedef struct td_draft_job {
    td_draftee *draftee;
    uint32_t count;
} td_draft_job;

/* All but offer() may be NULL. A failure is the engine's, and is final. */
typedef struct td_source_calls {
    /* How many drafts it has for the request's text, up to `most`. A source without draft() writes
     * them to `guess`. One with it only promises them, and should do no work here. */
    uint32_t (*offer)(void *self, td_draftee *draftee, uint32_t most, td_guess *guess);

    /* Writes every token of every job; any token of the vocabulary will do if it has no better. No
     * step is in flight, and it may use the devices. To draw what the model is likeliest to, it
     * samples as `sequence->sampling` says, with td_noise_key(sequence->seed, position). */
    tandem_status (*draft)(void *self, const td_draft_job *jobs, uint32_t count, tandem_error *err);

    /* After every step, once its tokens are stored. Of an entry's rows, those from
     * `request->known - 1` on were rejected drafts. Requests that are not RUNNING have ended. */
    tandem_status (*observe)(void *self, const td_plan *step, tandem_error *err);

    /* The request has ended; called once, if it has a `state`. */
    void (*forget)(void *self, td_draftee *draftee);
    void (*destroy)(void *self);
} td_source_calls;

typedef struct td_draft_source {
    const td_source_calls *calls; /* NULL: there is no such source */
    void *self;

    /* Each draftee's state starts as so many zero bytes; with 0 it is NULL until it is set. */
    size_t state_bytes;

    /* With draft(): a first guess at the time of one token for each request, as a share of the time
     * of the model's own step. The scheduler goes on to measure it. */
    double cost_share;

    /* observe() reads the step's activations, so no step is ever queued behind another. */
    bool reads_hidden_rows;
} td_draft_source;

/* An engine has at most one source of each kind. Only TD_SOURCE_MODEL has draft(). */
typedef enum td_source_kind {
    TD_SOURCE_GRAMMAR,
    TD_SOURCE_LOOKUP,
    TD_SOURCE_MODEL, /* a draft model, or the model's own MTP head */
    TD_SOURCE_KINDS,
} td_source_kind;

/* The request as a source of that kind knows it, from its arrival until it has ended. */
td_draftee *td_draftee_of(const td_sequence *sequence, td_source_kind kind);

#endif
