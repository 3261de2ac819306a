/* How fast a placement should serve one request, from the costs of its sites. */
#ifndef TD_PLACEMENT_SPEED_H
#define TD_PLACEMENT_SPEED_H

#include "layout/placement.h"
#include "sched/costs.h"

/* The request: a prompt of this many tokens, and then a reply. */
#define TD_TYPICAL_PROMPT 512U
#define TD_TYPICAL_REPLY 256U

typedef struct td_speed {
    double prefill_tokens_per_s, decode_tokens_per_s;
    double request_s;

    /* What a host pool could multiply throughput by, at most, when such requests fill the device's:
     * docs/scheduling.md derives it. */
    double hybrid_bound;
} td_speed;

/* `costs` is by site, and is read for those that run a part. */
td_speed td_predict_speed(const td_placement *placement, const td_costs *costs);

#endif
