/* What the executor's files share. */
#ifndef TD_EXEC_INTERNAL_H
#define TD_EXEC_INTERNAL_H

#include "exec/exec.h"
#include "exec/jobs.h"
#include "exec/programs.h"
#include "exec/stage.h"
#include "exec/timeline.h"

typedef struct td_site_state {
    td_ticket earlier_steps; /* all their kernels, which this step's migrations follow */
    td_ticket moved;         /* earlier migrations, until this step's first work follows them */
    td_ticket ring_readers[2];
} td_site_state;

struct td_exec {
    const td_exec_memory *memory;
    const td_spec *spec;
    td_trace *trace;
    td_programs programs;
    td_copies copies;
    td_site_state sites[TD_MAX_SITES];
    td_exec_counters counters;

    uint32_t begun, ended; /* steps; each uses the buffers of its number's parity */
    td_step step;          /* the latest */
    bool has_step_table[TD_MAX_SITES];
    td_table stage_table;   /* the latest; also for the head and for rings */
    uint64_t *uploads_read; /* by td_stage_upload(): when, on the device timeline */

    td_jobs jobs;
    td_row *visitors;    /* by slot */
    uint64_t *slot_jobs; /* each slot's latest, on the host timeline */

    uint32_t next_ring;
    uint64_t rings_read[2]; /* when, on the device timeline */

    td_timeline timelines[TD_TIMELINES];
};

static inline uint32_t td_turn(const td_exec *exec)
{
    return (exec->begun - 1) % TD_MAX_STEPS_IN_FLIGHT;
}

static inline uint32_t td_kernel_track(uint32_t site)
{
    return TD_TRACE_SITES + 2 * site;
}

static inline uint32_t td_copy_track(uint32_t site)
{
    return td_kernel_track(site) + 1;
}

/* pass.c: queues the key's parts, as one program for each run of them on one site. The table is
 * `step.table` or `batch`, and the key's `upload` is where it goes. */
tandem_status td_run_pass(td_exec *exec, td_program_key key, const char *name, uint32_t stage,
                          tandem_error *err);

/* Submits `copies` to a site, in timeline with its kernels. */
tandem_status td_copy_on_site(td_exec *exec, uint32_t site, const char *name, tandem_error *err);

/* head.c: the head, for the samples of the table that the kind names. */
tandem_status td_run_head(td_exec *exec, td_program_kind kind, tandem_error *err);

/* Has the logits that the host samples from come back, once the head has run. */
tandem_status td_fetch_logits(td_exec *exec, const td_plan *plan, tandem_error *err);
void td_read_samples(const td_exec *exec, const td_plan *plan, uint32_t turn);

/* Scores the main rows that ask for it, just after their last stage. */
tandem_status td_score_rows(td_exec *exec, tandem_error *err);

/* stream.c: adds host pages to the attention of the rows that stream, just after the device's. */
tandem_status td_stream_layer(td_exec *exec, uint32_t layer, tandem_error *err);

/* mover.c */
td_span td_page_span(const td_exec_memory *memory, uint32_t layer, td_page page);

/* Submits `copies` to the CPU, where they do not wait for its attention. */
tandem_status td_copy_on_host(td_exec *exec, const char *name, tandem_error *err);
tandem_status td_copy_on_write(td_exec *exec, const td_plan *plan, tandem_error *err);

/* As td_machine.move. */
tandem_status td_migrate(td_exec *exec, const td_plan *plan, td_tier side, td_tier to,
                         tandem_error *err);

#endif
