/* What the executor knows of a request. */
#ifndef TD_EXEC_SEQUENCE_H
#define TD_EXEC_SEQUENCE_H

#include "layout/placement.h"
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

/* As a table has it (abi/table.h). */
typedef struct td_logit_edit {
    uint32_t token;
    float penalty, offset;
} td_logit_edit;

/* What SAMPLE does to a row of logits before it draws. It is valid until the next one is made. */
typedef struct td_steering {
    const uint64_t *allowed; /* a bit for each token; NULL allows all */
    const td_logit_edit *edits;
    uint32_t edit_count; /* at most TD_MAX_LOGIT_EDITS */
} td_steering;

/* For the token at `position`. All before it are known. */
typedef td_steering td_steer_fn(void *user, uint32_t position);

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
    td_steer_fn *steer; /* if `request.is_steered` */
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
