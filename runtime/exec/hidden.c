#include "exec/hidden.h"

#include <assert.h>

#include "exec/internal.h"

void td_keep_hidden_rows(td_exec *exec)
{
    exec->step.may_narrow = false;
}

static uint32_t head_site(const td_exec *exec)
{
    return td_site_of(&exec->memory->placement, td_head_segment(exec->graph));
}

/* Where the entry's rows start, among those of the last stage. */
static uint32_t first_row_of(const td_hidden_reader *reader, const td_entry *entry)
{
    if (entry->is_visitor)
        return reader->exec->visitors[entry->request->slot].last_index;
    uint32_t row = 0;
    for (const td_entry *before = reader->step->entries; before < entry; before++) {
        if (!before->is_visitor)
            row += before->count;
    }
    return row;
}

static uint32_t last_stage_rows(const td_plan *step)
{
    uint32_t rows = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->park_layer == TD_NO_LAYER)
            rows += e->count;
    }
    return rows;
}

/* It takes as many as it can, so that a step of decodes needs one round trip. */
static tandem_status fetch_from(td_hidden_reader *reader, td_rows hidden, uint32_t first,
                                tandem_error *err)
{
    td_exec *exec = reader->exec;
    uint64_t room = reader->staging.span.size / (hidden.stride * sizeof(float));
    uint32_t count = (uint32_t)TD_MIN(last_stage_rows(reader->step) - first, room);
    reader->first = first;
    reader->end = first + count;
    td_copies_add(&exec->copies, td_rows_range(hidden, first, count), reader->staging.span);
    TD_TRY(td_copy_on_site(exec, head_site(exec), "hidden rows", err));
    return td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err);
}

tandem_status td_read_hidden_rows(td_hidden_reader *reader, const td_entry *entry,
                                  uint32_t position, uint32_t count, const float **out,
                                  tandem_error *err)
{
    const td_exec *exec = reader->exec;
    assert(exec->begun == exec->ended && !exec->step.narrows);
    td_rows rows = exec->memory->sites[head_site(exec)].at.rows[TD_ACT_NORMED];
    uint32_t first = first_row_of(reader, entry) + position - entry->position;
    if (reader->staging.span.buffer) {
        if (first < reader->first || first + count > reader->end)
            TD_TRY(fetch_from(reader, rows, first, err));
        rows = reader->staging;
        first -= reader->first;
    }
    *out = td_span_mapped(td_rows_range(rows, first, count));
    return TANDEM_OK;
}

/* A head's steps are never queued behind each other, so one upload is enough. */
tandem_status td_bring_given_rows(td_exec *exec, tandem_error *err)
{
    const td_site *site = &exec->memory->sites[head_site(exec)];
    size_t width = exec->spec->width;
    float *upload = td_span_mapped(site->given_up.span);
    for (uint32_t i = 0; i < exec->step.row_count; i++) {
        const td_row *row = &exec->step.rows[i];
        memcpy(upload + i * width,
               row->sequence->given + (row->position - row->sequence->given_from) * width,
               width * sizeof(float));
    }
    if (exec->step.row_count)
        td_copies_add(&exec->copies, td_rows_range(site->given_up, 0, exec->step.row_count),
                      site->at.rows[TD_ACT_GIVEN].span);
    return td_copy_on_site(exec, head_site(exec), "given rows", err);
}
