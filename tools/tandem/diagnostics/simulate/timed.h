/* The timed device: a machine (sched/order.h) whose work takes its true cost, give or take some
 * noise and a rare stall.
 *
 * Alone, it runs on a virtual clock, and the CPU is timed too. Around the real executor it is
 * *paced*: every call is passed on, the CPU's work is real, and the device's and the bus's is not
 * done until the real clock says so. */
#ifndef TD_DIAGNOSTICS_SIMULATE_TIMED_H
#define TD_DIAGNOSTICS_SIMULATE_TIMED_H

#include "diagnostics/simulate/truth.h"
#include "exec/trace.h"
#include "sched/order.h"

/* A timeline has fewer batches of work than this in flight. */
#define SIM_MARKS 2048U

typedef struct sim_timeline {
    uint64_t count, free_ns;
    struct {
        uint64_t end_ns, busy_ns, inner;
    } marks[SIM_MARKS];
} sim_timeline;

typedef struct sim_timed {
    sim_truth truth; /* the owner sets it before the first step */
    const td_kv *kv; /* the scheduler's; the owner sets that too */
    uint64_t random;
    td_trace *trace;         /* may be NULL; the owner closes it */
    const td_machine *inner; /* NULL on the virtual clock */
    void *inner_self;

    uint64_t now_ns;     /* the virtual clock, which the owner may set forward between steps */
    sim_rows main, tail; /* of the latest step */
    double stage_ns;     /* the GPU's time for the latest stage of the main rows, with attention */
    double cache_ns;     /* of steps that used the expert cache, since it was last renewed */
    double cached_rows, hit_rows; /* decodes that used that cache; the same, times its hit share */
    sim_timeline timelines[TD_TIMELINES];
    double host_tokens, host_busy_ns; /* paced: what the CPU attended to, and its time on that */
} sim_timed;

/* Starts it on the virtual clock. `trace_path` may be NULL. */
tandem_status sim_timed_init(sim_timed *timed, uint64_t seed, const char *trace_path,
                             tandem_error *err);

/* Puts it in front of the executor's machine, which makes it paced. */
void sim_timed_wrap(sim_timed *timed, const td_machine **machine, void **self);

extern const td_machine sim_timed_calls;

#endif
