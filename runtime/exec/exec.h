/* The executor: the machine (sched/order.h) that runs steps on real devices, with the CPU's workers
 * attending to host pages. It decides nothing; it turns each call into tables and submissions.
 *
 * A *program* is the ops of some segments (model/segments.h), built once for a device and replayed.
 * All that changes from one run to the next is in a *table*: which rows there are, their positions
 * and their pages. So a call writes a table, and submits the programs that read it:
 *
 *   call          table                    programs
 *   begin         step (step.c)
 *   whole         step                     every segment, the head included
 *   dense         stage (stage.c)          the segments of one stage
 *   attend        step                     one ATTENTION segment, then host pages (stream.c)
 *   host_attend   job (jobs.c)             the same segment, on the CPU (host.c)
 *   head          stage                    the head, for the outputs (outputs.c)
 *   draw          draws (outputs.c)        SAMPLE, for the outputs with masks or edits
 *   move                                   none, only copies (mover.c)
 *
 * pass.c cuts a range of segments where it changes device, weights.c brings the CPU's weights to a
 * GPU for a step of many rows, programs.c builds and keeps the programs, and timeline.c numbers the
 * submissions so that they can be waited for. experts.h has the cache of the CPU's experts. */
#ifndef TD_EXEC_EXEC_H
#define TD_EXEC_EXEC_H

#include "exec/sequence.h"
#include "exec/trace.h"
#include "layout/memory.h"
#include "sched/order.h"

typedef struct td_exec td_exec;

/* Its `self` is a td_exec, and every request in its plans has a `sequence`. Its calls also wait
 * where rows cross to another device, while pages or weights stream, and while the head has more
 * outputs than fit. */
extern const td_machine td_exec_machine;

/* Borrows its arguments. `memory` is allocated; `trace` may be NULL. */
tandem_status td_exec_create(const td_exec_memory *memory, td_trace *trace, td_exec **out,
                             tandem_error *err);

/* Lets an expert cache use the memory of the device pools' free pages (layout/experts.h), from the
 * first step on. `kv` has the pools that the plans take from, and is borrowed. */
void td_exec_borrow_pools(td_exec *exec, const td_kv *kv);

/* The devices must be idle. */
void td_exec_destroy(td_exec *exec);

typedef struct td_exec_counters {
    uint64_t pages_moved_to[TD_TIERS], snapshots_moved_to[TD_TIERS];
    uint64_t pages_streamed; /* each is one layer's */
    uint64_t streamed_weight_bytes;
    uint64_t streamed_kv_bytes; /* of those pages, and of pages and states that go with weights */
    uint64_t host_jobs;
    uint64_t overlapped_jobs;           /* jobs that began while the device still had work */
    uint64_t expert_picks, expert_hits; /* in the cached layers, in steps without prefill */
    uint32_t expert_seats;              /* that the cache has now */
} td_exec_counters;

const td_exec_counters *td_exec_counters_of(const td_exec *exec);

#endif
