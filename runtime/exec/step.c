#include "exec/step.h"

#include <assert.h>

#include "base/half.h"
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

static void add_entry(td_step *step, const td_entry *entry)
{
    const td_spec *spec = step->spec;
    td_sequence *sequence = td_sequence_of(entry);
    td_table *table = &step->table;
    uint32_t first = step->row_count, pages_at[TD_MAX_GROUPS] = {0};
    assert(first + entry->count <= step->shape->max_rows);
    td_rows_describe(spec, sequence, entry->position, entry->count, &step->rows[first]);
    for (uint32_t group = 0; group < spec->group_count; group++) {
        pages_at[group] = table->used;
        table->used += td_pages_list(&entry->request->kv.tables[group], TD_TIER_DEVICE,
                                     table->words + table->used);
    }
    for (uint32_t i = first; i < first + entry->count; i++) {
        float angles[TD_MAX_ROPES * TD_MAX_HEAD_DIM];
        uint32_t words =
            td_rope_angles(spec, entry->request->limit, step->rows[i].position, angles);
        step->rows[i].streams = entry->streams;
        step->rows[i].hand_off = i;
        step->places[i][0] = td_table_put(table, angles, words);
        memcpy(&step->places[i][1], pages_at, sizeof(pages_at));
    }
    step->row_count += entry->count;
    step->streams |= entry->streams;
    step->scores |=
        sequence->score_at < TD_MIN(sequence->score_end, entry->position + entry->count);
}

static void add_kv_list(td_step *step, uint32_t group)
{
    const td_spec *spec = step->spec;
    uint64_t reads = 0;
    for (uint32_t i = 0; i < step->row_count; i++) {
        const td_row *row = &step->rows[i];
        const td_view *view = &row->views[group][TD_TIER_DEVICE];
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_ANGLES_AT] = step->places[i][0] + td_rope_offset(spec, group),
            [TD_KV_APPEND] = view->append,
            [TD_KV_PAGES_AT] = step->places[i][1 + group],
            [TD_KV_BEGIN] = view->begin,
            [TD_KV_END] = view->end,
        };
        assert(!row->streams || view->append != TD_NONE);
        if (td_row_sees(row, group, TD_TIER_DEVICE))
            td_table_add(&step->table, TD_LIST_KV + group, record, TD_KV_WORDS);
        reads += view->end - view->begin;
        step->has_host_rows |= td_host_attends(row, group);
    }
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        step->device_reads += spec->layers[layer].group == group ? reads : 0;
}

void td_samples_write(const td_plan *plan, td_table *table)
{
    const td_entry *end = plan->entries + plan->entry_count;
    uint32_t rows = 0, samples = 0;
    for (const td_entry *entry = plan->entries; entry < end; entry++) {
        rows += entry->count;
        if (td_entry_samples(entry))
            td_table_add_move(table, TD_LIST_GATHER,
                              plan->is_whole ? rows - 1 : entry->request->slot, samples++);
    }
    for (const td_entry *entry = plan->entries; entry < end; entry++) {
        const td_sequence *sequence = td_sequence_of(entry);
        uint64_t key = td_noise_key(sequence->seed, entry->position + entry->count);
        td_sampling how = entry->request->samples_on_host ? (td_sampling){0} : sequence->sampling;
        uint32_t record[TD_SAMPLE_WORDS] = {
            [TD_SAMPLE_SLOT] = entry->request->slot,
            [TD_SAMPLE_TEMPERATURE] = td_f32_bits(how.temperature),
            [TD_SAMPLE_KEY_LOW] = (uint32_t)key,
            [TD_SAMPLE_KEY_HIGH] = (uint32_t)(key >> 32),
            [TD_SAMPLE_TOP_K] = how.top_k,
            [TD_SAMPLE_TOP_P] = td_f32_bits(how.top_p),
            [TD_SAMPLE_MIN_P] = td_f32_bits(how.min_p),
        };
        if (td_entry_samples(entry))
            td_table_add(table, TD_LIST_SAMPLE, record, TD_SAMPLE_WORDS);
    }
}

void td_step_write(td_step *step, const td_plan *plan)
{
    td_table_clear(&step->table);
    step->row_count = 0;
    step->device_reads = 0;
    step->has_host_rows = step->streams = step->scores = false;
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
        td_samples_write(plan, &step->table);
    }
    assert(step->table.used * sizeof(uint32_t) <= td_step_table_bytes(step->spec, step->shape));
}
