/* What the files that make a fit share. */
#ifndef TD_PLACEMENT_FITTER_H
#define TD_PLACEMENT_FITTER_H

#include "placement/budget.h"

typedef struct td_fitter {
    const td_budget_input *in;
    const td_spec *spec;
    uint64_t asked_pages[TD_TIERS];
    bool has_host_pool;
    uint32_t device_states; /* once their number is settled; until then it follows the pages' */
    tandem_error *err;
    td_fit fit; /* the one being tried */

    /* Set by td_fitter_measure(), with each room's `used`. */
    uint64_t weights[TD_MAX_SITES], kv[TD_MAX_SITES], scratch[TD_MAX_SITES]; /* by room */
    uint32_t overbound_site; /* TD_NONE, or one whose binding limit is exceeded */
} td_fitter;

/* What the search for a fit varies. */
typedef struct td_attempt {
    uint32_t rows;
    uint32_t kv_tokens; /* that the device pool must have room for */
    uint32_t level;     /* see td_last_level() */
    bool head_on_cpu;
    bool streams; /* the CPU's weights, if so many rows are worth it */
    bool caches;  /* the CPU's experts, if the GPU can (layout/experts.h) */
} td_attempt;

/* budget.c: both make that the fit being tried, and the second also measures it. */
void td_fitter_set(td_fitter *f, td_attempt a);
tandem_status td_fitter_try(td_fitter *f, td_attempt a);

/* tune.c: `fullest` has just been tried, and fits. Leaves the fastest attempt tried in its place.
 */
tandem_status td_tune_fit(td_fitter *f, td_attempt fullest);

/* rooms.c */
tandem_status td_fitter_measure(td_fitter *f);
bool td_gpus_fit(const td_fitter *f);
bool td_all_fits(const td_fitter *f);

static inline uint64_t td_room_left(const td_room *room)
{
    return TD_SUB_OR_ZERO(room->bytes, room->used);
}

/* What may still be taken of the host's room. Unless that is a budget, some stays with the system.
 */
uint64_t td_host_share(const td_fitter *f);

/* The error for what was last measured, which does not fit. */
tandem_status td_fitter_refuse(const td_fitter *f);

/* shares.c: the most parts that the layers can be cut into, for several devices. A layer that
 * borrows its KV stays with its lender, so all from the first lender on are one part. */
uint32_t td_layer_parts(const td_spec *spec);

/* The higher the level, from 0 to td_last_level(), the more weights are on the CPU. The
 * shape must be set. Up to td_expert_levels(), only experts are. */
uint32_t td_expert_levels(const td_fitter *f);
uint32_t td_last_level(const td_fitter *f);
void td_set_shares(td_fitter *f, uint32_t level, bool head_on_cpu);

/* pools.c: gives a tier `pages` pages in the layers without a window, and the other layers their
 * due of pages or states. */
void td_set_pools(td_fitter *f, td_tier tier, uint64_t pages);
tandem_status td_check_asked_pools(const td_fitter *f);

/* About how much of the device pools' room the states will take, once the pools have grown. */
double td_bytes_for_states(const td_fitter *f, double room);

/* With recurrent layers, no more requests can run than the device has states. */
void td_limit_running(const td_fitter *f, td_exec_shape *shape);

/* What limits the device pools once they have grown. */
typedef enum td_pool_limit {
    TD_POOL_IS_AMPLE,
    TD_POOL_FILLS_DEVICE,
    TD_POOL_FILLS_HOST,
} td_pool_limit;

/* Gives the pools the room that is left, and cuts the context to what they hold. */
tandem_status td_grow_pools(td_fitter *f, td_pool_limit *out);

/* budget.c: for a shape whose rows and requests are set. */
uint32_t td_extra_outputs(const td_fitter *f, const td_exec_shape *shape);

#endif
