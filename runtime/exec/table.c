#include "exec/table.h"

#include <assert.h>

#include "model/rope.h"

/* What one pool holds of a row's context, as a TD_KV record needs it. Nothing if begin == end. */
typedef struct view {
    uint32_t append, pages_at, begin, end;
} view;

typedef struct row {
    const td_entry *entry;
    uint32_t position;
    uint32_t first_stage, last_stage;
    uint32_t hand_off;            /* its row in the staging buffers */
    uint32_t angles_at[TD_TIERS]; /* of each RoPE in turn */
    view views[TD_MAX_GROUPS][TD_TIERS];
} row;

typedef struct table {
    uint32_t *words;
    uint32_t used;
} table;

/* A list's place in its table. */
typedef struct list {
    uint32_t at, count;
} list;

struct td_table_writer {
    const td_spec *spec;
    td_exec_shape shape;
    const td_kv *kv;
    table tables[TD_TIERS];
    td_step_summary summary;
    uint32_t whole_rows;
    row rows[];
};

static uint32_t directory_words(const td_spec *spec)
{
    return TD_LIST_AT(td_stage_list_id(spec->layer_count + 1, 0));
}

uint64_t td_table_words(const td_spec *spec, const td_exec_shape *shape)
{
    uint64_t per_row =
        TD_EMBED_WORDS + td_rope_count(spec) * spec->rotated_dim + spec->group_count * TD_KV_WORDS;
    uint64_t per_request =
        2 * TD_MOVE_WORDS + TD_SAMPLE_WORDS + spec->group_count * td_pages_for(shape->context);
    if (shape->pages[TD_TIER_HOST]) {
        per_row +=
            (uint64_t)spec->layer_count * TD_MAX(TD_KV_WORDS, TD_MERGE_WORDS + TD_MOVE_WORDS);
        per_request += (uint64_t)spec->layer_count * 2 * TD_MOVE_WORDS;
    }
    uint64_t words =
        directory_words(spec) + per_row * shape->max_rows + per_request * shape->max_running;
    return TD_ROUND_UP(words, TD_TABLE_ROW_WORDS);
}

td_table_writer *td_table_writer_create(const td_spec *spec, const td_exec_shape *shape,
                                        const td_kv *kv)
{
    td_table_writer *writer = td_zalloc(sizeof(*writer) + shape->max_rows * sizeof(row));
    if (writer) {
        writer->spec = spec;
        writer->shape = *shape;
        writer->kv = kv;
    }
    return writer;
}

static uint32_t put(table *t, const void *words, uint32_t count)
{
    memcpy(t->words + t->used, words, count * sizeof(uint32_t));
    t->used += count;
    return t->used - count;
}

/* The records of a list are added one after another, with nothing else in between. */
static void add_record(table *t, list *l, const uint32_t *record, uint32_t words)
{
    uint32_t at = put(t, record, words);
    if (l->count++ == 0)
        l->at = at;
}

static void add_move(table *t, list *l, uint32_t from, uint32_t to)
{
    add_record(t, l, (uint32_t[TD_MOVE_WORDS]){[TD_MOVE_FROM] = from, [TD_MOVE_TO] = to},
               TD_MOVE_WORDS);
}

static void publish(table *t, size_t id, list l)
{
    t->words[TD_LIST_AT(id)] = l.at;
    t->words[TD_LIST_COUNT(id)] = l.count;
}

static bool is_visitor(const td_entry *entry)
{
    return entry->resume_layer != TD_NO_LAYER || entry->park_layer != TD_NO_LAYER;
}

static bool is_in(const row *r, uint32_t stage)
{
    return r->first_stage <= stage && stage <= r->last_stage;
}

static bool holds_tokens(const view *v)
{
    return v->end > v->begin;
}

/* Counts the tokens that one tier holds below a position, for positions that never decrease. */
typedef struct cursor {
    const td_page_table *table;
    td_tier tier;
    uint32_t index, pages;
} cursor;

static uint32_t tokens_below(cursor *c, uint32_t position)
{
    for (; c->index < position / TD_PAGE_TOKENS; c->index++)
        c->pages += c->table->pages[c->index].tier == c->tier;
    uint32_t rest = position % TD_PAGE_TOKENS;
    return c->pages * TD_PAGE_TOKENS +
           (rest && c->table->pages[c->index].tier == c->tier ? rest : 0);
}

static void write_views(td_table_writer *w, const td_entry *entry, row *rows, uint32_t group,
                        td_tier tier)
{
    const td_page_table *pages = &entry->request->kv.tables[group];
    table *t = &w->tables[tier];
    uint32_t pages_at = t->used;
    for (uint32_t i = pages->first; i < pages->end; i++) {
        if (pages->pages[i].tier == tier)
            put(t, &pages->pages[i].number, 1);
    }

    cursor begin = {pages, tier, pages->first, 0}, end = begin;
    for (row *r = rows; r < rows + entry->count; r++) {
        td_page page = pages->pages[r->position / TD_PAGE_TOKENS];
        r->views[group][tier] = (view){
            .append = page.tier == tier
                          ? page.number * TD_PAGE_TOKENS + r->position % TD_PAGE_TOKENS
                          : TD_NONE,
            .pages_at = pages_at,
            .begin = tokens_below(&begin, td_kv_window_start(w->kv, group, r->position)),
            .end = tokens_below(&end, r->position + 1),
        };
    }
}

static void add_rows(td_table_writer *w, const td_entry *entry)
{
    row *rows = &w->rows[w->summary.rows];
    td_tier tiers = td_kv_uses_host(w->kv, &entry->request->kv) ? TD_TIERS : TD_TIER_HOST;
    w->summary.uses_host |= tiers == TD_TIERS;
    w->summary.has_visitors |= is_visitor(entry);

    for (uint32_t i = 0; i < entry->count; i++) {
        rows[i] = (row){
            .entry = entry,
            .position = entry->position + i,
            .first_stage = entry->resume_layer == TD_NO_LAYER ? 0 : entry->resume_layer + 1,
            .last_stage = TD_MIN(entry->park_layer, w->spec->layer_count),
            .hand_off =
                is_visitor(entry) ? w->shape.max_rows + entry->request->slot : w->summary.rows + i,
        };
        float angles[TD_MAX_ROPES * TD_MAX_HEAD_DIM];
        uint32_t words = td_rope_angles(w->spec, entry->request->limit, rows[i].position, angles);
        for (td_tier tier = 0; tier < tiers; tier++)
            rows[i].angles_at[tier] = put(&w->tables[tier], angles, words);
    }
    for (uint32_t group = 0; group < w->spec->group_count; group++) {
        for (td_tier tier = 0; tier < tiers; tier++)
            write_views(w, entry, rows, group, tier);
        assert(!is_visitor(entry) ||
               (entry->count == 1 && !holds_tokens(&rows->views[group][TD_TIER_DEVICE])));
    }
    w->summary.rows += entry->count;
}

static list write_kv_list(td_table_writer *w, uint32_t layer, td_tier tier)
{
    list l = {0};
    for (uint32_t i = 0; i < w->summary.rows; i++) {
        const row *r = &w->rows[i];
        const view *v = &r->views[w->spec->layers[layer].group][tier];
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = tier == TD_TIER_HOST ? r->hand_off : i,
            [TD_KV_ANGLES_AT] =
                r->angles_at[tier] + td_rope_offset(w->spec, w->spec->layers[layer].group),
            [TD_KV_APPEND] = v->append,
            [TD_KV_PAGES_AT] = v->pages_at,
            [TD_KV_BEGIN] = v->begin,
            [TD_KV_END] = v->end,
        };
        if (is_in(r, layer) && holds_tokens(v))
            add_record(&w->tables[tier], &l, record, TD_KV_WORDS);
    }
    return l;
}

static void write_attention(td_table_writer *w)
{
    list by_group[TD_MAX_GROUPS] = {
        {0}}; /* no visitor attends on the device, so layers share these */
    for (uint32_t layer = 0; layer < w->spec->layer_count; layer++) {
        uint32_t group = w->spec->layers[layer].group, id = td_stage_list_id(layer, TD_LIST_KV);
        if (by_group[group].count == 0)
            by_group[group] = write_kv_list(w, layer, TD_TIER_DEVICE);
        publish(&w->tables[TD_TIER_DEVICE], id, by_group[group]);
        w->summary.attending[layer][TD_TIER_DEVICE] = by_group[group].count;
        if (w->summary.uses_host) {
            list host = write_kv_list(w, layer, TD_TIER_HOST);
            publish(&w->tables[TD_TIER_HOST], id, host);
            w->summary.attending[layer][TD_TIER_HOST] = host.count;
        }
        for (const row *r = w->rows; r < w->rows + w->summary.rows; r++) {
            const view *on_device = &r->views[group][TD_TIER_DEVICE];
            w->summary.device_reads += on_device->end - on_device->begin;
            for (td_tier tier = 0; tier < TD_TIERS && r->entry->is_decode && is_in(r, layer);
                 tier++)
                w->summary.decode_reads[tier] +=
                    r->views[group][tier].end - r->views[group][tier].begin;
        }
    }
}

/* Adds the record, if any, that a row at `index` in the stage needs in one of the stage's lists. */
static void add_stage_record(td_table_writer *w, list *l, td_stage_list which, uint32_t stage,
                             const row *r, uint32_t index)
{
    table *t = &w->tables[TD_TIER_DEVICE];
    bool is_first = stage == 0, is_last = stage == w->spec->layer_count;
    if (which == TD_LIST_UNPARK && !is_first && is_visitor(r->entry)) {
        add_move(t, l, r->entry->request->slot, index);
    } else if (which == TD_LIST_MERGE && !is_first) {
        const view *views = r->views[w->spec->layers[stage - 1].group];
        uint32_t record[TD_MERGE_WORDS] = {
            [TD_MERGE_FROM] = r->hand_off,
            [TD_MERGE_TO] = index,
            [TD_MERGE_KEEP] = holds_tokens(&views[TD_TIER_DEVICE]),
        };
        if (holds_tokens(&views[TD_TIER_HOST]))
            add_record(t, l, record, TD_MERGE_WORDS);
    } else if (which == TD_LIST_ROWS) {
        l->count++;
    } else if (which == TD_LIST_HAND_OFF && !is_last) {
        if (holds_tokens(&r->views[w->spec->layers[stage].group][TD_TIER_HOST]))
            add_move(t, l, index, r->hand_off);
    } else if (which == TD_LIST_PARK && !is_last && is_visitor(r->entry)) {
        add_move(t, l, index, r->entry->request->slot);
    }
}

static void write_stage(td_table_writer *w, uint32_t stage)
{
    table *t = &w->tables[TD_TIER_DEVICE];
    if (!w->summary.uses_host) {
        publish(t, td_stage_list_id(stage, TD_LIST_ROWS), (list){0, w->summary.rows});
        return;
    }
    for (td_stage_list which = 0; which < TD_LIST_KV; which++) {
        list l = {0};
        for (uint32_t i = 0, index = 0; i < w->summary.rows; i++) {
            if (is_in(&w->rows[i], stage))
                add_stage_record(w, &l, which, stage, &w->rows[i], index++);
        }
        publish(t, td_stage_list_id(stage, which), l);
    }
}

static void write_embeds(td_table_writer *w)
{
    list l = {0};
    for (const row *r = w->rows; r < w->rows + w->summary.rows; r++) {
        const td_sequence *sequence = td_sequence_of(r->entry);
        uint32_t record[TD_EMBED_WORDS] = {
            [TD_EMBED_TOKEN] = r->position < sequence->request.known
                                   ? (uint32_t)sequence->tokens[r->position]
                                   : TD_NONE,
            [TD_EMBED_SLOT] = sequence->request.slot,
        };
        if (is_in(r, 0))
            add_record(&w->tables[TD_TIER_DEVICE], &l, record, TD_EMBED_WORDS);
    }
    publish(&w->tables[TD_TIER_DEVICE], TD_LIST_EMBED, l);
}

/* Samples are in the order of the step's entries. */
static void write_samples(td_table_writer *w, const td_plan *step)
{
    table *t = &w->tables[TD_TIER_DEVICE];
    list gather = {0}, samples = {0}, logits = {0};
    uint32_t whole_end = 0, visitor = w->whole_rows;
    for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
         entry++) {
        whole_end += is_visitor(entry) ? 0 : entry->count;
        visitor += is_visitor(entry) && entry->park_layer == TD_NO_LAYER;
        if (td_entry_samples(entry))
            add_move(t, &gather, (is_visitor(entry) ? visitor : whole_end) - 1, gather.count);
    }
    for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
         entry++) {
        uint64_t key = td_noise_key(td_sequence_of(entry)->seed, entry->position + entry->count);
        uint32_t record[TD_SAMPLE_WORDS] = {
            [TD_SAMPLE_SLOT] = entry->request->slot,
            [TD_SAMPLE_TEMPERATURE] = entry->request->samples_on_host
                                          ? 0
                                          : td_f32_bits(td_sequence_of(entry)->temperature),
            [TD_SAMPLE_KEY_LOW] = (uint32_t)key,
            [TD_SAMPLE_KEY_HIGH] = (uint32_t)(key >> 32),
        };
        if (td_entry_samples(entry))
            add_record(t, &samples, record, TD_SAMPLE_WORDS);
    }
    for (uint32_t i = 0, sample = 0; i < step->entry_count; i++) {
        if (td_entry_samples(&step->entries[i]) && step->entries[i].request->samples_on_host)
            add_move(t, &logits, sample, sample);
        sample += td_entry_samples(&step->entries[i]);
    }
    publish(t, TD_LIST_GATHER, gather);
    publish(t, TD_LIST_SAMPLE, samples);
    publish(t, TD_LIST_LOGITS, logits);
    w->summary.samples = samples.count;
}

const td_step_summary *td_table_write(td_table_writer *w, const td_plan *step,
                                      uint32_t *device_table, uint32_t *host_table)
{
    w->tables[TD_TIER_DEVICE] = (table){device_table, directory_words(w->spec)};
    w->tables[TD_TIER_HOST] = (table){host_table, directory_words(w->spec)};
    w->summary = (td_step_summary){0};
    for (uint32_t i = 0; i < step->entry_count; i++) {
        if (!is_visitor(&step->entries[i]))
            add_rows(w, &step->entries[i]);
    }
    w->whole_rows = w->summary.rows;
    for (uint32_t i = 0; i < step->entry_count; i++) {
        if (is_visitor(&step->entries[i]))
            add_rows(w, &step->entries[i]);
    }

    write_embeds(w);
    write_attention(w);
    for (uint32_t stage = 0; stage <= w->spec->layer_count; stage++)
        write_stage(w, stage);
    write_samples(w, step);

    table *t = &w->tables[TD_TIER_DEVICE];
    assert(TD_MAX(t->used, w->tables[TD_TIER_HOST].used) <= td_table_words(w->spec, &w->shape));
    publish(t, TD_LIST_LOAD, (list){0, TD_DIV_UP(t->used, TD_TABLE_ROW_WORDS)});
    return &w->summary;
}
