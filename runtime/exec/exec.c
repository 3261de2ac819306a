/* The machine's calls. Their order is the scheduler's. */
#include "exec/internal.h"
#include "os/thread.h"

static void name_tracks(const td_exec *exec)
{
    const td_placement *placement = &exec->memory->placement;
    td_trace_name_track(exec->trace, TD_TRACE_STEPS, "", "steps");
    td_trace_name_track(exec->trace, TD_TRACE_ENGINE, "", "engine");
    for (uint32_t site = 0; site < placement->site_count; site++) {
        td_device_id id = td_device_id_of(&placement->devices[site]);
        if (!td_share_runs(&placement->shares[site]))
            continue;
        td_trace_name_track(exec->trace, td_kernel_track(site), site ? id.text : "",
                            site ? "GPU" : "CPU layers");
        td_trace_name_track(exec->trace, td_copy_track(site), id.text, "copy");
    }
    if (!td_has_host_pool(&placement->shape))
        return;
    td_trace_name_track(exec->trace, TD_TRACE_HOST_ATTENTION, "", "CPU attention");
    td_trace_name_track(exec->trace, TD_TRACE_HOST_COPIES, "", "CPU copy");
}

static bool init(td_exec *exec)
{
    const td_placement *placement = &exec->memory->placement;
    const td_exec_shape *shape = &placement->shape;
    for (td_timeline_id id = 0; id < TD_TIMELINES; id++)
        exec->timelines[id].trace = exec->trace;
    exec->timelines[TD_TIMELINE_HOST_COPY].queue = exec->timelines[TD_TIMELINE_BUS].queue =
        TD_QUEUE_TRANSFER;
    exec->timelines[TD_TIMELINE_HOST].is_timed = true;

    exec->jobs = td_jobs_in(exec->memory->job_table, exec->spec, shape);
    exec->stage_table.words =
        td_zalloc(TD_MAX(td_stage_table_bytes(shape), td_ring_table_bytes(shape)));
    exec->uploads_read = td_calloc(td_stage_uploads(placement), sizeof(uint64_t));
    exec->visitors = td_calloc(shape->max_running, sizeof(td_row));
    exec->slot_jobs = td_calloc(shape->max_running, sizeof(uint64_t));
    return exec->stage_table.words && exec->uploads_read && exec->visitors && exec->slot_jobs &&
           td_step_init(&exec->step, exec->spec, shape) &&
           td_programs_init(&exec->programs, exec->memory);
}

tandem_status td_exec_create(const td_exec_memory *memory, td_trace *trace, td_exec **out,
                             tandem_error *err)
{
    *out = NULL;
    td_exec *exec = td_zalloc(sizeof(*exec));
    if (!exec)
        return td_fail_no_memory(err);
    exec->memory = memory;
    exec->spec = memory->spec;
    exec->trace = trace;
    if (!init(exec)) {
        td_exec_destroy(exec);
        return td_fail_no_memory(err);
    }
    if (trace)
        name_tracks(exec);
    *out = exec;
    return TANDEM_OK;
}

void td_exec_destroy(td_exec *exec)
{
    if (!exec)
        return;
    td_programs_destroy(&exec->programs);
    td_step_destroy(&exec->step);
    td_bytes_free(&exec->copies.list);
    td_free(exec->stage_table.words);
    td_free(exec->uploads_read);
    td_free(exec->visitors);
    td_free(exec->slot_jobs);
    td_free(exec);
}

const td_exec_counters *td_exec_counters_of(const td_exec *exec)
{
    return &exec->counters;
}

/* Every call gives a new serial, even if it had nothing to submit. */
static tandem_status close_call(td_timeline *timeline, uint64_t *serial, tandem_error *err)
{
    TD_TRY(td_timeline_skip(timeline, err));
    *serial = timeline->issued;
    return TANDEM_OK;
}

/* A request that was preempted may have left a job behind in the slot. */
static tandem_status prepare_host(td_exec *exec, const td_row *rows, uint32_t count,
                                  tandem_error *err)
{
    uint64_t job = exec->slot_jobs[rows->sequence->request.slot];
    TD_TRY(td_timeline_wait(&exec->timelines[TD_TIMELINE_HOST], job, true, err));
    td_jobs_prepare(&exec->jobs, rows, count);
    return TANDEM_OK;
}

static tandem_status prepare_main_rows(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    const td_row *rows = exec->step.rows;
    for (const td_entry *entry = plan->entries; entry < plan->entries + plan->entry_count;
         entry++) {
        uint32_t on_host = 0;
        for (uint32_t group = 0; group < exec->spec->group_count; group++)
            on_host += entry->request->kv.tables[group].on_host;
        if (!entry->is_visitor && !entry->streams && on_host)
            TD_TRY(prepare_host(exec, rows, entry->count, err));
        rows += entry->is_visitor ? 0 : entry->count;
    }
    return TANDEM_OK;
}

static tandem_status begin(void *self, const td_plan *plan, tandem_error *err)
{
    td_exec *exec = self;
    exec->begun++;
    for (uint32_t i = 0; i < exec->memory->placement.site_count; i++) {
        const td_device *device = exec->memory->sites[i].device;
        exec->has_step_table[i] = false;
        if (!device || !td_share_runs(exec->memory->sites[i].share))
            continue;
        exec->sites[i].earlier_steps = td_device_latest(device, TD_QUEUE_COMPUTE);
        exec->sites[i].moved = td_device_latest(device, TD_QUEUE_TRANSFER);
    }
    TD_TRY(td_copy_on_write(exec, plan, err));
    td_step_write(&exec->step, plan);
    return exec->step.has_host_rows ? prepare_main_rows(exec, plan, err) : TANDEM_OK;
}

/* For the main rows. */
static td_program_key step_key(const td_exec *exec, uint32_t first, uint32_t end)
{
    return (td_program_key){TD_PROGRAM_STEP,
                            first,
                            end,
                            .rows = exec->step.row_count,
                            .samples = *td_table_count(&exec->step.table, TD_LIST_SAMPLE),
                            .turn = td_turn(exec),
                            .upload = 1 + td_turn(exec)};
}

static td_program_key stage_key(const td_exec *exec, uint32_t stage)
{
    return step_key(exec, stage ? td_part(stage - 1, TD_PART_LEAVE) : TD_PART_EMBED,
                    td_part(stage, TD_PART_ENTER) + 1);
}

static tandem_status attend(void *self, const td_plan *plan, uint32_t layer, tandem_error *err)
{
    (void)plan;
    td_exec *exec = self;
    uint32_t part = td_part(layer, TD_PART_ATTEND);
    td_program_key key = step_key(exec, part, part + 1);
    key.rows = *td_table_count(&exec->step.table, TD_LIST_KV + exec->spec->layers[layer].group);
    if (key.rows)
        TD_TRY(td_run_pass(exec, key, "attend", layer, err));
    return td_stream_layer(exec, layer, err);
}

static bool may_trip_a_watchdog(const td_exec *exec)
{
    const td_placement *placement = &exec->memory->placement;
    const td_step *step = &exec->step;
    uint64_t macs = td_step_macs(exec->spec, step->row_count,
                                 *td_table_count(&step->table, TD_LIST_SAMPLE), step->device_reads);
    for (uint32_t site = 0; site < placement->site_count; site++) {
        uint64_t limit = placement->devices[site].max_submission_macs;
        if (limit && macs > limit)
            return true;
    }
    return false;
}

static tandem_status run_by_layer(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    for (uint32_t stage = 0; stage <= exec->spec->layer_count; stage++) {
        TD_TRY(td_run_pass(exec, stage_key(exec, stage), "dense", stage, err));
        if (stage < exec->spec->layer_count)
            TD_TRY(attend(exec, plan, stage, err));
    }
    TD_TRY(td_score_rows(exec, err));
    return td_run_head(exec, TD_PROGRAM_STEP, err);
}

static tandem_status whole(void *self, const td_plan *plan, uint64_t *serial, tandem_error *err)
{
    td_exec *exec = self;
    if (exec->step.streams || exec->step.scores || may_trip_a_watchdog(exec))
        TD_TRY(run_by_layer(exec, plan, err));
    else
        TD_TRY(td_run_pass(exec, step_key(exec, TD_PART_EMBED, td_head_part(exec->spec) + 1),
                           "whole step", 0, err));
    TD_TRY(td_fetch_logits(exec, plan, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static tandem_status admit_visitors(td_exec *exec, const td_stage_batch *batch, tandem_error *err)
{
    for (uint32_t i = 0; i < batch->visitor_count; i++) {
        td_sched_request *request = batch->visitors[i];
        td_row *row = &exec->visitors[request->slot];
        td_rows_describe(exec->spec, (td_sequence *)request, request->computed, 1, row);
        row->hand_off = exec->step.shape->max_rows + request->slot;
        TD_TRY(prepare_host(exec, row, 1, err));
    }
    return TANDEM_OK;
}

static tandem_status dense(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err)
{
    td_exec *exec = self;
    if (batch->stage == 0)
        TD_TRY(admit_visitors(exec, batch, err));
    td_stage_write(batch, &exec->step, exec->visitors, &exec->stage_table);

    td_program_key key = stage_key(exec, batch->stage);
    key.kind = batch->has_main ? TD_PROGRAM_STAGE : TD_PROGRAM_EXTRA;
    key.rows = *td_table_count(&exec->stage_table, TD_LIST_ROWS);
    key.upload = 1 + td_stage_upload(batch->stage, batch->has_main);
    for (td_list_id list = TD_LIST_UNPARK; list <= TD_LIST_PARK; list++)
        key.lists |= *td_table_count(&exec->stage_table, list) ? 1U << list : 0;
    if (key.rows)
        TD_TRY(
            td_run_pass(exec, key, batch->has_main ? "dense" : "extra dense", batch->stage, err));
    if (batch->has_main && batch->stage == exec->spec->layer_count)
        TD_TRY(td_score_rows(exec, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static uint32_t write_job(td_exec *exec, const td_stage_batch *batch, td_copy *out)
{
    uint32_t group = exec->spec->layers[batch->stage].group;
    const td_step *step = &exec->step;
    td_job_begin(&exec->jobs);
    for (uint32_t i = 0; batch->has_main && step->has_host_rows && i < step->row_count; i++) {
        if (td_host_attends(&step->rows[i], group))
            td_job_add(&exec->jobs, &step->rows[i], group);
    }
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        td_job_add(&exec->jobs, &exec->visitors[batch->visitors[i]->slot], group);
    return td_job_end(&exec->jobs, out);
}

static tandem_status run_job(td_exec *exec, uint32_t layer, uint32_t rows, const td_copy *select,
                             tandem_error *err)
{
    td_device *cpu = exec->memory->sites[TD_CPU_SITE].device;
    uint32_t part = td_part(layer, TD_PART_ATTEND);
    td_program *program;
    td_ticket selected;
    TD_TRY(td_programs_get(
        &exec->programs, (td_program_key){TD_PROGRAM_HOST, part, .end = part + 1}, &program, err));
    TD_TRY(td_device_copy(cpu, TD_QUEUE_COMPUTE, select, 1, (td_ticket){0}, &selected, err));
    TD_TRY(td_timeline_run(&exec->timelines[TD_TIMELINE_HOST], cpu, program, selected,
                           (td_label){"attend", TD_TRACE_HOST_ATTENTION, layer, rows}, err));

    td_timeline *device = &exec->timelines[TD_TIMELINE_DEVICE];
    exec->counters.host_jobs++;
    exec->counters.overlapped_jobs +=
        td_timeline_wait(device, device->issued, false, NULL) == TANDEM_E_TIMEOUT;
    return TANDEM_OK;
}

static tandem_status host_attend(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    td_exec *exec = self;
    td_timeline *timeline = &exec->timelines[TD_TIMELINE_HOST];
    td_copy select;
    uint32_t rows = write_job(exec, batch, &select);
    TD_TRY(rows ? run_job(exec, batch->stage, rows, &select, err)
                : td_timeline_skip(timeline, err));
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        exec->slot_jobs[batch->visitors[i]->slot] = timeline->issued;
    *serial = timeline->issued;
    return TANDEM_OK;
}

static tandem_status head(void *self, const td_plan *plan, uint64_t *serial, tandem_error *err)
{
    td_exec *exec = self;
    td_table_clear(&exec->stage_table);
    td_samples_write(plan, &exec->stage_table);
    TD_TRY(td_run_head(exec, TD_PROGRAM_STAGE, err));
    TD_TRY(td_fetch_logits(exec, plan, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static tandem_status move(void *self, const td_plan *plan, td_tier side, td_tier to,
                          uint64_t *serial, tandem_error *err)
{
    td_exec *exec = self;
    TD_TRY(td_migrate(exec, plan, side, to, err));
    return close_call(
        &exec->timelines[side == TD_TIER_DEVICE ? TD_TIMELINE_BUS : TD_TIMELINE_HOST_COPY], serial,
        err);
}

static tandem_status end(void *self, const td_plan *plan, tandem_error *err)
{
    td_exec *exec = self;
    td_read_samples(exec, plan, exec->ended++ % TD_MAX_STEPS_IN_FLIGHT);
    for (uint32_t i = 0; i < plan->migration_count; i++)
        exec->counters.pages_moved_to[plan->migrations[i].move.to.tier]++;
    if (!exec->trace)
        return TANDEM_OK;
    for (td_timeline_id id = 0; id < TD_TIMELINES; id++)
        TD_TRY(td_timeline_trace(&exec->timelines[id], err));
    td_trace_add(exec->trace, &(td_slice){td_schedule_name(plan->schedule),
                                          TD_TRACE_STEPS,
                                          plan->started_ns,
                                          plan->started_ns + plan->actual_ns,
                                          {{"predicted_ns", plan->predicted_ns},
                                           {"actual_ns", plan->actual_ns},
                                           {"requests", plan->entry_count},
                                           {"main_rows", plan->main.rows},
                                           {"migrations", plan->migration_count}}});
    return TANDEM_OK;
}

static tandem_status wait(void *self, td_mark mark, bool blocks, uint64_t *busy_ns,
                          tandem_error *err)
{
    td_exec *exec = self;
    if (exec->trace)
        td_timeline_poll(&exec->timelines[TD_TIMELINE_BUS]);
    TD_TRY(td_timeline_wait(&exec->timelines[mark.timeline], mark.serial, blocks, err));
    if (busy_ns)
        *busy_ns = td_timeline_busy_ns(&exec->timelines[mark.timeline], mark.serial);
    return TANDEM_OK;
}

static uint64_t now_ns(void *self)
{
    (void)self;
    return td_now_ns();
}

const td_machine td_exec_machine = {
    .begin = begin,
    .whole = whole,
    .dense = dense,
    .attend = attend,
    .host_attend = host_attend,
    .head = head,
    .move = move,
    .end = end,
    .wait = wait,
    .now_ns = now_ns,
};
