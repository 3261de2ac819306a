#include "exec/row.h"

/* Counts the tokens that one tier holds below a position, for positions that never decrease. */
typedef struct cursor {
    const td_page_table *table;
    td_tier tier;
    uint32_t index; /* in the page table */
    uint32_t pages; /* of the tier, before that */
} cursor;

static uint32_t tokens_below(cursor *c, uint32_t position)
{
    for (; c->index < position / TD_PAGE_TOKENS; c->index++) {
        if (c->table->pages[c->index].tier == c->tier)
            c->pages++;
    }
    uint32_t tokens = c->pages * TD_PAGE_TOKENS, in_last_page = position % TD_PAGE_TOKENS;
    if (in_last_page && c->table->pages[c->index].tier == c->tier)
        tokens += in_last_page;
    return tokens;
}

static void describe_views(const td_spec *spec, uint32_t group, td_tier tier, td_row *rows,
                           uint32_t count)
{
    const td_page_table *pages = &rows->sequence->request.kv.tables[group];
    uint32_t window = spec->groups[group].window;
    cursor begin = {pages, tier, pages->first, 0}, end = begin;
    for (td_row *row = rows; row < rows + count; row++) {
        td_page page = pages->pages[row->position / TD_PAGE_TOKENS];
        uint32_t place = page.number * TD_PAGE_TOKENS + row->position % TD_PAGE_TOKENS;
        row->views[group][tier] = (td_view){
            .append = page.tier == tier ? place : TD_NONE,
            .begin = tokens_below(&begin, window ? TD_SUB_OR_ZERO(row->position + 1, window) : 0),
            .end = tokens_below(&end, row->position + 1),
        };
    }
}

void td_rows_describe(const td_spec *spec, td_sequence *sequence, uint32_t position, uint32_t count,
                      td_row *rows)
{
    td_state origin = sequence->request.origin;
    for (uint32_t i = 0; i < count; i++)
        rows[i] = (td_row){.sequence = sequence,
                           .position = position + i,
                           .from_state = origin.tokens ? origin.page.number : TD_NONE,
                           .to_state = sequence->request.kv.state.page.number};
    for (uint32_t group = 0; group < spec->group_count; group++) {
        describe_views(spec, group, TD_TIER_DEVICE, rows, count);
        if (sequence->request.kv.tables[group].on_host)
            describe_views(spec, group, TD_TIER_HOST, rows, count);
    }
}

void td_rows_stream(const td_spec *spec, double share, td_row *rows, uint32_t count)
{
    for (uint32_t group = 0; group < spec->group_count; group++) {
        uint32_t full_pages = rows->views[group][TD_TIER_HOST].end / TD_PAGE_TOKENS;
        uint32_t tokens = (uint32_t)(share * full_pages) * TD_PAGE_TOKENS;
        for (td_row *row = rows; row < rows + count; row++) {
            if (!td_row_sees(row, group, TD_TIER_DEVICE)) /* which then has no queries for it */
                continue;
            td_view *host = &row->views[group][TD_TIER_HOST];
            uint32_t cut = TD_MAX(tokens, host->begin);
            row->streamed[group] = (td_view){.append = TD_NONE, .begin = host->begin, .end = cut};
            host->begin = cut;
        }
    }
}

uint32_t td_pages_list(const td_page_table *pages, td_tier tier, uint32_t *out)
{
    uint32_t count = 0;
    for (uint32_t i = pages->first; i < pages->end; i++) {
        if (pages->pages[i].tier == tier)
            out[count++] = pages->pages[i].number;
    }
    return count;
}

void td_row_add_embed(const td_row *row, td_table *table)
{
    const td_sequence *sequence = row->sequence;
    bool is_known = row->position < sequence->request.known + sequence->request.drafts.pending;
    uint32_t record[TD_EMBED_WORDS] = {
        [TD_EMBED_TOKEN] = is_known ? (uint32_t)sequence->tokens[row->position] : TD_NONE,
        [TD_EMBED_SLOT] = sequence->request.slot,
    };
    td_table_add(table, TD_LIST_EMBED, record, TD_EMBED_WORDS);
}

void td_rows_add_state(const td_row *first, uint32_t index, uint32_t count, td_table *table)
{
    uint32_t record[TD_STATE_WORDS] = {[TD_STATE_ROW] = index,
                                       [TD_STATE_COUNT] = count,
                                       [TD_STATE_FROM] = first->from_state,
                                       [TD_STATE_TO] = first->to_state};
    td_table_add(table, TD_LIST_STATE, record, TD_STATE_WORDS);
}

uint32_t td_rows_run(const td_row *first, const td_row *end)
{
    uint32_t count = 0;
    while (first + count < end && first[count].sequence == first->sequence)
        count++;
    return count;
}
