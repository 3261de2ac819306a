/* Running a range of segments, each on its site. Neighbouring segments on one site are one program.
 *
 * A new program starts at every segment that has an input on another site, and the graph says which
 * those are. A device can wait only for its own work, so such rows *cross* through the host:
 *
 *   source's rows -> its outbox -> (this thread waits, and copies) -> target's inbox -> its rows
 *
 * A site whose kernels cannot use host memory (td_site.is_direct) also needs copies here: of its
 * table, of the CPU's partials, and of the rows that it hands off. */
#include "exec/internal.h"

/* Only this ticket makes migrated pages, and a slot's weights, visible to the other queue. */
static td_ticket take_earlier_moves(td_exec *exec, uint32_t site)
{
    td_ticket moves = exec->sites[site].earlier_moves;
    exec->sites[site].earlier_moves = (td_ticket){0};
    return moves;
}

tandem_status td_copy_on_site(td_exec *exec, uint32_t site, const char *name, tandem_error *err)
{
    td_ticket after = exec->copies.list.size ? take_earlier_moves(exec, site) : (td_ticket){0};
    return td_timeline_copy(&exec->timelines[TD_TIMELINE_DEVICE], exec->memory->sites[site].device,
                            &exec->copies, after, (td_label){name, .track = td_kernel_track(site)},
                            err);
}

/* Adds the copies of the key's rows of each activation in `set`: from the site to its outbox, or
 * from its inbox. */
static void add_mail(td_exec *exec, const td_program_key *key, const td_site *site,
                     td_activation_set set, bool is_leaving)
{
    const td_activations *at = key->kind == TD_PROGRAM_SIDE ? &site->side : &site->at;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (!(set & td_activation_bit(a)))
            continue;
        td_span own = td_rows_range(at->rows[a], 0, key->rows);
        if (is_leaving)
            td_copies_add(&exec->copies, own,
                          td_packed_rows(at, set, key->rows, site->outbox, a).span);
        else
            td_copies_add(&exec->copies, td_packed_rows(at, set, key->rows, site->inbox, a).span,
                          own);
    }
}

static tandem_status carry(td_exec *exec, const td_program_key *key, td_activation_set set,
                           uint32_t from, uint32_t to, tandem_error *err)
{
    const td_site *source = &exec->memory->sites[from], *target = &exec->memory->sites[to];
    add_mail(exec, key, source, set, true);
    TD_TRY(td_copy_on_site(exec, from, "rows out", err));

    /* The timeline is in order, so whatever read the inbox before is done too. */
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));
    memcpy(td_span_mapped(target->inbox), td_span_mapped(source->outbox),
           td_packed_bytes(&source->at, set, key->rows));
    add_mail(exec, key, target, set, false);
    return td_copy_on_site(exec, to, "rows in", err);
}

/* Brings the inputs of the key's first segment from the other sites that have them. */
static tandem_status bring_inputs(td_exec *exec, const td_program_key *key, tandem_error *err)
{
    const td_placement *placement = td_route_of(exec->memory, key);
    uint32_t to = td_site_of(placement, key->first);
    for (uint32_t from = 0; from < placement->site_count; from++) {
        td_activation_set set = td_inputs_from(placement, key->first, from);
        if (set && from != to)
            TD_TRY(carry(exec, key, set, from, to, err));
    }
    return TANDEM_OK;
}

/* Copies each of the CPU's partials to the row that it is merged into, and says so in the table
 * that is being uploaded. */
static void add_partials_up(td_exec *exec, const td_site *site, uint32_t *uploaded)
{
    const td_table *table = &exec->stage_table;
    td_rows up = {site->partials_up.on[TD_TIER_DEVICE], site->spare_partials.stride};
    const uint32_t *record = td_table_records(table, TD_LIST_MERGE);
    for (uint32_t i = 0; i < *td_table_count(table, TD_LIST_MERGE); i++) {
        td_copies_add(&exec->copies, td_rows_range(up, record[TD_MERGE_FROM], 1),
                      td_rows_range(site->spare_partials, record[TD_MERGE_TO], 1));
        uploaded[record - table->words + TD_MERGE_FROM] = record[TD_MERGE_TO];
        record += TD_MERGE_WORDS;
    }
}

static tandem_status copy_qkv_down(td_exec *exec, uint32_t index, tandem_error *err)
{
    const td_site *site = &exec->memory->sites[index];
    td_rows qkv = site->at.rows[TD_ACT_QKV], down = {site->qkv_down.on[TD_TIER_DEVICE], qkv.stride};
    const uint32_t *record = td_table_records(&exec->stage_table, TD_LIST_HAND_OFF);
    for (uint32_t i = 0; i < *td_table_count(&exec->stage_table, TD_LIST_HAND_OFF); i++) {
        td_copies_add(&exec->copies, td_rows_range(qkv, record[TD_MOVE_FROM], 1),
                      td_rows_range(down, record[TD_MOVE_TO], 1));
        record += TD_MOVE_WORDS;
    }
    return td_copy_on_site(exec, index, "hand-off", err);
}

/* Puts the key's table in its upload. Unless the program can load it from there, it is copied now,
 * and the key is told so. */
static tandem_status upload_table(td_exec *exec, uint32_t index, td_program_key *key,
                                  tandem_error *err)
{
    const td_site *site = &exec->memory->sites[index];
    bool is_step = key->kind == TD_PROGRAM_STEP;
    const td_table *table = is_step ? &exec->step.table : &exec->stage_table;
    td_span upload = is_step ? site->step_uploads[key->upload] : site->stage_uploads[key->upload];
    upload.size = table->used * sizeof(uint32_t);
    *td_table_count(table, TD_LIST_LOAD) = TD_DIV_UP(table->used, TD_TABLE_ROW_WORDS);
    memcpy(td_span_mapped(upload), table->words, upload.size);
    if (site->is_direct)
        return TANDEM_OK;

    key->upload = TD_NO_UPLOAD;
    td_copies_add(&exec->copies, upload, is_step ? site->step_table : site->stage_table);
    if (key->lists & td_list_bit(TD_LIST_MERGE) && td_follows_attention(exec->graph, key->first))
        add_partials_up(exec, site, td_span_mapped(upload));
    return td_copy_on_site(exec, index, "table", err);
}

/* For segments on one site. *has_table says whether the site has the key's table, and is
 * then set. */
static tandem_status run_program(td_exec *exec, td_program_key key, bool *has_table, td_label label,
                                 tandem_error *err)
{
    uint32_t site = td_site_of(td_route_of(exec->memory, &key), key.first);
    if (*has_table)
        key.upload = TD_NO_UPLOAD;
    else
        TD_TRY(upload_table(exec, site, &key, err));
    *has_table = true;

    td_program *program;
    TD_TRY(td_programs_get(&exec->programs, key, &program, err));
    label.track = td_kernel_track(site);
    return td_timeline_run(&exec->timelines[TD_TIMELINE_DEVICE], exec->memory->sites[site].device,
                           program, take_earlier_moves(exec, site), label, err);
}

/* Where the key's program that starts at `first` has to end. With unusually many rows each segment
 * is submitted alone, for the sake of watchdogs; and so it is between uploads of weights. */
static uint32_t program_end(const td_exec_memory *memory, const td_program_key *key, uint32_t first)
{
    const td_placement *placement = td_route_of(memory, key);
    uint32_t end = key->end;
    if (key->streams_weights || key->rows > TD_USUAL_ROWS)
        return first + 1;
    if (!td_is_multi_device(placement))
        return end;
    uint32_t next = first + 1, site = td_site_of(placement, first);
    while (next < end && td_site_of(placement, next) == site &&
           !td_crossing_inputs(placement, next) && !td_is_cached(memory, key, next))
        next++;
    return next;
}

tandem_status td_run_pass(td_exec *exec, td_program_key key, const char *name, uint32_t stage,
                          tandem_error *err)
{
    key.caches_experts =
        !key.streams_weights && td_uses_expert_cache(&exec->memory->placement, key.rows);
    const td_placement *placement = td_route_of(exec->memory, &key);
    td_timeline *timeline = &exec->timelines[TD_TIMELINE_DEVICE];
    bool is_step = key.kind == TD_PROGRAM_STEP, has_stage_table[TD_MAX_SITES] = {false};
    td_label label = {name, .stage = stage, .rows = key.rows};
    if (!is_step)
        TD_TRY(td_timeline_wait(timeline, exec->uploads_read[key.upload], true, err));

    uint32_t site = 0;
    for (td_program_key run = key; run.first < key.end; run.first = run.end) {
        run.end = program_end(exec->memory, &key, run.first);
        site = td_site_of(placement, run.first);
        uint32_t layer = exec->graph->segments[run.first].layer;
        bool is_in_slot = td_is_in_slot(exec->memory, key.streams_weights, run.first);
        if (is_in_slot)
            TD_TRY(td_fill_slot(exec, layer, err));
        if (td_is_multi_device(placement))
            TD_TRY(bring_inputs(exec, &run, err));
        if (td_is_cached(exec->memory, &key, run.first))
            TD_TRY(td_run_picks(exec, &run, err));
        bool *has_table = is_step ? &exec->sites[site].has_step_table : &has_stage_table[site];
        TD_TRY(run_program(exec, run, has_table, label, err));
        if (is_in_slot)
            td_note_slot_use(exec, layer);
    }
    if (is_step)
        return TANDEM_OK;
    exec->uploads_read[key.upload] = timeline->issued;
    return exec->memory->sites[site].is_direct ? TANDEM_OK : copy_qkv_down(exec, site, err);
}
