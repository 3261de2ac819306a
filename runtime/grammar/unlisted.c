/* The members that an object's case has no names for.
 *
 * The patterns of `patternProperties` divide all other names into regions, by which of them match.
 * Every name in a region has the same claims on its value. */
#include <string.h>

#include "grammar/regex.h"
#include "grammar/writer.h"

#define MAX_PATTERNS 64U

typedef struct regions {
    td_writer *w;
    const td_case *c;
    const td_tags *tags;
    bool is_open; /* to names that no pattern matches */
    size_t count;
    td_claim_id patterns[MAX_PATTERNS]; /* each once */
    td_node_id any;
} regions;

/* Its place among the patterns, or their count. */
static size_t place_of(const regions *r, td_claim_id id)
{
    size_t i = 0;
    while (i < r->count &&
           td_claim_at(r->c->claims, r->patterns[i])->table != td_claim_at(r->c->claims, id)->table)
        i++;
    return i;
}

/* `matched` has a bit for each pattern. */
static bool is_matched(const regions *r, td_claim_id id, uint64_t matched)
{
    size_t place = place_of(r, id);
    return place < r->count && matched >> place & 1;
}

static bool applies(const regions *r, td_claim_id id, uint64_t matched)
{
    const td_claim *claim = td_claim_at(r->c->claims, id);
    if (td_is_negation(id) || (claim->kind != TD_CLAIM_MATCHING && claim->kind != TD_CLAIM_OTHERS))
        return false;
    if (claim->kind == TD_CLAIM_MATCHING)
        return is_matched(r, id, matched);
    for (size_t i = 0; i < claim->part_count; i++) {
        if (is_matched(r, td_claim_part(r->c->claims, id, i), matched))
            return false;
    }
    return true;
}

/* False if no value satisfies them. */
static bool find_claims(const regions *r, uint64_t matched, td_bytes *ids)
{
    td_claim_id id;
    for (size_t at = 0; td_net_spend(r->w->net, 1) && (id = td_case_next(r->c, &at));) {
        td_claim_id inner = td_claim_at(r->c->claims, id)->inner;
        if (!applies(r, id, matched))
            continue;
        if (inner == TD_NEVER)
            return false;
        td_net_append(r->w->net, ids, &inner, sizeof(inner));
    }
    return matched || r->is_open;
}

static bool is_written(const regions *r, uint64_t matched)
{
    td_bytes ids = {0};
    bool may_be = find_claims(r, matched, &ids);
    td_bytes_free(&ids);
    return may_be;
}

/* A NULL table stands for any name. */
static void write_region(regions *r, td_text_table *names, uint64_t matched)
{
    td_bytes ids = {0};
    if (find_claims(r, matched, &ids))
        r->any =
            td_net_either(r->w->net, r->any, td_write_member(r->w, r->tags, NULL, names, &ids));
    td_bytes_free(&ids);
}

/* Divides the names by the patterns from `place` on, and uses the table up. */
static void divide(regions *r, td_text_table *names, size_t place, uint64_t matched)
{
    td_net *net = r->w->net;
    for (; place < r->count && !net->status && !td_text_table_is_empty(names); place++) {
        td_text_table inside;
        td_text_table_copy(net, names, &inside);
        td_text_table_narrow(net, &inside, td_claims_table(r->c->claims, r->patterns[place]),
                             false);
        if (!td_text_table_is_empty(&inside)) {
            divide(r, &inside, place + 1, matched | (uint64_t)1 << place);
            td_text_table_narrow(net, names, td_claims_table(r->c->claims, r->patterns[place]),
                                 true);
        }
        td_text_table_destroy(&inside);
    }
    if (!net->status && !td_text_table_is_empty(names))
        write_region(r, names, matched);
}

/* An object that says which members it has is taken to have no others, unless it speaks of them. */
static void find_patterns(regions *r)
{
    bool has_list = false;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(r->c, &at));) {
        td_claim_kind kind = td_claim_at(r->c->claims, id)->kind;
        if (td_is_negation(id))
            continue;
        r->is_open |= kind == TD_CLAIM_OTHERS;
        has_list |= kind == TD_CLAIM_PROPERTIES || kind == TD_CLAIM_MATCHING;
        if (kind != TD_CLAIM_MATCHING || place_of(r, id) < r->count)
            continue;
        if (r->count == MAX_PATTERNS)
            td_net_too_large(r->w->net);
        else
            r->patterns[r->count++] = id;
    }
    r->is_open |= !has_list;
}

/* NULL for any text. Every letter of a listed name takes nodes for each way to differ from it, so
 * names keep to ASCII there, unless the schema says what they look like. */
static const char *alphabet_of(const regions *r, const json_t *names, const td_text_table *allowed)
{
    if (r->tags || r->w->form->quote)
        return "[-.\\w]+";
    return json_object_size(names) && r->count == 0 && !allowed ? "[ !#-\\[\\]-~]*" : NULL;
}

td_node_id td_write_unlisted(td_writer *w, const td_case *c, const td_tags *tags, json_t *names,
                             const td_text_table *allowed, bool is_needed)
{
    td_net *net = w->net;
    regions r = {w, c, tags, .is_open = is_needed};
    find_patterns(&r);
    if (r.count == 0 && !is_written(&r, 0))
        return TD_DEAD;
    const char *name, *alphabet = alphabet_of(&r, names, allowed);
    if (!alphabet && !allowed && r.count == 0) {
        write_region(&r, NULL, 0);
        return r.any;
    }

    td_text_table table;
    size_t first = td_net_count(net);
    if (alphabet)
        td_text_table_of_rule(net, first, td_net_regex(net, alphabet, strlen(alphabet), TD_RETURN),
                              &table);
    else
        td_text_table_of_texts(net, 0, &table);
    if (allowed)
        td_text_table_narrow(net, &table, allowed, false);
    td_node_id listed = TD_DEAD;
    json_t *unused;
    json_object_foreach (names, name, unused)
        listed = td_net_either(net, listed, td_net_text(net, name, TD_RETURN));
    td_text_table_narrow_by_rule(net, &table, first, listed, true);
    divide(&r, &table, 0, 0);
    td_text_table_destroy(&table);
    return r.any;
}
