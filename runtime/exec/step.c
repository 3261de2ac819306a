#include "exec/step.h"

#include <assert.h>

#include "model/rope.h"

bool td_step_init(td_step *step, const td_spec *spec, const td_exec_shape *shape)
{
    *step = (td_step){
        .spec = spec,
        .shape = shape,
        .table.words = td_zalloc(td_step_table_bytes(spec, shape)),
        .rows = td_calloc(shape->max_rows, sizeof(*step->rows)),
        .places = td_calloc(shape->max_rows, sizeof(*step->places)),
    };
    return step->table.words && step->rows && step->places;
}

void td_step_destroy(td_step *step)
{
    td_free(step->table.words);
    td_free(step->rows);
    td_free(step->places);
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
        step->rows[i].streams = entry->streams;
        step->rows[i].hand_off = i;
    }
    step->row_count += entry->count;
    if (entry->streams)
        step->streams = true;
}

static void add_kv_list(td_step *step, uint32_t group)
{
    const td_spec *spec = step->spec;
    step->device_reads[group] = 0;
    for (uint32_t i = 0; i < step->row_count; i++) {
        const td_row *row = &step->rows[i];
        const td_view *view = &row->views[group][TD_TIER_DEVICE];
        uint32_t skipped = unused_entries(&row->sequence->request, group) * TD_PAGE_TOKENS;
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_ANGLES_AT] = step->places[i].angles + td_rope_offset(spec, group),
            [TD_KV_APPEND] = view->append,
            [TD_KV_PAGES_AT] = step->places[i].pages[group],
            [TD_KV_BEGIN] = skipped + view->begin,
            [TD_KV_END] = skipped + view->end,
        };
        assert(!row->streams || view->append != TD_NONE);
        if (td_row_sees(row, group, TD_TIER_DEVICE))
            td_table_add(&step->table, TD_LIST_KV + group, record, TD_KV_WORDS);
        step->device_reads[group] += view->end - view->begin;
        if (td_host_attends(row, group))
            step->has_host_rows = true;
    }
}

void td_step_write(td_step *step, const td_plan *plan)
{
    td_table_clear(&step->table);
    step->row_count = 0;
    step->has_host_rows = step->streams = false;
    for (const td_entry *entry = plan->entries; entry < plan->entries + plan->entry_count;
         entry++) {
        if (!entry->is_visitor)
            add_entry(step, entry);
    }
    for (uint32_t group = 0; group < step->spec->group_count; group++)
        add_kv_list(step, group);
    if (plan->is_whole) {
        assert(!step->has_host_rows);
        *td_table_count(&step->table, TD_LIST_ROWS) = step->row_count;
        for (uint32_t i = 0; i < step->row_count; i++)
            td_row_add_embed(&step->rows[i], &step->table);
    }
    assert(step->table.used * sizeof(uint32_t) <= td_step_table_bytes(step->spec, step->shape));
}
