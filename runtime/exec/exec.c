/* The order of a step's pieces. */
#include "exec/exec.h"

#include "exec/mover.h"
#include "exec/programs.h"

struct td_exec {
    const td_exec_memory *memory;
    td_device *device, *cpu;
    td_table_writer *writer;
    td_programs programs;
    td_mover mover;
    uint32_t submitted, finished; /* steps; each uses the buffers of its number's parity */
    td_ticket ends[TD_MAX_STEPS_IN_FLIGHT];
    td_exec_counters counters;
};

tandem_status td_exec_create(td_weights *const weights[TD_TIERS], const td_exec_memory *memory,
                             const td_kv *kv, td_device *device, td_device *cpu, td_exec **out,
                             tandem_error *err)
{
    *out = NULL;
    td_exec *exec = td_zalloc(sizeof(*exec));
    if (!exec)
        return td_fail_no_memory(err);
    *exec = (td_exec){
        .memory = memory,
        .device = device,
        .cpu = cpu,
        .writer = td_table_writer_create(memory->spec, &memory->shape, kv),
        .programs = {.weights = {weights[TD_TIER_DEVICE], weights[TD_TIER_HOST]},
                     .memory = memory,
                     .devices = {device, cpu}},
        .mover = {.memory = memory, .devices = {device, cpu}},
    };
    if (!exec->writer || !td_programs_init(&exec->programs)) {
        td_exec_destroy(exec);
        return td_fail_no_memory(err);
    }
    *out = exec;
    return TANDEM_OK;
}

void td_exec_destroy(td_exec *exec)
{
    if (!exec)
        return;
    td_programs_destroy(&exec->programs);
    td_bytes_free(&exec->mover.copies);
    td_free(exec->writer);
    td_free(exec);
}

/* The device's attention is queued before anything waits, so it runs while the CPU attends. */
static tandem_status run_layer(td_exec *exec, const td_step_summary *step, uint32_t layer,
                               tandem_error *err)
{
    const td_ticket none = {0};
    const uint32_t *rows = step->attending[layer];
    td_ticket dense, attend, host;
    TD_TRY(td_programs_run(&exec->programs, (td_piece){TD_PIECE_DENSE, .stage = layer}, step, none,
                           &dense, err));
    if (rows[TD_TIER_DEVICE])
        TD_TRY(td_programs_run(&exec->programs, (td_piece){TD_PIECE_ATTEND, .stage = layer}, step,
                               none, &attend, err));
    if (!rows[TD_TIER_HOST])
        return TANDEM_OK;

    TD_TRY(td_device_wait(exec->device, dense, UINT64_MAX, err));
    bool overlaps =
        rows[TD_TIER_DEVICE] && td_device_wait(exec->device, attend, 0, NULL) == TANDEM_E_TIMEOUT;
    TD_TRY(td_programs_run(&exec->programs, (td_piece){TD_PIECE_HOST_ATTEND, .stage = layer}, step,
                           none, &host, err));
    exec->counters.shared_layers += rows[TD_TIER_DEVICE] > 0;
    exec->counters.overlapped_layers += overlaps;
    return td_device_wait(exec->cpu, host, UINT64_MAX, err);
}

static tandem_status run_by_layer(td_exec *exec, const td_step_summary *step, uint32_t turn,
                                  td_ticket after, tandem_error *err)
{
    const td_ticket none = {0};
    uint32_t layers = exec->memory->spec->layer_count;
    td_ticket *end = &exec->ends[turn];
    TD_TRY(td_programs_run(&exec->programs, (td_piece){TD_PIECE_LOAD, .turn = turn}, step, after,
                           end, err));
    for (uint32_t layer = 0; layer < layers; layer++)
        TD_TRY(run_layer(exec, step, layer, err));
    TD_TRY(td_programs_run(&exec->programs, (td_piece){TD_PIECE_DENSE, .stage = layers}, step, none,
                           end, err));
    return td_programs_run(&exec->programs, (td_piece){TD_PIECE_HEAD, .turn = turn}, step, none,
                           end, err);
}

tandem_status td_exec_submit(td_exec *exec, const td_plan *step, tandem_error *err)
{
    const td_exec_memory *memory = exec->memory;
    uint32_t turn = exec->submitted++ % TD_MAX_STEPS_IN_FLIGHT;

    /* Earlier migrations are complete, but only this makes their pages visible to the other queue.
     */
    td_ticket migrated = td_device_latest(exec->device, TD_QUEUE_TRANSFER);
    TD_TRY(td_mover_begin(&exec->mover, step, err));
    exec->ends[turn] = (td_ticket){0};
    if (step->entry_count == 0)
        return TANDEM_OK;

    const td_step_summary *summary =
        td_table_write(exec->writer, step, td_span_mapped(memory->table_uploads[turn]),
                       exec->cpu ? td_span_mapped(memory->tables[TD_TIER_HOST]) : NULL);
    for (td_tier tier = 0; tier < TD_TIERS; tier++)
        exec->counters.decode_reads[tier] += summary->decode_reads[tier];
    exec->counters.split_steps += summary->uses_host;
    exec->counters.device_only_steps += !summary->uses_host;
    uint64_t limit = exec->device->info.max_submission_macs;
    uint64_t macs =
        td_step_macs(memory->spec, summary->rows, summary->samples, summary->device_reads);
    if (summary->uses_host || (limit && macs > limit))
        return run_by_layer(exec, summary, turn, migrated, err);
    return td_programs_run(&exec->programs, (td_piece){TD_PIECE_WHOLE, .turn = turn}, summary,
                           migrated, &exec->ends[turn], err);
}

tandem_status td_exec_finish(td_exec *exec, const td_plan *step, tandem_error *err)
{
    const td_exec_memory *memory = exec->memory;
    uint32_t turn = exec->finished++ % TD_MAX_STEPS_IN_FLIGHT;
    TD_TRY(td_mover_finish(&exec->mover, step, err));
    TD_TRY(td_device_wait(exec->device, exec->ends[turn], UINT64_MAX, err));
    for (uint32_t i = 0; i < step->migration_count; i++)
        exec->counters.pages_moved_to[step->migrations[i].move.to.tier]++;

    const uint32_t *sampled = td_span_mapped(memory->sampled[turn]);
    td_rows rows =
        memory->host_logits.span.buffer ? memory->host_logits : memory->at[TD_TIER_DEVICE].logits;
    const float *logits = td_span_mapped(rows.span);
    for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
         entry++) {
        if (!td_entry_samples(entry))
            continue;
        td_sequence_of(entry)->sampled = *sampled++;
        td_sequence_of(entry)->logits = logits;
        logits += rows.stride;
    }
    return TANDEM_OK;
}

const td_exec_counters *td_exec_counters_of(const td_exec *exec)
{
    return &exec->counters;
}
