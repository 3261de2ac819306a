#include "exec/stage.h"

#include <assert.h>

typedef struct writer {
    const td_stage_batch *batch;
    td_row *main, *visitors;
    td_table *table;
    uint32_t main_rows, rows;
} writer;

static td_row *row_at(const writer *w, uint32_t index)
{
    if (index < w->main_rows)
        return &w->main[index];
    return &w->visitors[w->batch->visitors[index - w->main_rows]->slot];
}

static uint32_t slot_at(const writer *w, uint32_t index)
{
    return row_at(w, index)->sequence->request.slot;
}

/* The rows take up the result of an attention in `group`. */
static void write_start(const writer *w, uint32_t group)
{
    for (uint32_t i = w->main_rows; i < w->rows; i++)
        td_table_add_move(w->table, TD_LIST_UNPARK, slot_at(w, i), i);
    for (uint32_t i = 0; i < w->rows; i++) {
        const td_row *row = row_at(w, i);
        if (td_host_attends(row, group))
            td_table_add_merge(w->table, row->hand_off, i, td_row_sees(row, group, TD_TIER_DEVICE));
    }
}

/* The rows go on to an attention in `group`. */
static void write_end(const writer *w, uint32_t group)
{
    for (uint32_t i = 0; i < w->rows; i++) {
        if (td_host_attends(row_at(w, i), group))
            td_table_add_move(w->table, TD_LIST_HAND_OFF, i, row_at(w, i)->hand_off);
    }
    for (uint32_t i = w->main_rows; i < w->rows; i++)
        td_table_add_move(w->table, TD_LIST_PARK, i, slot_at(w, i));
}

static void write_states(const writer *w, const td_step *step)
{
    if (w->batch->has_main)
        td_step_add_states(step, w->table);
    for (uint32_t i = w->main_rows; i < w->rows; i++)
        td_rows_add_state(row_at(w, i), i, 1, w->table);
}

void td_stage_write(const td_stage_batch *batch, const td_step *step, td_row *visitors,
                    td_table *table)
{
    const td_graph *graph = step->graph;
    const td_layer_spec *layers = step->spec->layers;
    td_main_rows main = td_main_rows_in(step, batch->stage);
    uint32_t main_rows = batch->has_main ? main.count : 0;
    const writer w = {batch, main.rows, visitors,
                      table, main_rows, main_rows + batch->visitor_count};
    assert(w.rows <= step->shape->max_rows);
    td_table_clear(table);
    *td_table_count(table, TD_LIST_ROWS) = w.rows;
    if (batch->has_main && batch->stage == graph->tail_stage)
        td_step_add_narrowing(step, table);
    if (batch->stage < graph->tail_stage)
        write_states(&w, step);

    if (batch->stage > 0) {
        write_start(&w, layers[td_layer_after_stage(graph, batch->stage - 1)].group);
    } else {
        for (uint32_t i = 0; i < w.rows; i++)
            td_row_add_embed(row_at(&w, i), table);
    }
    if (batch->stage < graph->attention_count) {
        write_end(&w, layers[td_layer_after_stage(graph, batch->stage)].group);
    } else {
        for (uint32_t i = main_rows; i < w.rows; i++)
            row_at(&w, i)->last_index = i;
    }
}
