/* What the scheduler knows of drafts (draft/source.h): how many a request is offered, how likely
 * they are to be accepted, and what they cost. policy/drafts.c chooses how many to verify, and
 * verify.c takes back those that were rejected. */
#ifndef TD_SCHED_DRAFTS_H
#define TD_SCHED_DRAFTS_H

#include <stdbool.h>
#include <stdint.h>

#define TD_MAX_DRAFTS 15U /* of one request in a step */

/* Counts in which older trials fade. */
typedef struct td_hit_rate {
    float trials, hits;
} td_hit_rate;

static inline void td_hit_rate_fade(td_hit_rate *rate, float factor)
{
    rate->trials *= factor;
    rate->hits *= factor;
}

/* The chance of a hit, if `weight` trials had hit at the rate `prior` before these. */
static inline float td_hit_chance(td_hit_rate rate, float prior, float weight)
{
    return (rate.hits + prior * weight) / (rate.trials + weight);
}

/* The drafts that could follow a request's `known` tokens. The owner sets it after each delivery,
 * and the scheduler clears it when the text grows. */
typedef struct td_draft_offer {
    uint32_t ready;               /* are in the request's tokens already, and cost nothing */
    float chances[TD_MAX_DRAFTS]; /* that each of those is accepted, if the ones before it are */
    uint32_t on_order;            /* a drafter would write so many in their place, if asked to */
} td_draft_offer;

typedef struct td_request_drafts {
    td_draft_offer offer;
    td_hit_rate acceptance; /* of the drafter's tokens */
    uint32_t pending;       /* drafts in the step in flight */
    uint32_t rewound;       /* known tokens, before the last, that its state must take in again */
} td_request_drafts;

/* The drafts of one step. */
typedef struct td_step_drafts {
    uint32_t count;
    uint32_t rounds; /* the most that the drafter writes for one request */
    bool is_sample;  /* it has only decodes, so its duration tells what their rows cost */
    bool holds_next; /* without its drafts, the next step could have been queued behind it */
    double rows;     /* that give its place among the octaves of td_draft_costs */
    double size;     /* as td_step_size() gives it */
    double slowdown; /* its time, over what it would take without drafts */
} td_step_drafts;

/* Doublings of a step's rows that are told apart. */
#define TD_ROW_OCTAVES 10U

/* What has been learnt of the cost of drafts; policy/draft_costs.c has the method. */
typedef struct td_draft_costs {
    /* For each doubling of the rows: the logarithm of the factor by which it lengthens a step more
     * than was predicted, and the variance of that. */
    double slopes[TD_ROW_OCTAVES], variances[TD_ROW_OCTAVES];
    double noise;          /* the variance of the difference between two samples */
    uint32_t seen_octaves; /* a bit for each */

    /* The latest sample. */
    uint32_t requests;
    uint32_t repeats; /* of its rows, in those just before it */
    double rows, ns_per_size;

    /* As shares of a step without drafts. */
    double round_share;       /* the drafter's time for one token of each request */
    double first_round_share; /* the guess that it started from */
    double stall_share; /* the devices' wait between two steps that were not queued together */
    bool follows_drafts;
} td_draft_costs;

typedef struct td_sched_drafts {
    td_draft_costs costs;
    td_hit_rate acceptance;     /* of the drafter's tokens, over all requests */
    uint64_t drafted, accepted; /* totals, from every source */
} td_sched_drafts;

#endif
