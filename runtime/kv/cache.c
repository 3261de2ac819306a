#include "kv/cache.h"

#include <assert.h>

#include "base/alloc.h"

bool td_kv_init(td_kv *kv, const td_kv_group *groups, uint32_t group_count)
{
    assert(group_count <= TD_MAX_GROUPS);
    *kv = (td_kv){.group_count = group_count};
    bool stored = true;
    for (uint32_t group = 0; group < group_count; group++) {
        kv->windows[group] = groups[group].window;
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            stored &= td_pool_init(&kv->pools[group][tier], groups[group].pages[tier]);
    }
    return stored;
}

bool td_kv_init_states(td_kv *kv, const uint32_t counts[TD_TIERS])
{
    td_pool *pools = kv->pools[TD_STATE_GROUP];
    return td_pool_init(&pools[TD_TIER_DEVICE], counts[TD_TIER_DEVICE]) &&
           td_pool_init(&pools[TD_TIER_HOST], counts[TD_TIER_HOST]);
}

void td_kv_destroy(td_kv *kv)
{
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (td_tier tier = 0; tier < TD_TIERS; tier++)
            td_pool_destroy(&kv->pools[group][tier]);
    }
}

bool td_kv_sequence_init(td_kv_sequence *sequence, uint32_t group_count, uint32_t max_tokens)
{
    *sequence = (td_kv_sequence){0};
    for (uint32_t group = 0; group < group_count; group++) {
        sequence->tables[group].pages = td_calloc(td_pages_for(max_tokens), sizeof(td_page));
        if (!sequence->tables[group].pages)
            return false;
    }
    return true;
}

void td_kv_sequence_destroy(td_kv_sequence *sequence)
{
    for (uint32_t group = 0; group < TD_MAX_GROUPS; group++)
        td_free(sequence->tables[group].pages);
    *sequence = (td_kv_sequence){0};
}

bool td_kv_forgets(const td_kv *kv)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        if (kv->windows[group])
            return true;
    }
    return td_kv_has_states(kv);
}

void td_state_retain(td_kv *kv, td_state state)
{
    if (state.tokens)
        td_pool_retain(&kv->pools[TD_STATE_GROUP][state.page.tier], state.page.number);
}

void td_state_release(td_kv *kv, td_state *state)
{
    if (state->tokens)
        td_pool_release(&kv->pools[TD_STATE_GROUP][state->page.tier], state->page.number);
    *state = (td_state){0};
}

bool td_kv_uses_host(const td_kv *kv, const td_kv_sequence *sequence)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        if (sequence->tables[group].on_host)
            return true;
    }
    return false;
}

uint32_t td_kv_window_start(const td_kv *kv, uint32_t group, uint32_t position)
{
    return kv->windows[group] ? TD_SUB_OR_ZERO(position + 1, kv->windows[group]) : 0;
}

bool td_kv_can_resume_at(const td_kv *kv, const td_kv_sequence *sequence, uint32_t position)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        uint32_t first_seen = td_kv_window_start(kv, group, position);
        if (sequence->tables[group].first > first_seen / TD_PAGE_TOKENS)
            return false;
    }
    return !td_kv_has_states(kv) || sequence->state.tokens == position;
}

static void append(td_page_table *table, td_page page)
{
    table->pages[table->end++] = page;
    if (page.tier == TD_TIER_HOST)
        table->on_host++;
}

static void release(td_kv *kv, uint32_t group, td_page_table *table, td_page page)
{
    td_pool_release(&kv->pools[group][page.tier], page.number);
    if (page.tier == TD_TIER_HOST)
        table->on_host--;
}

void td_kv_extend(td_kv *kv, td_kv_sequence *sequence, uint32_t group, uint32_t tokens,
                  td_tier tier)
{
    td_page_table *table = &sequence->tables[group];
    while (table->end < td_pages_for(tokens))
        append(table, (td_page){td_pool_take(&kv->pools[group][tier]), tier});
}

td_page_move td_kv_begin_move(td_kv *kv, const td_kv_sequence *sequence, uint32_t group,
                              uint32_t index, td_tier to)
{
    td_page from =
        group == TD_STATE_GROUP ? sequence->state.page : sequence->tables[group].pages[index];
    return (td_page_move){group, index, from, {td_pool_take(&kv->pools[group][to]), to}};
}

void td_kv_end_move(td_kv *kv, td_kv_sequence *sequence, const td_page_move *move)
{
    if (move->group == TD_STATE_GROUP) {
        td_pool_release(&kv->pools[TD_STATE_GROUP][move->from.tier], move->from.number);
        sequence->state.page = move->to;
        return;
    }
    td_page_table *table = &sequence->tables[move->group];
    release(kv, move->group, table, move->from);
    table->pages[move->index] = move->to;
    if (move->to.tier == TD_TIER_HOST)
        table->on_host++;
}

void td_kv_share(td_kv *kv, const td_kv_sequence *from, uint32_t tokens, td_kv_sequence *to)
{
    assert(tokens % TD_PAGE_TOKENS == 0);
    to->state = from->state;
    td_state_retain(kv, to->state);
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *source = &from->tables[group];
        td_page_table *table = &to->tables[group];
        table->first = table->end = td_kv_window_start(kv, group, tokens) / TD_PAGE_TOKENS;
        assert(source->first <= table->first && td_pages_for(tokens) <= source->end);
        while (table->end < td_pages_for(tokens)) {
            td_page page = source->pages[table->end];
            td_pool_retain(&kv->pools[group][page.tier], page.number);
            append(table, page);
        }
    }
}

static void release_before(td_kv *kv, uint32_t group, td_page_table *table, uint32_t index)
{
    for (; table->first < index; table->first++)
        release(kv, group, table, table->pages[table->first]);
}

void td_kv_trim(td_kv *kv, td_kv_sequence *sequence, uint32_t position)
{
    for (uint32_t group = 0; group < kv->group_count; group++)
        release_before(kv, group, &sequence->tables[group],
                       td_kv_window_start(kv, group, position) / TD_PAGE_TOKENS);
}

void td_kv_skip_to(td_kv *kv, td_kv_sequence *sequence, uint32_t position)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        td_page_table *table = &sequence->tables[group];
        uint32_t first = td_kv_window_start(kv, group, position) / TD_PAGE_TOKENS;
        release_before(kv, group, table, TD_MIN(first, table->end));
        if (table->end < first)
            table->first = table->end = first;
    }
    td_state_release(kv, &sequence->state);
}

void td_kv_release(td_kv *kv, td_kv_sequence *sequence)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        td_page_table *table = &sequence->tables[group];
        release_before(kv, group, table, table->end);
        table->first = table->end = 0;
    }
    td_state_release(kv, &sequence->state);
}

static bool shares_page_of(const td_kv *kv, const td_kv_sequence *sequence, uint32_t position)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        td_page page = sequence->tables[group].pages[position / TD_PAGE_TOKENS];
        if (kv->pools[group][page.tier].references[page.number] > 1)
            return true;
    }
    return false;
}

uint32_t td_kv_truncate(td_kv *kv, td_kv_sequence *sequence, uint32_t tokens)
{
    if (tokens % TD_PAGE_TOKENS && shares_page_of(kv, sequence, tokens))
        tokens = td_page_start(tokens);
    if (!td_kv_can_resume_at(kv, sequence, tokens)) {
        td_kv_release(kv, sequence);
        return 0;
    }
    for (uint32_t group = 0; group < kv->group_count; group++) {
        td_page_table *table = &sequence->tables[group];
        while (table->end > td_pages_for(tokens))
            release(kv, group, table, table->pages[--table->end]);
    }
    return tokens;
}
