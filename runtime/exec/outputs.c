/* The end of a pass: from the rows that give an output to their logits and tokens.
 *
 * The head takes at most td_max_outputs() rows, as its logits are large. That is enough for every
 * new token and draft. Only a prompt that is scored gives more, and the head then runs several
 * times: each run but the last is waited for and delivered at once, and the last, which has all the
 * new tokens, when the step ends.
 *
 * A steered request's mask and edits depend on its previous token, which the host does not have
 * when it queues a step ahead. So the head leaves those rows' logits alone, and a second SAMPLE is
 * queued as soon as that token has been delivered, while the device is still busy with the layers:
 *
 *   device   | layers n | draw n | layers n + 1                   | draw n + 1 | layers n + 2
 *   host                         | deliver n, make masks, queue draw n + 1 and layers n + 2 */
#include <assert.h>

#include "base/half.h"
#include "exec/internal.h"

static uint32_t head_site(const td_exec *exec)
{
    return td_site_of(&exec->memory->placement, td_head_segment(exec->graph));
}

/* How many of the outputs that are left the head takes next. Its last run is a full one. */
static uint32_t next_run(const td_exec *exec, const td_outputs *outputs)
{
    uint32_t most = td_max_outputs(exec->step.shape), left = outputs->count - outputs->delivered;
    return left <= most ? left : TD_MIN(left - most, most);
}

static td_reader reader_of(const td_plan *plan, const td_sched_request *request, bool draws)
{
    if (!draws || request->samples_on_host)
        return TD_READER_HOST;
    if (!request->is_steered)
        return TD_READER_HEAD;
    return plan->draws_late ? TD_READER_LATE_DRAW : TD_READER_HOST;
}

static bool host_reads(const td_output_row *row)
{
    return row->reader == TD_READER_HOST;
}

/* Every output is sampled, if only to learn whether its logits are finite. One that draws no token
 * leaves it in a spare slot, as do those of an entry with drafts, behind which nothing is queued.
 */
static void add_sample(const td_output_row *row, uint32_t spare_slot, bool is_late, td_table *table)
{
    const td_sequence *sequence = row->sequence;
    uint64_t key = td_noise_key(sequence->seed, sequence->noise_offset + row->position + 1);
    td_sampling how = host_reads(row) ? (td_sampling){0} : sequence->sampling;
    bool is_latest = row->draws && sequence->request.drafts.pending == 0;
    uint32_t record[TD_SAMPLE_WORDS] = {
        [TD_SAMPLE_SLOT] = is_latest ? sequence->request.slot : spare_slot,
        [TD_SAMPLE_TEMPERATURE] = td_f32_bits(how.temperature),
        [TD_SAMPLE_KEY_LOW] = (uint32_t)key,
        [TD_SAMPLE_KEY_HIGH] = (uint32_t)(key >> 32),
        [TD_SAMPLE_TOP_K] = how.top_k,
        [TD_SAMPLE_TOP_P] = td_f32_bits(how.top_p),
        [TD_SAMPLE_MIN_P] = td_f32_bits(how.min_p),
    };
    if ((row->reader == TD_READER_LATE_DRAW) != is_late)
        record[TD_SAMPLE_SLOT] = TD_NONE;
    td_table_add(table, TD_LIST_SAMPLE, record, TD_SAMPLE_WORDS);
}

static void write_lists(const td_exec *exec, const td_output_row *rows, uint32_t count,
                        td_table *table)
{
    for (uint32_t i = 0; i < count; i++)
        td_table_add_move(table, TD_LIST_GATHER, rows[i].index, i);
    for (uint32_t i = 0; i < count; i++)
        add_sample(&rows[i], exec->step.shape->max_running + i, false, table);
}

/* Appends the outputs that draw, or those that do not. */
static void list_some(const td_exec *exec, const td_plan *plan, bool draws, td_outputs *outputs)
{
    uint32_t main_rows = 0;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        const td_row *rows = &exec->step.rows[main_rows];
        if (e->is_visitor)
            rows = &exec->visitors[e->request->slot];
        else
            main_rows += e->count;

        uint32_t first_draw = e->count - e->new_tokens;
        uint32_t first = draws ? first_draw : e->count - e->output_count;
        for (uint32_t i = first; i < (draws ? e->count : first_draw); i++)
            outputs->rows[outputs->count++] =
                (td_output_row){e->request->sequence, e->position + i, rows[i].last_index, draws,
                                reader_of(plan, e->request, draws)};
    }
}

void td_list_outputs(td_exec *exec, const td_plan *plan)
{
    td_outputs *outputs = &exec->outputs[td_turn(exec)];
    outputs->count = outputs->delivered = 0;
    list_some(exec, plan, false, outputs);
    list_some(exec, plan, true, outputs);
    if (plan->is_whole) {
        uint32_t last = TD_MIN(outputs->count, td_max_outputs(exec->step.shape));
        write_lists(exec, outputs->rows + outputs->count - last, last, &exec->step.table);
    }
}

tandem_status td_fetch_logits(td_exec *exec, tandem_error *err)
{
    const td_outputs *outputs = &exec->outputs[td_turn(exec)];
    const td_site *site = &exec->memory->sites[head_site(exec)];
    for (uint32_t i = 0; site->host_logits.span.buffer && i < next_run(exec, outputs); i++) {
        if (host_reads(&outputs->rows[outputs->delivered + i]))
            td_copies_add(&exec->copies, td_rows_range(site->at.rows[TD_ACT_LOGITS], i, 1),
                          td_rows_range(site->host_logits, i, 1));
    }
    return td_copy_on_site(exec, head_site(exec), "logits", err);
}

void td_deliver_outputs(td_exec *exec, uint32_t turn)
{
    td_outputs *outputs = &exec->outputs[turn];
    const td_site *site = &exec->memory->sites[head_site(exec)];
    const uint32_t *tokens = td_span_mapped(site->sampled[turn]);
    td_rows logits =
        site->host_logits.span.buffer ? site->host_logits : site->at.rows[TD_ACT_LOGITS];
    for (uint32_t i = 0, count = next_run(exec, outputs); i < count; i++) {
        const td_output_row *row = &outputs->rows[outputs->delivered++];
        td_output output = {.position = row->position, .token = tokens[i]};
        if (host_reads(row))
            output.logits = td_span_mapped(td_rows_range(logits, i, 1));
        td_sequence *sequence = row->sequence;
        if (!row->draws)
            sequence->score(sequence->user, &output);
        else if (sequence->request.drafts.pending && row->position >= sequence->request.known)
            sequence->after_drafts[row->position - sequence->request.known] = output;
        else
            sequence->drawn = output;
    }
}

/* Runs the head for the next outputs. Unless the step's table has their lists, it writes them. */
static tandem_status run_once(td_exec *exec, bool is_in_step_table, tandem_error *err)
{
    const td_outputs *outputs = &exec->outputs[td_turn(exec)];
    uint32_t head = td_head_segment(exec->graph), count = next_run(exec, outputs);
    td_program_key key = {.kind = TD_PROGRAM_STEP,
                          .first = head,
                          .end = head + 1,
                          .outputs = count,
                          .turn = td_turn(exec),
                          .upload = td_turn(exec)};
    if (!is_in_step_table) {
        key.kind = TD_PROGRAM_STAGE;
        key.upload = TD_HEAD_UPLOAD;
        td_table_clear(&exec->stage_table);
        write_lists(exec, outputs->rows + outputs->delivered, count, &exec->stage_table);
    }
    TD_TRY(td_run_pass(exec, key, "head", exec->graph->attention_count, err));
    return td_fetch_logits(exec, err);
}

tandem_status td_run_head(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    const td_outputs *outputs = &exec->outputs[td_turn(exec)];
    while (outputs->delivered + next_run(exec, outputs) < outputs->count) {
        TD_TRY(run_once(exec, false, err));
        TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));
        td_deliver_outputs(exec, td_turn(exec));
    }
    return outputs->count ? run_once(exec, plan->is_whole, err) : TANDEM_OK;
}

static void add_steering(const td_exec *exec, const td_output_row *row, uint32_t *record,
                         td_table *table)
{
    _Static_assert(sizeof(td_logit_edit) == sizeof(uint32_t[TD_EDIT_WORDS]), "they are copied");
    td_sequence *sequence = row->sequence;
    if (sequence->request.state != TD_REQUEST_RUNNING) { /* its previous token was its last */
        record[TD_SAMPLE_SLOT] = TD_NONE;
        return;
    }
    td_steering steering = sequence->steer(sequence->user, row->position + 1);
    assert(steering.edit_count <= TD_MAX_LOGIT_EDITS);
    if (steering.allowed)
        record[TD_SAMPLE_MASK_AT] =
            td_table_put(table, steering.allowed, TD_DIV_UP(exec->spec->vocab, 32));
    if (steering.edit_count)
        record[TD_SAMPLE_EDITS_AT] =
            td_table_put(table, steering.edits, steering.edit_count * TD_EDIT_WORDS);
    record[TD_SAMPLE_EDITS] = steering.edit_count;
}

/* The step before has ended, so its draw has been read from the upload. */
tandem_status td_draw_late(td_exec *exec, tandem_error *err)
{
    const td_outputs *outputs = &exec->outputs[td_turn(exec)];
    const td_site *site = &exec->memory->sites[head_site(exec)];
    td_table *table = &exec->draw_table;
    td_table_clear(table);
    for (uint32_t i = 0; i < outputs->count; i++)
        add_sample(&outputs->rows[i], TD_NONE, true, table);
    for (size_t i = 0; i < outputs->count; i++) {
        uint32_t *record = td_table_records(table, TD_LIST_SAMPLE) + i * TD_SAMPLE_WORDS;
        if (outputs->rows[i].reader == TD_READER_LATE_DRAW)
            add_steering(exec, &outputs->rows[i], record, table);
    }
    td_span upload = td_subspan(site->draw_upload, 0, table->used * sizeof(uint32_t));
    memcpy(td_span_mapped(upload), table->words, upload.size);
    td_copies_add(&exec->copies, upload, site->draw_table);
    TD_TRY(td_copy_on_site(exec, head_site(exec), "masks", err));

    uint32_t head = td_head_segment(exec->graph);
    td_program_key key = {.kind = TD_PROGRAM_DRAW,
                          .first = head,
                          .end = head + 1,
                          .outputs = outputs->count,
                          .turn = td_turn(exec)};
    td_program *program;
    TD_TRY(td_programs_get(&exec->programs, key, &program, err));
    td_label label = {"draw", .track = td_kernel_track(head_site(exec)), .rows = outputs->count};
    return td_timeline_run(&exec->timelines[TD_TIMELINE_DEVICE], site->device, program,
                           (td_ticket){0}, label, err);
}
