/* The filters that only the host applies: top_n_sigma, typical_p and XTC. */
#ifndef TD_ENGINE_FILTERS_H
#define TD_ENGINE_FILTERS_H

#include "cpu/draw.h"
#include "tandem/engine.h"

/* A bias that rules a token out. Those that a grammar forbids lie lower still. */
#define TD_RULED_OUT (-1e30F)

/* The min_p that keeps what top_n_sigma keeps. The temperature is above 0. */
float td_sigma_as_min_p(const float *logits, uint32_t vocab, const tandem_request_params *params);

/* Tokens, the likeliest first. */
typedef struct td_ranking {
    const td_candidate *items;
    size_t count;
} td_ranking;

/* Whether typical_p or XTC is on. They may drop the likeliest token, so they need a ranking. */
bool td_filters_need_ranking(const tandem_request_params *params);

/* What those two leave: at least one token. `key` is the draw's. */
td_ranking td_filter_ranking(td_ranking ranking, const tandem_request_params *params, uint64_t key);

#endif
