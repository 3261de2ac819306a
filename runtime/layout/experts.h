/* How large the expert cache is, and how often it can be expected to hit. No device is involved, so
 * the simulator and `tandem plan` use this as the executor does (exec/experts.c).
 *
 * The *cached layers* are those whose experts the CPU holds. The GPU keeps copies of some, in
 * memory that is a *loan* from its pools: in each, the sixteenths of which nobody holds a page or a
 * state. A pool hands out its lowest numbers first, so that is usually its top:
 *
 *     | KV in use |   | lent to the cache               |  +  | shape.cache_bytes |
 *
 * The scheduler knows nothing of it. When it takes a page that was lent, the loan is cut before the
 * step begins. A loan that changes empties the cache, so otherwise it grows only when it has been
 * too small for a while. */
#ifndef TD_LAYOUT_EXPERTS_H
#define TD_LAYOUT_EXPERTS_H

#include "layout/placement.h"

/* The only GPU of a placement with an expert cache. */
#define TD_CACHE_SITE 1U

static inline uint32_t td_cached_layers(const td_placement *placement)
{
    return placement->shape.cache_rows ? placement->shares[TD_CPU_SITE].end_expert_layer : 0;
}

/* For rows whose weights do not stream. */
static inline bool td_uses_expert_cache(const td_placement *placement, uint32_t rows)
{
    return placement->shape.cache_rows && rows <= placement->shape.cache_rows;
}

/* All the cached layers' experts, and their size. */
td_share td_cached_experts(const td_placement *placement);
uint64_t td_cached_layers_bytes(const td_placement *placement);

/* A pool is lent in so many parts. The first never is, so that short texts cause no change. */
#define TD_LOAN_PARTS 16U

typedef struct td_page_run {
    uint32_t first, end;
} td_page_run;

typedef struct td_loan {
    uint32_t parts[TD_POOL_GROUPS]; /* a bit for each that is lent */
    uint32_t steps_too_small;       /* in a row */
} td_loan;

/* Writes the runs of a group's pages that are lent, and returns their number. */
uint32_t td_lent_runs(const td_placement *placement, const td_loan *loan, uint32_t group,
                      td_page_run runs[TD_LOAN_PARTS / 2]);

/* The most that can be lent now. With a `kv` of NULL, the pools are empty. */
td_loan td_largest_loan(const td_placement *placement, const td_kv *kv);

/* To be called for each step, once it has taken its pages. Returns whether the loan has changed. */
bool td_loan_renew(td_loan *loan, const td_placement *placement, const td_kv *kv);

/* With `shape.cache_bytes`, and no more than all the cached layers' experts take. */
uint64_t td_cache_bytes(const td_placement *placement, const td_loan *loan);

/* The share of those experts that this is. */
double td_cached_share(const td_placement *placement, const td_loan *loan);

/* The share of picks that hit a cache of the latest `cached_share` of the experts. It is assumed:
 * published traces do better, and a router without any locality gives `cached_share` itself. */
#define TD_HIT_POWER 0.45F
double td_expected_hits(double cached_share);

#endif
