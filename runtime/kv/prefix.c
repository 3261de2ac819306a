#include "kv/prefix.h"

#include <assert.h>
#include <string.h>

#include "kv/sorted.h"

static void unlink_prefix(td_prefix_index *index, const td_prefix *prefix)
{
    if (prefix->older)
        prefix->older->newer = prefix->newer;
    else
        index->oldest = prefix->newer;
    if (prefix->newer)
        prefix->newer->older = prefix->older;
    else
        index->newest = prefix->older;
    index->count--;
}

static void link_newest(td_prefix_index *index, td_prefix *prefix)
{
    prefix->older = index->newest;
    prefix->newer = NULL;
    if (index->newest)
        index->newest->newer = prefix;
    else
        index->oldest = prefix;
    index->newest = prefix;
    index->count++;
}

/* Marks the references to its pages, from number `first` in the tables on, as the index's
 * or not. Its state counts with the first page. */
static void set_kept(td_kv *kv, const td_prefix *prefix, uint32_t first, bool is_kept)
{
    td_state state = prefix->kv.state;
    if (state.tokens && first == 0)
        td_pool_set_kept(&kv->pools[TD_STATE_GROUP][state.page.tier], state.page.number, is_kept);
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &prefix->kv.tables[group];
        for (uint32_t i = TD_MAX(table->first, first); i < table->end; i++)
            td_pool_set_kept(&kv->pools[group][table->pages[i].tier], table->pages[i].number,
                             is_kept);
    }
}

/* Leaves the prefix `pages` pages, or none if no request could resume there. With none it must be
 * dropped before the next look-up. */
static void cut_to(td_prefix_index *index, td_kv *kv, td_prefix *prefix, uint32_t pages)
{
    assert(prefix->moving == 0);
    if (!td_kv_can_resume_at(kv, &prefix->kv, pages * TD_PAGE_TOKENS))
        pages = 0;
    td_sorted_remove(index, prefix);
    set_kept(kv, prefix, pages, false);
    prefix->length = td_kv_truncate(kv, &prefix->kv, pages * TD_PAGE_TOKENS);
    if (prefix->length > 0)
        td_sorted_add(index, prefix);
}

static void free_prefix(td_prefix *prefix)
{
    td_kv_sequence_destroy(&prefix->kv);
    td_free(prefix->tokens);
    td_free(prefix->salt);
    td_free(prefix);
}

void td_prefix_mark_saved(td_prefix_index *index, td_prefix *prefix)
{
    if (prefix->is_unsaved)
        index->unsaved_count--;
    prefix->is_unsaved = false;
}

static void drop(td_prefix_index *index, td_kv *kv, td_prefix *prefix)
{
    td_prefix_mark_saved(index, prefix);
    if (prefix->watcher)
        *prefix->watcher = NULL;
    if (prefix->length > 0)
        cut_to(index, kv, prefix, 0);
    unlink_prefix(index, prefix);
    index->bytes -= prefix->bytes;
    free_prefix(prefix);
}

void td_prefix_drop_oldest(td_prefix_index *index, td_kv *kv)
{
    drop(index, kv, index->oldest);
}

void td_prefix_index_destroy(td_prefix_index *index, td_kv *kv)
{
    for (td_prefix *prefix = index->oldest, *next; prefix; prefix = next) {
        next = prefix->newer;
        prefix->moving = 0;
        drop(index, kv, prefix);
    }
    td_bytes_free(&index->sorted);
}

static bool has_same_page(td_text a, td_text b, uint32_t position)
{
    return memcmp(a.tokens + position, b.tokens + position, TD_PAGE_TOKENS * sizeof(int32_t)) == 0;
}

uint32_t td_common_start(td_text a, td_text b, uint32_t to_beat)
{
    uint32_t most = td_page_start(TD_MIN(a.length, b.length)), length = 0;

    /* Most texts share just what the best so far does, so the page after that is tried first. */
    if (most <= to_beat || !has_same_page(a, b, td_page_start(to_beat)) || a.is_long != b.is_long ||
        strcmp(td_salt_of(a), td_salt_of(b)) != 0)
        return 0;
    while (length < most && has_same_page(a, b, length))
        length += TD_PAGE_TOKENS;
    return length > to_beat ? length : 0;
}

static uint32_t common_with(const td_prefix *prefix, td_text text)
{
    return prefix ? td_common_start(td_text_of(prefix), text, 0) : 0;
}

uint32_t td_prefix_common_start(const td_prefix_index *index, td_text wanted, uint32_t least)
{
    td_neighbours around = td_sorted_around(index, wanted);
    uint32_t before = common_with(around.before, wanted), after = common_with(around.after, wanted);
    return TD_MAX(least, TD_MAX(before, after));
}

/* The text, cut to the length that any further prefix that it starts with can have. Those sort
 * before its neighbour, and so have no more in common with it than that has. */
static td_text cut_for_next(td_text text, const td_prefix *before)
{
    uint32_t common = common_with(before, text);
    text.length = TD_MIN(common, TD_SUB_OR_ZERO(td_page_start(text.length), TD_PAGE_TOKENS));
    return text;
}

uint32_t td_prefix_match(const td_kv *kv, td_text source, td_text wanted, uint32_t to_beat)
{
    uint32_t length = td_common_start(source, wanted, to_beat);
    return length && td_kv_can_resume_at(kv, source.kv, length) ? length : 0;
}

const td_kv_sequence *td_prefix_find(td_prefix_index *index, const td_kv *kv, td_text wanted,
                                     uint32_t *length)
{
    td_prefix *best = NULL;

    /* Where a model forgets, the neighbours may be of no use, and a shorter prefix is. */
    for (td_text start = wanted; td_page_start(start.length) > *length;) {
        td_neighbours around = td_sorted_around(index, start);
        td_prefix *both[] = {around.before, around.after};
        for (size_t i = 0; i < TD_COUNT(both); i++) {
            uint32_t match =
                both[i] ? td_prefix_match(kv, td_text_of(both[i]), wanted, *length) : 0;
            if (match) {
                best = both[i];
                *length = match;
            }
        }
        start = cut_for_next(start, around.before);
    }
    if (!best)
        return NULL;
    unlink_prefix(index, best);
    link_newest(index, best);
    return &best->kv;
}

/* NULL without memory. It holds no page yet. */
static td_prefix *create_prefix(const td_kv *kv, td_text text)
{
    td_prefix *prefix = td_zalloc(sizeof(*prefix));
    if (!prefix)
        return NULL;
    uint64_t table_bytes = (uint64_t)kv->group_count * td_pages_for(text.length) * sizeof(td_page);
    *prefix = (td_prefix){.tokens = td_calloc(text.length, sizeof(int32_t)),
                          .length = text.length,
                          .salt = td_strdup(td_salt_of(text)),
                          .is_long = text.is_long,
                          .bytes = sizeof(*prefix) + text.length * sizeof(int32_t) + table_bytes +
                                   strlen(td_salt_of(text))};
    if (!prefix->tokens || !prefix->salt ||
        !td_kv_sequence_init(&prefix->kv, kv->group_count, text.length)) {
        free_prefix(prefix);
        return NULL;
    }
    memcpy(prefix->tokens, text.tokens, text.length * sizeof(int32_t));
    return prefix;
}

/* Drops the prefixes that `longer` starts with. */
static void drop_covered(td_prefix_index *index, td_kv *kv, const td_prefix *longer)
{
    td_text start = td_text_of(longer);
    for (start.length -= TD_PAGE_TOKENS; start.length > 0;) {
        td_prefix *prefix = td_sorted_around(index, start).before;
        start = cut_for_next(start, prefix);
        if (prefix && !prefix->moving &&
            td_prefix_match(kv, td_text_of(longer), td_text_of(prefix), prefix->length - 1))
            drop(index, kv, prefix);
    }
}

void td_prefix_keep(td_prefix_index *index, td_kv *kv, td_text text)
{
    text.length = td_page_start(text.length);
    if (index->max_bytes == 0 || text.length == 0 || !td_kv_can_resume_at(kv, text.kv, text.length))
        return;
    uint32_t known = text.length - 1;
    td_prefix *created = td_prefix_find(index, kv, text, &known) ? NULL : create_prefix(kv, text);
    if (!created)
        return;
    if (!td_sorted_add(index, created)) {
        free_prefix(created);
        return;
    }
    td_kv_share(kv, text.kv, text.length, &created->kv);
    set_kept(kv, created, 0, true);
    link_newest(index, created);
    index->bytes += created->bytes;
    if (index->is_saved_to_disk) {
        created->is_unsaved = true;
        index->unsaved_count++;
    }

    /* A snapshot stays, since td_prefix_find() may not come upon the text that covers it. */
    if (!td_kv_forgets(kv))
        drop_covered(index, kv, created);
    for (td_prefix *prefix = index->oldest, *next;
         prefix != created && index->bytes > index->max_bytes; prefix = next) {
        next = prefix->newer;
        if (!prefix->moving)
            drop(index, kv, prefix);
    }
}

/* Where to cut so that the prefix lets go of `count` idle pages of the pool, or of all that
 * it has. */
static uint32_t cut_for(const td_pool *pool, const td_page_table *table, td_tier tier,
                        uint32_t count)
{
    uint32_t cut = table->end;
    for (uint32_t i = table->end; count > 0 && i-- > table->first;) {
        if (table->pages[i].tier == tier && td_pool_is_idle(pool, table->pages[i].number)) {
            cut = i;
            count--;
        }
    }
    return cut;
}

static void give_up_pages(td_prefix_index *index, td_kv *kv, td_prefix *prefix, uint32_t group,
                          td_tier tier, uint32_t wanted)
{
    const td_pool *pool = &kv->pools[group][tier];
    const td_page_table *table = &prefix->kv.tables[group];
    while (td_pages_in(table, tier) > 0 && td_pool_free(pool) < wanted) {
        uint32_t cut = cut_for(pool, table, tier, wanted - td_pool_free(pool));
        if (cut == table->end)
            break;
        cut_to(index, kv, prefix, cut);
    }
}

bool td_prefix_owns_state(const td_kv *kv, const td_prefix *prefix, td_tier tier)
{
    td_state state = prefix->kv.state;
    return state.tokens && state.page.tier == tier &&
           kv->pools[TD_STATE_GROUP][tier].references[state.page.number] == 1;
}

void td_prefix_reclaim(td_prefix_index *index, td_kv *kv, uint32_t group, td_tier tier,
                       uint32_t pages)
{
    const td_pool *pool = &kv->pools[group][tier];
    for (td_prefix *prefix = index->oldest, *next; prefix && td_pool_free(pool) < pages;
         prefix = next) {
        next = prefix->newer;
        if (group != TD_STATE_GROUP)
            give_up_pages(index, kv, prefix, group, tier, pages);
        else if (td_prefix_owns_state(kv, prefix, tier))
            cut_to(index, kv, prefix, 0);
        if (prefix->length == 0)
            drop(index, kv, prefix);
    }
    assert(td_pool_free(pool) >= pages);
}

td_page_move td_prefix_begin_move(td_kv *kv, td_prefix *prefix, uint32_t group, uint32_t index)
{
    prefix->moving++;
    return td_kv_begin_move(kv, &prefix->kv, group, index, TD_TIER_HOST);
}

/* The prefix gets a reference to the new page, which the caller has taken. */
static void follow_move(td_kv *kv, td_prefix *prefix, const td_page_move *move)
{
    td_pool_set_kept(&kv->pools[move->group][move->from.tier], move->from.number, false);
    td_pool_set_kept(&kv->pools[move->group][move->to.tier], move->to.number, true);
    td_kv_end_move(kv, &prefix->kv, move);
}

static bool has_old_page(const td_prefix *prefix, const td_page_move *move)
{
    const td_page_table *table = &prefix->kv.tables[move->group];
    return move->index >= table->first && move->index < table->end &&
           table->pages[move->index].tier == move->from.tier &&
           table->pages[move->index].number == move->from.number;
}

void td_prefix_end_move(td_prefix_index *index, td_kv *kv, td_prefix *prefix,
                        const td_page_move *move)
{
    const td_pool *old = &kv->pools[move->group][move->from.tier];
    prefix->moving--;
    follow_move(kv, prefix, move);
    if (move->group == TD_STATE_GROUP)
        return;
    for (td_prefix *other = index->oldest; other && old->kept[move->from.number];
         other = other->newer) {
        if (has_old_page(other, move)) {
            td_pool_retain(&kv->pools[move->group][move->to.tier], move->to.number);
            follow_move(kv, other, move);
        }
    }
}
