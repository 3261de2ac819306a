/* What the executor knows of a request. */
#ifndef TD_EXEC_SEQUENCE_H
#define TD_EXEC_SEQUENCE_H

#include "sched/sched.h"

typedef struct td_sequence td_sequence;

/* As SAMPLE's record has them (abi/table.h). */
typedef struct td_sampling {
    float temperature;
    uint32_t top_k;
    float top_p, min_p;
} td_sampling;

/* Takes the logits that follow position `score_at`; NULL if they are not finite. */
typedef void td_score_fn(td_sequence *sequence, const float *logits);

/* Every request in a plan is the first member of one of these. */
struct td_sequence {
    td_sched_request request;
    int32_t *tokens;      /* the first `request.known` are read */
    td_sampling sampling; /* unless it samples on the host */
    uint64_t seed;

    /* Positions of the prompt, but its last, that are still to be scored: once each, in order. */
    uint32_t score_at, score_end;
    td_score_fn *score;

    /* Set at the end of a step that sampled for it. */
    uint32_t sampled;    /* TD_NONE if the logits were not finite */
    const float *logits; /* if it samples on the host; valid until the next step begins */
};

static inline td_sequence *td_sequence_of(const td_entry *entry)
{
    return (td_sequence *)entry->request;
}

/* Keys the noise for the token at `position`, so a draw is independent of batch and device. */
static inline uint64_t td_noise_key(uint64_t seed, uint32_t position)
{
    return td_mix_u64(td_mix_u64(seed + 0x9e3779b97f4a7c15U) + position);
}

#endif
