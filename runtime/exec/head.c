/* The end of a pass: logits, samples, and the scores of a prompt's tokens. */
#include "exec/internal.h"

static uint32_t head_site(const td_exec *exec)
{
    return td_site_of(&exec->memory->placement, td_head_part(exec->spec));
}

static const float *logits_at(const td_exec *exec, uint32_t sample)
{
    const td_site *site = &exec->memory->sites[head_site(exec)];
    td_rows rows = site->host_logits.span.buffer ? site->host_logits : site->at.logits;
    return td_span_mapped(td_rows_range(rows, sample, 1));
}

static void add_logits(td_exec *exec, uint32_t first, uint32_t count)
{
    const td_site *site = &exec->memory->sites[head_site(exec)];
    if (site->host_logits.span.buffer)
        td_copies_add(&exec->copies, td_rows_range(site->at.logits, first, count),
                      td_rows_range(site->host_logits, first, count));
}

static const uint32_t *sampled_in(const td_exec *exec, uint32_t turn)
{
    return td_span_mapped(exec->memory->sites[head_site(exec)].sampled[turn]);
}

tandem_status td_run_head(td_exec *exec, td_program_kind kind, tandem_error *err)
{
    bool is_step = kind == TD_PROGRAM_STEP;
    uint32_t part = td_head_part(exec->spec);
    uint32_t samples =
        *td_table_count(is_step ? &exec->step.table : &exec->stage_table, TD_LIST_SAMPLE);
    td_program_key key = {kind,
                          part,
                          part + 1,
                          .rows = samples,
                          .samples = samples,
                          .turn = td_turn(exec),
                          .upload = 1 + (is_step ? td_turn(exec) : TD_HEAD_UPLOAD)};
    return samples ? td_run_pass(exec, key, "head", exec->spec->layer_count, err) : TANDEM_OK;
}

tandem_status td_fetch_logits(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    for (uint32_t i = 0, sample = 0; i < plan->entry_count; i++) {
        if (td_entry_samples(&plan->entries[i]) && plan->entries[i].request->samples_on_host)
            add_logits(exec, sample, 1);
        sample += td_entry_samples(&plan->entries[i]);
    }
    return td_copy_on_site(exec, head_site(exec), "logits", err);
}

void td_read_samples(const td_exec *exec, const td_plan *plan, uint32_t turn)
{
    const uint32_t *sampled = sampled_in(exec, turn);
    for (uint32_t i = 0, sample = 0; i < plan->entry_count; i++) {
        if (!td_entry_samples(&plan->entries[i]))
            continue;
        td_sequence_of(&plan->entries[i])->sampled = sampled[sample];
        td_sequence_of(&plan->entries[i])->logits = logits_at(exec, sample++);
    }
}

/* Scores the rows of the GATHER list. Their samples only say whether the logits are finite. */
static tandem_status score_gathered(td_exec *exec, tandem_error *err)
{
    uint32_t count = *td_table_count(&exec->stage_table, TD_LIST_GATHER);
    for (uint32_t i = 0; i < count; i++)
        td_table_add(&exec->stage_table, TD_LIST_SAMPLE,
                     (uint32_t[TD_SAMPLE_WORDS]){[TD_SAMPLE_SLOT] = i}, TD_SAMPLE_WORDS);
    TD_TRY(td_run_head(exec, TD_PROGRAM_SCORE, err));
    add_logits(exec, 0, count);
    TD_TRY(td_copy_on_site(exec, head_site(exec), "logits", err));
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));

    const uint32_t *moves = td_table_records(&exec->stage_table, TD_LIST_GATHER);
    for (uint32_t i = 0; i < count; i++) {
        td_sequence *sequence = exec->step.rows[moves[i * TD_MOVE_WORDS + TD_MOVE_FROM]].sequence;
        bool is_finite = sampled_in(exec, td_turn(exec))[i] != TD_NONE;
        sequence->score(sequence, is_finite ? logits_at(exec, i) : NULL);
        sequence->score_at++;
    }
    return TANDEM_OK;
}

tandem_status td_score_rows(td_exec *exec, tandem_error *err)
{
    const td_step *step = &exec->step;
    for (uint32_t next = 0; step->scores && next < step->row_count;) {
        uint32_t count = 0;
        td_table_clear(&exec->stage_table);
        for (; next < step->row_count && count < step->shape->max_running; next++) {
            const td_row *row = &step->rows[next];
            if (row->position >= row->sequence->score_at &&
                row->position < row->sequence->score_end)
                td_table_add_move(&exec->stage_table, TD_LIST_GATHER, next, count++);
        }
        if (count)
            TD_TRY(score_gathered(exec, err));
    }
    return TANDEM_OK;
}
