/* SAMPLE's arithmetic, on any level's kernels; device/op.h says what the filters keep. */
#ifndef TD_CPU_DRAW_H
#define TD_CPU_DRAW_H

#include "cpu/kernels.h"

/* A filter that is 0 is off. */
typedef struct td_draw {
    float temperature;
    uint32_t top_k;
    float top_p, min_p;
    uint32_t key_low, key_high;
} td_draw;

typedef struct td_candidate {
    float logit;
    uint32_t token;
} td_candidate;

static inline bool td_candidate_precedes(td_candidate a, td_candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* top_k is at most TD_SAMPLE_MAX_TOP_K. Gives TD_NONE unless all logits are finite. */
uint32_t td_draw_token(const td_kernels *kernels, const float *logits, uint32_t vocab,
                       td_draw draw);

/* These take what top_k has kept: at least one token, the likeliest first. They give how many of
 * them top_p and min_p keep; and the token that is drawn from those. */
size_t td_draw_kept(const td_candidate *ranked, size_t count, td_draw draw);
uint32_t td_draw_ranked(const td_candidate *ranked, size_t count, td_draw draw);

#endif
