#include "exec/stage.h"

#include <assert.h>

typedef struct writer {
    const td_stage_batch *batch;
    const td_step *step;
    const td_row *visitors;
    td_table *table;
    uint32_t main_rows, rows;
} writer;

static const td_row *row_at(const writer *w, uint32_t index)
{
    if (index < w->main_rows)
        return &w->step->rows[index];
    return &w->visitors[w->batch->visitors[index - w->main_rows]->slot];
}

static uint32_t slot_at(const writer *w, uint32_t index)
{
    return row_at(w, index)->sequence->request.slot;
}

/* The rows take up the result of `layer`'s attention. */
static void add_arrivals(const writer *w, uint32_t layer)
{
    uint32_t group = w->step->spec->layers[layer].group;
    for (uint32_t i = w->main_rows; i < w->rows; i++)
        td_table_add_move(w->table, TD_LIST_UNPARK, slot_at(w, i), i);
    for (uint32_t i = 0; i < w->rows; i++) {
        const td_row *row = row_at(w, i);
        if (td_host_attends(row, group))
            td_table_add_merge(w->table, row->hand_off, i, td_row_sees(row, group, TD_TIER_DEVICE));
    }
}

static void add_hand_offs(const writer *w, uint32_t layer)
{
    for (uint32_t i = 0; i < w->rows; i++) {
        if (td_host_attends(row_at(w, i), w->step->spec->layers[layer].group))
            td_table_add_move(w->table, TD_LIST_HAND_OFF, i, row_at(w, i)->hand_off);
    }
}

static void park_last_main_rows(const writer *w)
{
    const td_plan *plan = w->batch->step;
    uint32_t end = 0;
    for (const td_entry *entry = plan->entries; entry < plan->entries + plan->entry_count;
         entry++) {
        end += entry->is_visitor ? 0 : entry->count;
        if (!entry->is_visitor && entry->reaches_end)
            td_table_add_move(w->table, TD_LIST_PARK, end - 1, entry->request->slot);
    }
}

void td_stage_write(const td_stage_batch *batch, const td_step *step, const td_row *visitors,
                    td_table *table)
{
    uint32_t main_rows = batch->has_main ? step->row_count : 0;
    const writer w = {batch, step, visitors, table, main_rows, main_rows + batch->visitor_count};
    assert(w.rows <= step->shape->max_rows);
    td_table_clear(table);
    *td_table_count(table, TD_LIST_ROWS) = w.rows;

    if (batch->stage > 0)
        add_arrivals(&w, batch->stage - 1);
    for (uint32_t i = 0; batch->stage == 0 && i < w.rows; i++)
        td_row_add_embed(row_at(&w, i), table);
    if (batch->stage < step->spec->layer_count)
        add_hand_offs(&w, batch->stage);
    else if (batch->has_main)
        park_last_main_rows(&w);
    for (uint32_t i = main_rows; i < w.rows; i++)
        td_table_add_move(table, TD_LIST_PARK, i, slot_at(&w, i));
}
