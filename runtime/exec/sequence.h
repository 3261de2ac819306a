/* What the executor knows of a request. */
#ifndef TD_EXEC_SEQUENCE_H
#define TD_EXEC_SEQUENCE_H

#include "sched/sched.h"

/* As SAMPLE's record has them (abi/table.h). */
typedef struct td_sampling {
    float temperature;
    uint32_t top_k;
    float top_p, min_p;
} td_sampling;

/* What the head gives for one row. */
typedef struct td_output {
    uint32_t position; /* of the row; the logits are for the token after it */
    uint32_t token;    /* that the device drew; TD_NONE if the logits were not finite */

    /* NULL for a new token that the device samples. Valid until the head runs again. */
    const float *logits;
} td_output;

/* Takes an output whose next token is known already. */
typedef void td_score_fn(void *user, const td_output *output);

typedef struct td_sequence {
    td_sched_request request; /* whose `sequence` points here */
    int32_t *tokens;          /* the first `request.known` are read, and the drafts after them */
    td_sampling sampling;     /* unless it samples on the host */
    uint64_t seed;

    /* For a drafter's request, which stands for a part of another's text. */
    uint32_t noise_offset; /* added to its positions, so that both draw with the same noise */
    const float *given;    /* to an MTP head: the hidden rows for positions from `given_from` on */
    uint32_t given_from;

    td_score_fn *score; /* called once for each of `request.scores_left`, in order */
    void *user;

    td_output drawn; /* set at the end of each step that gives it a new token */
    td_output
        after_drafts[TD_MAX_DRAFTS]; /* likewise: what follows each draft, if it is accepted */

    struct td_draftee *draftees; /* draft/drafting.h */
} td_sequence;

/* Keys the noise for the token at `position`, so a draw is independent of batch and device. */
static inline uint64_t td_noise_key(uint64_t seed, uint32_t position)
{
    return td_mix_u64(td_mix_u64(seed + 0x9e3779b97f4a7c15U) + position);
}

#endif
