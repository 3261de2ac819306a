/* Running a range of parts, each on its site. A device can wait only for its own work, so rows
 * cross to another through the host, which waits for them. */
#include "exec/internal.h"

typedef enum cargo {
    RESIDUAL,
    DELTA,
    NORMED,
    SCORES,
} cargo;

static td_rows rows_of(const td_site *site, const td_program_key *key, cargo kind)
{
    const td_activations *at = key->kind == TD_PROGRAM_EXTRA ? &site->side : &site->at;
    return (td_rows[]){at->residual, at->delta, at->normed, at->scores}[kind];
}

/* Migrated pages are complete by now, but only this makes them visible to the other queue. */
static td_ticket take_moved(td_exec *exec, uint32_t site)
{
    td_ticket moved = exec->sites[site].moved;
    exec->sites[site].moved = (td_ticket){0};
    return moved;
}

tandem_status td_copy_on_site(td_exec *exec, uint32_t site, const char *name, tandem_error *err)
{
    td_ticket after = exec->copies.list.size ? take_moved(exec, site) : (td_ticket){0};
    return td_timeline_copy(&exec->timelines[TD_TIMELINE_DEVICE], exec->memory->sites[site].device,
                            &exec->copies, after, (td_label){name, .track = td_kernel_track(site)},
                            err);
}

/* Carries the kinds of rows from `first` to `last`. */
static tandem_status carry(td_exec *exec, const td_program_key *key, cargo first, cargo last,
                           uint32_t from, uint32_t to, tandem_error *err)
{
    if (from == to)
        return TANDEM_OK;
    const td_site *source = &exec->memory->sites[from], *target = &exec->memory->sites[to];
    for (cargo kind = first; kind <= last; kind++)
        td_copies_add(&exec->copies, td_rows_range(rows_of(source, key, kind), 0, key->rows),
                      source->outboxes[kind - first]);
    TD_TRY(td_copy_on_site(exec, from, "rows out", err));

    /* The timeline is in order, so whatever read the inboxes before is done too. */
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));
    for (cargo kind = first; kind <= last; kind++) {
        td_span rows = td_rows_range(rows_of(target, key, kind), 0, key->rows);
        td_span inbox = td_subspan(target->inboxes[kind - first], 0, rows.size);
        memcpy(td_span_mapped(inbox), td_span_mapped(source->outboxes[kind - first]), rows.size);
        td_copies_add(&exec->copies, inbox, rows);
    }
    return td_copy_on_site(exec, to, "rows in", err);
}

/* Where the residual is before an ENTER part. */
static uint32_t residual_site(const td_placement *placement, uint32_t part)
{
    return td_site_of(placement, TD_SUB_OR_ZERO(part, TD_LAYER_PARTS));
}

static bool starts_leg(const td_placement *placement, uint32_t part)
{
    uint32_t site = td_site_of(placement, part);
    return site != td_site_of(placement, part - 1) ||
           (td_part_kind_of(part) == TD_PART_ENTER && site != residual_site(placement, part));
}

/* Brings what a part that starts a leg reads. That is always ENTER or EXPERTS. */
static tandem_status cross(td_exec *exec, const td_program_key *key, uint32_t part,
                           tandem_error *err)
{
    const td_placement *placement = &exec->memory->placement;
    uint32_t to = td_site_of(placement, part), before = td_site_of(placement, part - 1);
    if (td_part_kind_of(part) == TD_PART_EXPERTS)
        return carry(exec, key, NORMED, SCORES, before, to, err);
    if (td_part_layer(part) == 0)
        return carry(exec, key, RESIDUAL, RESIDUAL, before, to, err);
    if (residual_site(placement, part) == before)
        return carry(exec, key, RESIDUAL, DELTA, before, to, err);
    TD_TRY(carry(exec, key, RESIDUAL, RESIDUAL, residual_site(placement, part), to, err));
    return carry(exec, key, DELTA, DELTA, before, to, err);
}

/* Without direct access the CPU's results are copied in, each to the row that it is merged into. */
static void add_partials_up(td_exec *exec, const td_site *site, uint32_t *uploaded)
{
    td_rows up = {site->partials_up.on[TD_TIER_DEVICE], site->spare_partials.stride};
    const uint32_t *record = td_table_records(&exec->stage_table, TD_LIST_MERGE);
    for (uint32_t i = 0; i < *td_table_count(&exec->stage_table, TD_LIST_MERGE); i++) {
        td_copies_add(&exec->copies, td_rows_range(up, record[TD_MERGE_FROM], 1),
                      td_rows_range(site->spare_partials, record[TD_MERGE_TO], 1));
        uploaded[record - exec->stage_table.words + TD_MERGE_FROM] = record[TD_MERGE_TO];
        record += TD_MERGE_WORDS;
    }
}

static tandem_status copy_qkv_down(td_exec *exec, uint32_t index, tandem_error *err)
{
    const td_site *site = &exec->memory->sites[index];
    td_rows down = {site->qkv_down.on[TD_TIER_DEVICE], site->at.qkv.stride};
    const uint32_t *record = td_table_records(&exec->stage_table, TD_LIST_HAND_OFF);
    for (uint32_t i = 0; i < *td_table_count(&exec->stage_table, TD_LIST_HAND_OFF); i++) {
        td_copies_add(&exec->copies, td_rows_range(site->at.qkv, record[TD_MOVE_FROM], 1),
                      td_rows_range(down, record[TD_MOVE_TO], 1));
        record += TD_MOVE_WORDS;
    }
    return td_copy_on_site(exec, index, "hand-off", err);
}

/* Puts the table in its upload. Unless the program can load it from there, it is copied now. */
static tandem_status upload_table(td_exec *exec, uint32_t index, td_program_key *leg,
                                  tandem_error *err)
{
    const td_site *site = &exec->memory->sites[index];
    bool is_step = leg->kind == TD_PROGRAM_STEP;
    const td_table *table = is_step ? &exec->step.table : &exec->stage_table;
    td_span upload = (is_step ? site->step_uploads : site->stage_uploads)[leg->upload - 1];
    upload.size = table->used * sizeof(uint32_t);
    *td_table_count(table, TD_LIST_LOAD) = TD_DIV_UP(table->used, TD_TABLE_ROW_WORDS);
    memcpy(td_span_mapped(upload), table->words, upload.size);
    if (site->is_direct)
        return TANDEM_OK;

    leg->upload = 0;
    td_copies_add(&exec->copies, upload, is_step ? site->step_table : site->stage_table);
    if (leg->lists >> TD_LIST_MERGE & 1 && td_part_kind_of(leg->first) == TD_PART_LEAVE)
        add_partials_up(exec, site, td_span_mapped(upload));
    return td_copy_on_site(exec, index, "table", err);
}

static tandem_status run_leg(td_exec *exec, td_program_key leg, bool *has_table, td_label label,
                             tandem_error *err)
{
    uint32_t index = td_site_of(&exec->memory->placement, leg.first);
    if (has_table[index])
        leg.upload = 0;
    else
        TD_TRY(upload_table(exec, index, &leg, err));
    has_table[index] = true;

    td_program *program;
    TD_TRY(td_programs_get(&exec->programs, leg, &program, err));
    label.track = td_kernel_track(index);
    return td_timeline_run(&exec->timelines[TD_TIMELINE_DEVICE], exec->memory->sites[index].device,
                           program, take_moved(exec, index), label, err);
}

tandem_status td_run_pass(td_exec *exec, td_program_key key, const char *name, uint32_t stage,
                          tandem_error *err)
{
    const td_placement *placement = &exec->memory->placement;
    td_timeline *timeline = &exec->timelines[TD_TIMELINE_DEVICE];
    bool is_step = key.kind == TD_PROGRAM_STEP, is_multi_device = td_is_multi_device(placement);
    bool has_stage_table[TD_MAX_SITES] = {false};
    if (!is_step)
        TD_TRY(td_timeline_wait(timeline, exec->uploads_read[key.upload - 1], true, err));

    td_program_key leg = key;
    for (; leg.first < key.end; leg.first = leg.end) {
        leg.end = is_multi_device ? leg.first + 1 : key.end;
        while (leg.end < key.end && !starts_leg(placement, leg.end))
            leg.end++;
        if (leg.first > key.first)
            TD_TRY(cross(exec, &key, leg.first, err));
        TD_TRY(run_leg(exec, leg, is_step ? exec->has_step_table : has_stage_table,
                       (td_label){name, .stage = stage, .rows = key.rows}, err));
    }
    if (is_step)
        return TANDEM_OK;
    exec->uploads_read[key.upload - 1] = timeline->issued;
    uint32_t last = td_site_of(placement, key.end - 1);
    return exec->memory->sites[last].is_direct ? TANDEM_OK : copy_qkv_down(exec, last, err);
}
