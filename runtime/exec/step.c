#include "exec/step.h"

#include <assert.h>

#include "model/rope.h"

/* For the last FFN alone, only on the CPU: a GPU may have streamed that layer's weights, and would
 * need another submission. */
static bool may_narrow(const td_placement *placement)
{
    const td_graph *graph = &placement->model->graph;
    if (graph->tail_stage == graph->attention_count)
        return placement->site_count == 1;
    return graph->tail_stage < graph->attention_count;
}

bool td_step_init(td_step *step, const td_placement *placement)
{
    const td_spec *spec = &placement->model->spec;
    const td_exec_shape *shape = &placement->shape;
    *step = (td_step){
        .spec = spec,
        .graph = &placement->model->graph,
        .shape = shape,
        .may_narrow = may_narrow(placement),
        .table.words = td_zalloc(td_step_table_bytes(spec, shape)),
        .rows = td_calloc(shape->max_rows, sizeof(*step->rows)),
        .places = td_calloc(shape->max_rows, sizeof(*step->places)),
        .tail.rows = td_calloc(shape->max_running, sizeof(*step->rows)),
    };
    return step->table.words && step->rows && step->places && step->tail.rows;
}

void td_step_destroy(td_step *step)
{
    td_free(step->table.words);
    td_free(step->rows);
    td_free(step->places);
    td_free(step->tail.rows);
}

/* The entries that open a request's list in place of pages behind its window (abi/table.h). */
static uint32_t unused_entries(const td_sched_request *request, uint32_t group)
{
    return request->kv.tables[group].first % TD_KV_LIST_ALIGN;
}

static void add_entry(td_step *step, const td_entry *entry)
{
    const td_spec *spec = step->spec;
    td_table *table = &step->table;
    uint32_t first = step->row_count;
    assert(first + entry->count <= step->shape->max_rows);
    td_rows_describe(spec, entry->request->sequence, entry->position, entry->count,
                     &step->rows[first]);

    td_row_places places = {0};
    for (uint32_t group = 0; group < spec->group_count; group++) {
        places.pages[group] = table->used;
        table->used += unused_entries(entry->request, group);
        table->used += td_pages_list(&entry->request->kv.tables[group], TD_TIER_DEVICE,
                                     table->words + table->used);
    }
    for (uint32_t i = first; i < first + entry->count; i++) {
        float angles[TD_MAX_ANGLE_FLOATS];
        td_rope_angles(spec, entry->request->is_long, step->rows[i].position, angles);
        places.angles = td_table_put(table, angles, td_rope_angle_floats(spec));
        step->places[i] = places;
        step->rows[i].hand_off = step->rows[i].last_index = i;
    }
    if (step->decode_rows == first && (entry->is_decode || entry->count == 1))
        step->decode_rows += entry->count;
    if (entry->count > 1)
        step->has_lone_rows = false;
    step->row_count += entry->count;
    double share = entry->streams ? 1 : entry->streamed_share;
    if (share > 0) {
        td_rows_stream(spec, share, &step->rows[first], entry->count);
        step->streams = true;
    }
}

static void add_kv_list(td_step *step, td_main_rows main, uint32_t group, td_list_id first_list)
{
    for (uint32_t i = 0; i < main.count; i++) {
        const td_row *row = &main.rows[i];
        const td_row_places *places = &step->places[row->hand_off];
        const td_view *view = &row->views[group][TD_TIER_DEVICE];
        uint32_t skipped = unused_entries(&row->sequence->request, group) * TD_PAGE_TOKENS;
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_ANGLES_AT] = places->angles + td_rope_offset(step->spec, group),
            [TD_KV_APPEND] = view->append,
            [TD_KV_PAGES_AT] = places->pages[group],
            [TD_KV_BEGIN] = skipped + view->begin,
            [TD_KV_END] = skipped + view->end,
        };
        if (td_row_sees(row, group, TD_TIER_DEVICE))
            td_table_add(&step->table, first_list + group, record, TD_KV_WORDS);
    }
}

static void count_reads(td_step *step, uint32_t group)
{
    step->device_reads[group] = 0;
    for (const td_row *row = step->rows; row < step->rows + step->row_count; row++) {
        const td_view *view = &row->views[group][TD_TIER_DEVICE];
        step->device_reads[group] += view->end - view->begin;
        if (td_host_attends(row, group))
            step->has_host_rows = true;
    }
}

/* Counts the main rows' outputs. A step that scores a prompt has one for most rows, and does not
 * narrow; in any other they are the last rows of some entries. */
static bool should_narrow(const td_step *step, const td_plan *plan, uint32_t *outputs)
{
    if (!step->may_narrow)
        return false;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->output_count > 1)
            return false;
        if (!e->is_visitor)
            *outputs += e->output_count;
    }
    return *outputs < step->row_count;
}

/* A row that is near enough to the front stays where it is, and the others fill the gaps between
 * those. So the rows can be moved in place, and all at once. */
static void choose_tail_rows(td_step *step, const td_plan *plan)
{
    td_main_rows *tail = &step->tail;
    for (uint32_t i = 0; i < tail->count; i++)
        tail->rows[i].last_index = TD_NONE;
    uint32_t end = 0, gap = 0;
    for (const td_entry *e = plan->entries; e < plan->entries + plan->entry_count; e++) {
        if (e->is_visitor)
            continue;
        end += e->count;
        if (e->output_count == 0)
            continue;
        td_row *row = &step->rows[end - 1];
        if (end > tail->count) {
            while (tail->rows[gap].last_index != TD_NONE)
                gap++;
            row->last_index = gap;
        }
        tail->rows[row->last_index] = *row;
    }
}

void td_step_add_states(const td_step *step, td_table *table)
{
    const td_row *end = step->rows + step->row_count;
    for (uint32_t first = 0, count; first < step->row_count; first += count) {
        count = td_rows_run(&step->rows[first], end);
        td_rows_add_state(&step->rows[first], first, count, table);
    }
}

void td_step_add_narrowing(const td_step *step, td_table *table)
{
    for (uint32_t i = 0; i < step->tail.count; i++) {
        if (step->tail.rows[i].hand_off != i)
            td_table_add_move(table, TD_LIST_NARROW, step->tail.rows[i].hand_off, i);
    }
}

static void add_dense_lists(td_step *step)
{
    assert(!step->has_host_rows);
    *td_table_count(&step->table, TD_LIST_ROWS) = step->row_count;
    *td_table_count(&step->table, TD_LIST_TAIL_ROWS) = step->tail.count;
    for (uint32_t i = 0; i < step->row_count; i++)
        td_row_add_embed(&step->rows[i], &step->table);
    td_step_add_states(step, &step->table);
    td_step_add_narrowing(step, &step->table);
}

void td_step_write(td_step *step, const td_plan *plan)
{
    td_table_clear(&step->table);
    step->row_count = step->decode_rows = 0;
    step->has_lone_rows = true;
    step->has_host_rows = step->streams = false;
    for (const td_entry *entry = plan->entries; entry < plan->entries + plan->entry_count;
         entry++) {
        if (!entry->is_visitor)
            add_entry(step, entry);
    }
    uint32_t outputs = 0;
    step->narrows = should_narrow(step, plan, &outputs);
    step->tail.count = step->narrows ? outputs : 0;
    if (step->narrows)
        choose_tail_rows(step, plan);

    for (uint32_t group = 0; group < step->spec->group_count; group++) {
        add_kv_list(step, td_main_rows_in(step, 0), group, TD_LIST_KV);
        add_kv_list(step, step->tail, group, TD_LIST_TAIL_KV);
        count_reads(step, group);
    }
    if (plan->is_whole)
        add_dense_lists(step);
    assert(step->table.used * sizeof(uint32_t) <= td_step_table_bytes(step->spec, step->shape));
}
