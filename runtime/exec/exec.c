/* The machine's calls, which sched/order.h specifies. */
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
    exec->draw_table.words = td_zalloc(td_draw_table_bytes(exec->spec, shape));
    exec->uploads_read = td_calloc(td_stage_uploads(placement), sizeof(uint64_t));
    exec->visitors = td_calloc(shape->max_running, sizeof(td_row));
    exec->slot_jobs = td_calloc(shape->max_running, sizeof(uint64_t));
    for (size_t turn = 0; turn < TD_COUNT(exec->outputs); turn++) {
        exec->outputs[turn].rows = td_calloc(shape->max_rows, sizeof(td_output_row));
        if (!exec->outputs[turn].rows)
            return false;
    }
    return td_uploader_init(&exec->uploader, exec->memory) && exec->stage_table.words &&
           exec->draw_table.words && exec->uploads_read && exec->visitors && exec->slot_jobs &&
           td_step_init(&exec->step, placement) && td_programs_init(&exec->programs, exec->memory);
}

/* The zeros come from a table's upload, which is not yet in use. */
static tandem_status clear_arrivals(td_exec *exec, uint32_t index, tandem_error *err)
{
    const td_site *site = &exec->memory->sites[index];
    td_span zeros = site->step_uploads[0], arrivals = site->at.arrivals;
    if (index == TD_CPU_SITE || !arrivals.buffer)
        return TANDEM_OK;
    memset(td_span_mapped(zeros), 0, TD_MIN(zeros.size, arrivals.size));
    for (uint64_t done = 0; done < arrivals.size; done += zeros.size) {
        td_copy copy = {zeros.buffer, arrivals.buffer, zeros.offset, arrivals.offset + done,
                        TD_MIN(zeros.size, arrivals.size - done)};
        td_ticket ticket;
        TD_TRY(td_device_copy(site->device, TD_QUEUE_TRANSFER, &copy, 1, (td_ticket){0}, &ticket,
                              err));
        TD_TRY(td_device_wait(site->device, ticket, TD_FOREVER, err));
    }
    return TANDEM_OK;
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
    exec->graph = memory->graph;
    exec->trace = trace;
    tandem_status status = init(exec) ? td_expert_cache_init(exec, err) : td_fail_no_memory(err);
    for (uint32_t i = 0; !status && i < memory->placement.site_count; i++)
        status = clear_arrivals(exec, i, err);
    if (status) {
        td_exec_destroy(exec);
        return status;
    }
    for (uint32_t i = 0; i < memory->placement.site_count; i++) {
        if (memory->sites[i].device)
            td_follow_transfers(exec, i); /* of the weights, and those zeros */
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
    td_expert_cache_destroy(&exec->experts);
    td_uploader_destroy(&exec->uploader);
    td_bytes_free(&exec->copies.list);
    td_bytes_free(&exec->for_workers.list);
    td_free(exec->stage_table.words);
    td_free(exec->draw_table.words);
    td_free(exec->uploads_read);
    td_free(exec->visitors);
    td_free(exec->slot_jobs);
    for (size_t turn = 0; turn < TD_COUNT(exec->outputs); turn++)
        td_free(exec->outputs[turn].rows);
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

static tandem_status begin(void *self, const td_plan *plan, tandem_error *err)
{
    td_exec *exec = self;
    exec->begun++;
    for (uint32_t i = 0; i < exec->memory->placement.site_count; i++) {
        const td_site *site = &exec->memory->sites[i];
        exec->sites[i].has_step_table = false;
        if (!site->device || !td_share_runs(site->share))
            continue;
        exec->sites[i].earlier_steps = td_device_latest(site->device, TD_QUEUE_COMPUTE);
        exec->sites[i].earlier_moves = exec->sites[i].latest_move;
    }
    TD_TRY(td_expert_cache_begin(exec, plan, err));
    td_step_write(&exec->step, plan);
    exec->step.streams_weights =
        td_streams_weights(&exec->memory->placement, exec->step.row_count, plan->is_whole);
    if (exec->step.streams_weights && td_stages_of(plan, exec->graph->attention_count).first == 0)
        td_abandon_slots(&exec->uploader);
    if (td_is_mtp_head(exec->spec))
        TD_TRY(td_bring_given_rows(exec, err));
    if (plan->is_whole) /* another step's outputs depend on how far its visitors get */
        td_list_outputs(exec, plan);
    return exec->step.has_host_rows ? td_prepare_main_rows(exec, plan, err) : TANDEM_OK;
}

/* Segments for the main rows of a stage, from the step table. */
static td_program_key step_key(const td_exec *exec, uint32_t stage, uint32_t first, uint32_t end)
{
    td_program_key key = {.kind = TD_PROGRAM_STEP,
                          .first = first,
                          .end = end,
                          .rows = td_main_rows_in(&exec->step, stage).count,
                          .outputs = *td_table_count(&exec->step.table, TD_LIST_SAMPLE),
                          .decodes = exec->step.decode_rows,
                          .has_lone_rows = exec->step.has_lone_rows,
                          .turn = td_turn(exec),
                          .upload = td_turn(exec),
                          .streams_weights = td_stage_streams_weights(&exec->step, stage)};
    if (td_is_narrowed(&exec->step, stage)) {
        key.decodes = key.rows;
        key.has_lone_rows = true;
        key.lists = td_list_bit(TD_LIST_TAIL_ROWS);
        if (*td_table_count(&exec->step.table, TD_LIST_NARROW))
            key.lists |= td_list_bit(TD_LIST_NARROW);
    }
    return key;
}

static td_program_key stage_key(const td_exec *exec, uint32_t stage)
{
    return step_key(exec, stage, td_stage_first_segment(exec->graph, stage),
                    td_stage_end_segment(exec->graph, stage));
}

static tandem_status attend(void *self, const td_plan *plan, uint32_t stage, tandem_error *err)
{
    (void)plan;
    td_exec *exec = self;
    uint32_t segment = exec->graph->attentions[stage];
    uint32_t group = exec->spec->layers[td_layer_after_stage(exec->graph, stage)].group;
    td_program_key key = step_key(exec, stage, segment, segment + 1);
    td_list_id first_list = td_is_narrowed(&exec->step, stage) ? TD_LIST_TAIL_KV : TD_LIST_KV;
    key.rows = *td_table_count(&exec->step.table, first_list + group);
    if (key.rows)
        TD_TRY(td_run_pass(exec, key, "attend", stage, err));

    /* Rings keep this thread in step with the device, so it could not upload ahead after them. */
    if (key.streams_weights && exec->step.streams)
        TD_TRY(td_fill_slots_from(exec, exec->graph->segments[segment].layer, err));
    return td_stream_pages(exec, stage, err);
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

static tandem_status run_stages(td_exec *exec, const td_plan *plan, td_stages stages,
                                tandem_error *err)
{
    for (uint32_t stage = stages.first; stage < stages.end; stage++) {
        td_program_key key = stage_key(exec, stage);
        if (key.rows == 0) /* none goes on into the tail */
            break;
        TD_TRY(td_run_pass(exec, key, "dense", stage, err));
        if (stage < exec->graph->attention_count)
            TD_TRY(attend(exec, plan, stage, err));
    }
    return TANDEM_OK;
}

/* All of a whole step, or a leg's part of it. */
static tandem_status run_by_stage(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    td_stages stages = td_stages_of(plan, exec->graph->attention_count);
    if (stages.first > 0)
        TD_TRY(td_resume_rows(exec, err));
    TD_TRY(run_stages(exec, plan, stages, err));
    if (td_pauses(plan))
        return td_pause_rows_after(exec, stages.end - 1, err);
    return td_run_head(exec, plan, err);
}

static tandem_status run_at_once(td_exec *exec, tandem_error *err)
{
    const td_graph *graph = exec->graph;
    uint32_t end = graph->segment_count, tail = graph->tail_stage;
    uint32_t cut = exec->step.narrows ? td_stage_first_segment(graph, tail) : end;
    TD_TRY(td_run_pass(exec, step_key(exec, 0, 0, cut), "whole step", 0, err));
    if (exec->step.tail.count)
        TD_TRY(td_run_pass(exec, step_key(exec, tail, cut, end), "tail", tail, err));
    return td_fetch_logits(exec, err);
}

/* Usually one program and one submission. */
static tandem_status whole(void *self, const td_plan *plan, uint64_t *serial, tandem_error *err)
{
    td_exec *exec = self;
    bool head_runs_once = exec->outputs[td_turn(exec)].count <= td_max_outputs(exec->step.shape);
    if (td_leg_of(plan) || exec->step.streams || !head_runs_once || may_trip_a_watchdog(exec))
        TD_TRY(run_by_stage(exec, plan, err));
    else
        TD_TRY(run_at_once(exec, err));
    if (!td_pauses(plan))
        TD_TRY(td_vacate_slots(exec, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static tandem_status dense(void *self, const td_stage_batch *batch, uint64_t *serial,
                           tandem_error *err)
{
    td_exec *exec = self;
    if (batch->stage == 0)
        TD_TRY(td_prepare_visitors(exec, batch, err));
    td_stage_write(batch, &exec->step, exec->visitors, &exec->stage_table);

    td_program_key key = stage_key(exec, batch->stage);
    key.kind = batch->has_main ? TD_PROGRAM_STAGE : TD_PROGRAM_SIDE;
    key.rows = *td_table_count(&exec->stage_table, TD_LIST_ROWS);
    key.upload = td_stage_upload(batch->stage, batch->has_main);
    key.lists = 0;
    if (!batch->has_main)
        key.streams_weights = false;
    for (td_list_id list = TD_LIST_NARROW; list <= TD_LIST_PARK; list++) {
        if (*td_table_count(&exec->stage_table, list))
            key.lists |= td_list_bit(list);
    }
    if (key.rows)
        TD_TRY(
            td_run_pass(exec, key, batch->has_main ? "dense" : "extra dense", batch->stage, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static tandem_status host_attend(void *self, const td_stage_batch *batch, uint64_t *serial,
                                 tandem_error *err)
{
    td_exec *exec = self;
    TD_TRY(td_attend_on_host(exec, batch, err));
    *serial = exec->timelines[TD_TIMELINE_HOST].issued;
    return TANDEM_OK;
}

static tandem_status head(void *self, const td_plan *plan, uint64_t *serial, tandem_error *err)
{
    td_exec *exec = self;
    td_list_outputs(exec, plan);
    TD_TRY(td_run_head(exec, plan, err));
    TD_TRY(td_vacate_slots(exec, err));
    return close_call(&exec->timelines[TD_TIMELINE_DEVICE], serial, err);
}

static tandem_status draw(void *self, const td_plan *plan, uint64_t *serial, tandem_error *err)
{
    (void)plan;
    td_exec *exec = self;
    TD_TRY(td_draw_late(exec, err));
    *serial = exec->timelines[TD_TIMELINE_DEVICE].issued;
    return TANDEM_OK;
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
    td_deliver_outputs(exec, exec->ended++ % TD_MAX_STEPS_IN_FLIGHT);
    for (uint32_t i = 0; i < plan->migration_count; i++) {
        const td_page_move *moved = &plan->migrations[i].move;
        if (moved->group == TD_STATE_GROUP)
            exec->counters.snapshots_moved_to[moved->to.tier]++;
        else
            exec->counters.pages_moved_to[moved->to.tier]++;
    }
    if (!exec->trace)
        return TANDEM_OK;
    for (td_timeline_id id = 0; id < TD_TIMELINES; id++)
        TD_TRY(td_timeline_trace(&exec->timelines[id], err));
    td_trace_add(exec->trace, &(td_slice){td_schedule_name(plan->schedule),
                                          TD_TRACE_STEPS,
                                          plan->result.started_ns,
                                          plan->result.started_ns + plan->result.duration_ns,
                                          {{"predicted_ns", plan->predicted_ns},
                                           {"actual_ns", plan->result.duration_ns},
                                           {"requests", plan->entry_count},
                                           {"main_rows", plan->main.rows},
                                           {"migrations", plan->migration_count},
                                           {"drafts", plan->drafts.count}}});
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
    .draw = draw,
};
