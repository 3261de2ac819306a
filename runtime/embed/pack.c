#include "embed/pack.h"

#include "model/rope.h"

void td_pack_fill(td_pack *pack, const td_texts *texts, size_t first, size_t end,
                  uint32_t most_rows)
{
    pack->texts = texts;
    pack->text_count = pack->row_count = pack->page_count = 0;
    for (const td_text *text = texts->of + first; text < texts->of + end; text++) {
        if (pack->text_count == TD_MAX_PACK_TEXTS ||
            (pack->text_count && pack->row_count + text->count > most_rows))
            break;
        td_pooled pooled = td_pooled_rows(pack->pooling, text->skipped, text->count);
        for (uint32_t i = 0; i < text->count; i++)
            pack->rows[pack->row_count++] =
                (td_pack_row){text, i, pack->page_count, i >= pooled.begin && i < pooled.end};
        pack->page_count += TD_DIV_UP(text->count, TD_PAGE_TOKENS);
        pack->text_count++;
    }
}

uint64_t td_pack_table_bytes(const td_spec *spec, uint32_t table_rows, uint32_t pack_rows)
{
    uint64_t per_row = 3 * TD_EMBED_WORDS + td_rope_angle_floats(spec) +
                       spec->group_count * TD_KV_WORDS + TD_MOVE_WORDS;
    return td_table_bytes(per_row * table_rows + td_pack_pages(pack_rows));
}

/* What EMBED looks up for a row, in the matrix that a list is for. */
static uint32_t looked_up(const td_pack *pack, const td_pack_row *row, td_list_id list)
{
    if (list == TD_LIST_POSITIONS)
        return pack->spec->encoder.first_position + row->position;
    if (list == TD_LIST_TYPES)
        return row->position < row->text->second ? 0 : pack->texts->second_type;
    return ((const uint32_t *)pack->texts->tokens.data)[row->text->at + row->position];
}

/* Some of a pack's rows, and where their table has what its KV records point to. */
typedef struct writer {
    const td_pack *pack;
    const td_pack_row *rows;
    uint32_t count;
    td_table *table;
    uint32_t pages_at, angles_at;
} writer;

static void add_lookups(const writer *w, td_list_id list)
{
    for (uint32_t i = 0; i < w->count; i++) {
        uint32_t record[TD_EMBED_WORDS] = {[TD_EMBED_TOKEN] =
                                               looked_up(w->pack, &w->rows[i], list)};
        td_table_add(w->table, list, record, TD_EMBED_WORDS);
    }
}

/* A text's pages have consecutive numbers, so every text's list is a part of 0, 1, 2 and so on. */
static void add_pages_and_angles(writer *w)
{
    const td_spec *spec = w->pack->spec;
    w->pages_at = w->table->used;
    for (uint32_t page = 0; page < w->pack->page_count; page++)
        td_table_put(w->table, &page, 1);
    w->angles_at = w->table->used;
    for (const td_pack_row *row = w->rows; row < w->rows + w->count; row++) {
        float angles[TD_MAX_ANGLE_FLOATS];
        bool is_long = spec->short_context && row->text->count > spec->short_context;
        td_rope_angles(spec, is_long, row->position, angles);
        td_table_put(w->table, angles, td_rope_angle_floats(spec));
    }
}

static void add_kv_records(const writer *w, uint32_t group)
{
    const td_spec *spec = w->pack->spec;
    const uint32_t window = spec->groups[group].window;
    for (uint32_t i = 0; i < w->count; i++) {
        const td_pack_row *row = &w->rows[i];
        uint32_t record[TD_KV_WORDS] = {
            [TD_KV_ROW] = i,
            [TD_KV_ANGLES_AT] =
                w->angles_at + i * td_rope_angle_floats(spec) + td_rope_offset(spec, group),
            [TD_KV_APPEND] = row->first_page * TD_PAGE_TOKENS + row->position,
            [TD_KV_PAGES_AT] = w->pages_at + row->first_page,
            [TD_KV_BEGIN] = window ? TD_SUB_OR_ZERO(row->position + 1, window) : 0,
            [TD_KV_END] = td_is_encoder(spec) ? row->text->count : row->position + 1,
        };
        td_table_add(w->table, TD_LIST_KV + group, record, TD_KV_WORDS);
    }
}

void td_pack_write(const td_pack *pack, uint32_t first, uint32_t end, td_table *table)
{
    writer w = {pack, pack->rows + first, end - first, .table = table};
    td_table_clear(table);
    *td_table_count(table, TD_LIST_ROWS) = w.count;
    add_lookups(&w, TD_LIST_EMBED);
    if (td_is_encoder(pack->spec)) {
        add_lookups(&w, TD_LIST_POSITIONS);
        add_lookups(&w, TD_LIST_TYPES);
    }
    add_pages_and_angles(&w);
    for (uint32_t group = 0; group < pack->spec->group_count; group++)
        add_kv_records(&w, group);

    uint32_t outputs = 0;
    for (uint32_t i = 0; i < w.count; i++) {
        if (w.rows[i].is_pooled)
            td_table_add_move(table, TD_LIST_GATHER, i, outputs++);
    }
    *td_table_count(table, TD_LIST_SAMPLE) = outputs; /* only a count, for a classifier */
}
