/* What the executor's files share; exec.h says how they fit together. */
#ifndef TD_EXEC_INTERNAL_H
#define TD_EXEC_INTERNAL_H

#include "exec/exec.h"
#include "exec/experts.h"
#include "exec/jobs.h"
#include "exec/programs.h"
#include "exec/stage.h"
#include "exec/timeline.h"

/* A device's two queues are ordered only by tickets, and these are the ones still to be used. */
typedef struct td_site_state {
    td_ticket earlier_steps;   /* their kernels, which this step's migrations must follow */
    td_ticket earlier_moves;   /* their migrations, or an upload, that the next work must follow */
    td_ticket latest_move;     /* the same for the next step. It is no upload to the expert cache */
    td_ticket ring_readers[2]; /* the kernels that each ring's next upload must follow */
    bool has_step_table;       /* the latest step's has been loaded */
} td_site_state;

/* What one of the slots for streamed weights (layout/slots.h) holds. */
typedef struct td_slot_state {
    bool is_full; /* for the latest step */
    uint32_t layer;
    td_ticket users; /* the latest kernels to use it */
} td_slot_state;

typedef struct td_uploader {
    td_slot_state slots[TD_WEIGHT_SLOTS];
    uint32_t turn;            /* which upload is being filled */
    uint64_t uploads_read[2]; /* the bus's serial once each has been read */
    bool *is_listed;          /* by number: a layer's pages or states that are to be copied */
} td_uploader;

/* What uses an output's logits. */
typedef enum td_reader {
    TD_READER_HEAD,      /* the head's own SAMPLE */
    TD_READER_LATE_DRAW, /* a steered one, later */
    TD_READER_HOST,
} td_reader;

/* A row that gives an output. */
typedef struct td_output_row {
    td_sequence *sequence;
    uint32_t position;
    uint32_t index; /* among the rows of the last stage */
    bool draws;     /* a new token; otherwise it scores a known one */
    td_reader reader;
} td_output_row;

/* A step's outputs: all that score, and then all that draw. */
typedef struct td_outputs {
    td_output_row *rows;
    uint32_t count, delivered;
} td_outputs;

struct td_exec {
    const td_exec_memory *memory;
    const td_spec *spec;
    const td_graph *graph;
    td_trace *trace;
    td_programs programs;
    td_timeline timelines[TD_TIMELINES];
    td_site_state sites[TD_MAX_SITES];
    td_copies copies;      /* being gathered for the next submission */
    td_copies for_workers; /* td_add_for_workers() */
    td_exec_counters counters;

    /* Two steps may be in flight. Each uses the buffers of its *turn*, its number's parity. */
    uint32_t begun, ended;
    td_step step; /* the latest to begin */
    td_outputs outputs[TD_MAX_STEPS_IN_FLIGHT];

    td_table stage_table; /* the latest; the head and the rings also write theirs here */
    td_table draw_table;
    uint64_t *uploads_read; /* by td_stage_upload(): the device's serial once it has been read */

    td_jobs jobs;
    td_row *visitors;    /* by slot */
    uint64_t *slot_jobs; /* by slot: the serial of the CPU's latest job that reads it */

    uint32_t next_ring;
    uint64_t rings_read[2]; /* the device's serial once each has been read */

    td_uploader uploader;
    td_expert_cache experts;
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

/* pass.c */

/* Queues the key's segments, each on its site. `name` and `stage` are for the trace. */
tandem_status td_run_pass(td_exec *exec, td_program_key key, const char *name, uint32_t stage,
                          tandem_error *err);

/* Submits `copies` to a site, in order with its kernels. */
tandem_status td_copy_on_site(td_exec *exec, uint32_t site, const char *name, tandem_error *err);

/* outputs.c */

/* Lists the latest step's outputs, once its visitors are in their last stage. Those that the head
 * takes last go into a whole step's own table. */
void td_list_outputs(td_exec *exec, const td_plan *plan);

/* Runs the head for all of them, after the last stage, and then does td_fetch_logits(). */
tandem_status td_run_head(td_exec *exec, const td_plan *plan, tandem_error *err);

/* Has the logits that the host reads come back, once the head has run for the last time. */
tandem_status td_fetch_logits(td_exec *exec, tandem_error *err);

/* As td_machine.draw. */
tandem_status td_draw_late(td_exec *exec, tandem_error *err);

/* Gives the sequences the rest of a step's outputs, once it is done. */
void td_deliver_outputs(td_exec *exec, uint32_t turn);

/* hidden.c */

/* For an MTP head: copies the given rows of the latest step to the device. */
tandem_status td_bring_given_rows(td_exec *exec, tandem_error *err);

/* host.c */

/* Tell the CPU of the pages and angles of rows that start a token, before any job has them. */
tandem_status td_prepare_main_rows(td_exec *exec, const td_plan *plan, tandem_error *err);
tandem_status td_prepare_visitors(td_exec *exec, const td_stage_batch *batch, tandem_error *err);

/* As td_machine.host_attend. The serial is the host timeline's latest. */
tandem_status td_attend_on_host(td_exec *exec, const td_stage_batch *batch, tandem_error *err);

/* stream.c */

/* Adds host pages to the attention of the rows that stream, just after that of a stage. */
tandem_status td_stream_pages(td_exec *exec, uint32_t stage, tandem_error *err);

/* weights.c */

/* False if memory runs out; destroy it all the same. */
bool td_uploader_init(td_uploader *uploader, const td_exec_memory *memory);
void td_uploader_destroy(td_uploader *uploader);

/* Puts a layer in its slot, unless it is there. The GPU's next work waits for it. All programs of
 * the layer that it replaces must have been submitted. */
tandem_status td_fill_slot(td_exec *exec, uint32_t layer, tandem_error *err);

/* The same for this layer and the next, as far as they stream. */
tandem_status td_fill_slots_from(td_exec *exec, uint32_t layer, tandem_error *err);

/* To be called after each program that uses a layer's slot has been submitted. */
void td_note_slot_use(td_exec *exec, uint32_t layer);

/* Returns what the step has written in the slots to the CPU, once all of it is submitted. */
tandem_status td_vacate_slots(td_exec *exec, tandem_error *err);

/* Forgets what a chunk has left in them that paused and was then given up. */
void td_abandon_slots(td_uploader *uploader);

/* pause.c */

/* These follow a leg's last stage, and come before the next leg's first. */
tandem_status td_pause_rows_after(td_exec *exec, uint32_t stage, tandem_error *err);
tandem_status td_resume_rows(td_exec *exec, tandem_error *err);

/* mover.c */

/* One of a pool's pages or states, which have `bytes` each. */
td_span td_span_in_pool(const td_pages *pool, uint32_t number, uint64_t bytes);

/* Copies within host memory that all the CPU's workers share, since one thread is slower than the
 * bus. The second call makes those that have been added, behind any job, and waits for them. */
void td_add_for_workers(td_exec *exec, td_span from, td_span to);
tandem_status td_copy_with_workers(td_exec *exec, tandem_error *err);

/* A page or a state, in a layer that has its own. */
td_span td_page_span(const td_exec_memory *memory, uint32_t layer, td_page page);

/* Submits `copies` to the CPU, where they do not wait for its attention. */
tandem_status td_copy_on_host(td_exec *exec, const char *name, tandem_error *err);

/* Makes the site's next kernels, and later steps, wait for all that its transfer queue has now. */
void td_follow_transfers(td_exec *exec, uint32_t site);

/* As td_machine.move. */
tandem_status td_migrate(td_exec *exec, const td_plan *plan, td_tier side, td_tier to,
                         tandem_error *err);

#endif
