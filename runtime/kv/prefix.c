#include "kv/prefix.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

static td_text text_of(const td_prefix *prefix)
{
    return (td_text){prefix->tokens, prefix->length, prefix->salt, &prefix->kv, prefix->is_long};
}

static const char *salt_of(td_text text)
{
    return text.salt ? text.salt : "";
}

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
 * or not. */
static void set_kept(td_kv *kv, const td_prefix *prefix, uint32_t first, bool is_kept)
{
    for (uint32_t group = 0; group < kv->group_count; group++) {
        const td_page_table *table = &prefix->kv.tables[group];
        for (uint32_t i = TD_MAX(table->first, first); i < table->end; i++)
            td_pool_set_kept(&kv->pools[group][table->pages[i].tier], table->pages[i].number,
                             is_kept);
    }
}

/* Leaves the prefix `pages` pages, or none if no request could resume there. */
static void cut_to(td_kv *kv, td_prefix *prefix, uint32_t pages)
{
    assert(prefix->moving == 0);
    if (!td_kv_can_resume_at(kv, &prefix->kv, pages * TD_PAGE_TOKENS))
        pages = 0;
    set_kept(kv, prefix, pages, false);
    prefix->length = td_kv_truncate(kv, &prefix->kv, pages * TD_PAGE_TOKENS);
}

static void free_prefix(td_prefix *prefix)
{
    td_kv_sequence_destroy(&prefix->kv);
    td_free(prefix->tokens);
    td_free(prefix->salt);
    td_free(prefix);
}

static void drop(td_prefix_index *index, td_kv *kv, td_prefix *prefix)
{
    cut_to(kv, prefix, 0);
    unlink_prefix(index, prefix);
    free_prefix(prefix);
}

void td_prefix_index_destroy(td_prefix_index *index, td_kv *kv)
{
    for (td_prefix *prefix = index->oldest, *next; prefix; prefix = next) {
        next = prefix->newer;
        prefix->moving = 0;
        drop(index, kv, prefix);
    }
}

static bool has_same_page(td_text a, td_text b, uint32_t position)
{
    return memcmp(a.tokens + position, b.tokens + position, TD_PAGE_TOKENS * sizeof(int32_t)) == 0;
}

uint32_t td_prefix_match(const td_kv *kv, td_text source, td_text wanted, uint32_t to_beat)
{
    uint32_t most = td_page_start(TD_MIN(source.length, wanted.length)), length = 0;

    /* Most sources share just what the best so far does, so the page after that is tried first. */
    if (most <= to_beat || !has_same_page(source, wanted, td_page_start(to_beat)) ||
        source.is_long != wanted.is_long || strcmp(salt_of(source), salt_of(wanted)) != 0)
        return 0;
    while (length < most && has_same_page(source, wanted, length))
        length += TD_PAGE_TOKENS;
    return length > to_beat && td_kv_can_resume_at(kv, source.kv, length) ? length : 0;
}

const td_kv_sequence *td_prefix_find(td_prefix_index *index, const td_kv *kv, td_text wanted,
                                     uint32_t *length)
{
    td_prefix *best = NULL;
    for (td_prefix *prefix = index->newest; prefix; prefix = prefix->older) {
        uint32_t match = td_prefix_match(kv, text_of(prefix), wanted, *length);
        if (match) {
            best = prefix;
            *length = match;
        }
    }
    if (!best)
        return NULL;
    unlink_prefix(index, best);
    link_newest(index, best);
    return &best->kv;
}

static td_prefix *create_prefix(td_kv *kv, td_text text)
{
    td_prefix *prefix = td_zalloc(sizeof(*prefix));
    if (!prefix)
        return NULL;
    *prefix = (td_prefix){.tokens = td_calloc(text.length, sizeof(int32_t)),
                          .length = text.length,
                          .salt = td_strdup(salt_of(text)),
                          .is_long = text.is_long};
    if (!prefix->tokens || !prefix->salt ||
        !td_kv_sequence_init(&prefix->kv, kv->group_count, text.length)) {
        free_prefix(prefix);
        return NULL;
    }
    memcpy(prefix->tokens, text.tokens, text.length * sizeof(int32_t));
    td_kv_share(kv, text.kv, text.length, &prefix->kv);
    set_kept(kv, prefix, 0, true);
    return prefix;
}

void td_prefix_keep(td_prefix_index *index, td_kv *kv, td_text text)
{
    text.length = td_page_start(text.length);
    if (index->capacity == 0 || text.length == 0 || !td_kv_can_resume_at(kv, text.kv, text.length))
        return;
    uint32_t known = text.length - 1;
    td_prefix *created = td_prefix_find(index, kv, text, &known) ? NULL : create_prefix(kv, text);
    if (!created)
        return;
    for (td_prefix *prefix = index->oldest, *next; prefix; prefix = next) {
        next = prefix->newer;
        if (!prefix->moving && td_prefix_match(kv, text, text_of(prefix), prefix->length - 1))
            drop(index, kv, prefix);
    }
    link_newest(index, created);
    for (td_prefix *prefix = index->oldest, *next; prefix && index->count > index->capacity;
         prefix = next) {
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

void td_prefix_reclaim(td_prefix_index *index, td_kv *kv, uint32_t group, td_tier tier,
                       uint32_t pages)
{
    const td_pool *pool = &kv->pools[group][tier];
    for (td_prefix *prefix = index->oldest, *next; prefix && td_pool_free(pool) < pages;
         prefix = next) {
        next = prefix->newer;
        while (prefix->length > 0 && td_pool_free(pool) < pages) {
            const td_page_table *table = &prefix->kv.tables[group];
            uint32_t cut = cut_for(pool, table, tier, pages - td_pool_free(pool));
            if (cut == table->end)
                break;
            cut_to(kv, prefix, cut);
        }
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

void td_prefix_end_move(td_kv *kv, td_prefix *prefix, const td_page_move *move)
{
    prefix->moving--;
    td_pool_set_kept(&kv->pools[move->group][move->from.tier], move->from.number, false);
    td_pool_set_kept(&kv->pools[move->group][move->to.tier], move->to.number, true);
    td_kv_end_move(kv, &prefix->kv, move);
}
