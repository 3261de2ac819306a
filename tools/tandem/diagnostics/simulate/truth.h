/* What each stage of a step truly takes, where a placement has put its weights. The scheduler's
 * tables have one smooth curve for a mean layer. This also knows of row tiles, of stages that
 * differ, of the host's memory that copies share, of the expert cache, and of the states of
 * visitors. */
#ifndef TD_DIAGNOSTICS_SIMULATE_TRUTH_H
#define TD_DIAGNOSTICS_SIMULATE_TRUTH_H

#include "diagnostics/simulate/scenario.h"
#include "layout/experts.h"
#include "sched/sched.h"

/* Work of which the GPU does one part and the CPU the other, in turn. */
typedef struct sim_time {
    double ns[SIM_SITES];
} sim_time;

/* The rows that go through a stage. */
typedef struct sim_rows {
    td_work work;
    uint32_t requests;
    bool streams_weights;
} sim_rows;

typedef struct sim_stage {
    sim_part parts[SIM_SITES];
    uint32_t crossings;      /* times that its rows go to the other site */
    uint32_t attention_site; /* of the layer that follows it */
} sim_stage;

typedef struct sim_truth {
    const sim_scenario *scenario;
    const td_placement *placement;
    sim_processor processors[SIM_SITES];
    uint32_t head_site;
    sim_stage stages[TD_MAX_LAYERS + 1];
    sim_stage streaming[TD_MAX_LAYERS + 1]; /* the same, while weights stream */

    /* The expert cache: its memory, all that it could hold, what it does, and the share of picks
     * that it therefore serves. */
    td_loan loan;
    double expert_bytes, cached_bytes, hits;
} sim_truth;

/* Borrows its arguments. */
void sim_truth_init(sim_truth *truth, const sim_scenario *scenario, const td_placement *placement);

/* Before each step, once it has taken its pages. The step before spent `used_ns` using the cache.
 */
void sim_renew_cache(sim_truth *truth, const td_kv *kv, double used_ns);

/* The share of so many rows' picks that the cache serves, for a placement that has one. */
double sim_hit_share(const sim_truth *truth, uint32_t rows);

sim_time sim_stage_time(const sim_truth *truth, uint32_t index, const sim_rows *rows);
sim_time sim_attention_time(const sim_truth *truth, uint32_t layer, const sim_rows *rows);
sim_time sim_head_time(const sim_truth *truth, uint32_t outputs);

/* How long a stage that takes the GPU `own_ns` waits for its weights, after one of `before_ns`. */
double sim_upload_wait_ns(const sim_truth *truth, uint32_t stage, const sim_rows *rows,
                          double before_ns, double own_ns);

/* The least that the host's memory takes for a job of `tokens` and the pages that stream beside it.
 */
double sim_host_memory_ns(const sim_truth *truth, double tokens, double streamed_pages);

/* The CPU's job for one layer. Drafts attend to `reread` tokens beside those that it reads. */
double sim_host_attention_ns(const sim_truth *truth, double rows, double tokens, double reread);

#endif
