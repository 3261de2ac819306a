/* The CPU's attention to host pages. A *job* is one layer's ATTENTION segment for some rows, run by
 * the CPU device on the host pool. It reads Q, K and V where the GPU handed them off, and leaves
 * its partials where the GPU's next stage merges them (layout/memory.h). */
#include "exec/internal.h"

/* For consecutive rows of one request. One that was preempted may have left a job in the slot. */
static tandem_status prepare(td_exec *exec, const td_row *rows, uint32_t count, tandem_error *err)
{
    uint64_t job = exec->slot_jobs[rows->sequence->request.slot];
    TD_TRY(td_timeline_wait(&exec->timelines[TD_TIMELINE_HOST], job, true, err));
    td_jobs_prepare(&exec->jobs, rows, count);
    return TANDEM_OK;
}

static bool has_host_pages(const td_exec *exec, const td_sched_request *request)
{
    for (uint32_t group = 0; group < exec->spec->group_count; group++) {
        if (request->kv.tables[group].on_host)
            return true;
    }
    return false;
}

tandem_status td_prepare_main_rows(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    const td_row *rows = exec->step.rows;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->is_visitor)
            continue;
        if (!e->streams && has_host_pages(exec, e->request))
            TD_TRY(prepare(exec, rows, e->count, err));
        rows += e->count;
    }
    return TANDEM_OK;
}

tandem_status td_prepare_visitors(td_exec *exec, const td_stage_batch *batch, tandem_error *err)
{
    for (uint32_t i = 0; i < batch->visitor_count; i++) {
        const td_sched_request *request = batch->visitors[i];
        td_row *row = &exec->visitors[request->slot];
        td_rows_describe(exec->spec, request->sequence, request->computed, 1, row);
        row->hand_off = exec->step.shape->max_rows + request->slot;
        TD_TRY(prepare(exec, row, 1, err));
    }
    return TANDEM_OK;
}

/* Returns the job's rows, as td_job_end() does. */
static uint32_t write_job(td_exec *exec, const td_stage_batch *batch, td_copy *select)
{
    uint32_t group = exec->spec->layers[td_layer_after_stage(exec->graph, batch->stage)].group;
    const td_step *step = &exec->step;
    td_main_rows main = td_main_rows_in(step, batch->stage);
    td_job_begin(&exec->jobs);
    for (uint32_t i = 0; batch->has_main && step->has_host_rows && i < main.count; i++) {
        if (td_host_attends(&main.rows[i], group))
            td_job_add(&exec->jobs, &main.rows[i], group);
    }
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        td_job_add(&exec->jobs, &exec->visitors[batch->visitors[i]->slot], group);
    return td_job_end(&exec->jobs, select);
}

static tandem_status run_job(td_exec *exec, uint32_t stage, uint32_t rows, const td_copy *select,
                             tandem_error *err)
{
    td_device *cpu = exec->memory->sites[TD_CPU_SITE].device;
    uint32_t segment = exec->graph->attentions[stage];
    td_program_key key = {.kind = TD_PROGRAM_HOST, .first = segment, .end = segment + 1};
    td_program *program;
    td_ticket selected;
    TD_TRY(td_programs_get(&exec->programs, key, &program, err));
    TD_TRY(td_device_copy(cpu, TD_QUEUE_COMPUTE, select, 1, (td_ticket){0}, &selected, err));
    TD_TRY(td_timeline_run(&exec->timelines[TD_TIMELINE_HOST], cpu, program, selected,
                           (td_label){"attend", TD_TRACE_HOST_ATTENTION, stage, rows}, err));

    td_timeline *device = &exec->timelines[TD_TIMELINE_DEVICE];
    exec->counters.host_jobs++;
    if (td_timeline_wait(device, device->issued, false, NULL) == TANDEM_E_TIMEOUT)
        exec->counters.overlapped_jobs++;
    return TANDEM_OK;
}

tandem_status td_attend_on_host(td_exec *exec, const td_stage_batch *batch, tandem_error *err)
{
    td_timeline *timeline = &exec->timelines[TD_TIMELINE_HOST];
    td_copy select;
    uint32_t rows = write_job(exec, batch, &select);
    if (rows)
        TD_TRY(run_job(exec, batch->stage, rows, &select, err));
    else
        TD_TRY(td_timeline_skip(timeline, err));
    for (uint32_t i = 0; i < batch->visitor_count; i++)
        exec->slot_jobs[batch->visitors[i]->slot] = timeline->issued;
    return TANDEM_OK;
}
