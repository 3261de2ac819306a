/* The arrays of a case. Where items must differ, the network only gives each value one spelling and
 * tells of the list's punctuation; unique.h does the rest as the reply is written. */
#include <math.h>

#include "grammar/writer.h"

typedef struct array {
    td_writer *w;
    const td_case *c;
    const td_tags *tags; /* NULL between brackets */
    td_counts counts;
    uint32_t leading; /* the items that are written out one by one, from which on all are alike */
    td_claim_id unique;
} array;

/* Appends the claims about the item at an index. */
static void find_item(const array *a, uint32_t index, td_bytes *ids)
{
    td_claim_id id;
    for (size_t at = 0; td_net_spend(a->w->net, 1) && (id = td_case_next(a->c, &at));) {
        const td_claim *claim = td_claim_at(a->c->claims, id);
        td_claim_id inner = claim->inner ^ (id & 1);
        if (claim->kind == TD_CLAIM_ITEM
                ? index == claim->index
                : claim->kind == TD_CLAIM_ITEMS && !td_is_negation(id) && index >= claim->index)
            td_net_append(a->w->net, ids, &inner, sizeof(inner));
    }
}

static td_node_id item(const array *a, uint32_t index, td_role role)
{
    td_bytes ids = {0};
    find_item(a, index, &ids);
    td_node_id rule = a->tags ? td_write_member(a->w, a->tags, a->tags->item, NULL, &ids)
                              : td_write_later(a->w, &ids, role);
    td_bytes_free(&ids);
    return rule;
}

/* Adds to a double how many values a case has at most; NAN if they cannot be told apart. */
static void count_values(td_case *c, void *context)
{
    double *count = context;
    unsigned types = td_case_written_types(c);
    const json_t *list = td_case_values(c);
    if (list) {
        for (size_t i = 0; i < json_array_size(list) && !c->claims->net->status; i++)
            *count += td_case_may_be(c, json_array_get(list, i), list);
    } else if (types & (TD_TYPE_ARRAY | TD_TYPE_OBJECT)) {
        *count = NAN;
    } else if (types & (TD_TYPE_STRING | TD_TYPE_FRACTION)) {
        *count += INFINITY;
    } else {
        td_range range = td_case_bounds(c);
        *count += !!(types & TD_TYPE_NULL) + 2 * !!(types & TD_TYPE_BOOLEAN);
        if (types & TD_TYPE_INTEGER)
            *count += fmax(floor(range.high.value) - ceil(range.low.value) + 1, 0);
    }
}

/* The most items that can differ, or NAN. */
static double count_distinct(const array *a)
{
    double count = 0;
    for (uint32_t i = 0; i <= a->leading && i < a->counts.max && !a->w->net->status; i++) {
        td_bytes ids = {0};
        td_case c = td_case_within(a->c);
        double own = 0;
        find_item(a, i, &ids);
        td_case_add_all(&c, &ids);
        td_case_split(&c, count_values, &own);
        td_case_destroy(&c);
        td_bytes_free(&ids);
        count = isnan(own) || own > count ? own : count;
    }
    return count;
}

static td_node_id punctuation(const array *a, const char *text, td_list_event event,
                              td_node_id next)
{
    td_net *net = a->w->net;
    if (a->tags)
        return event == TD_LIST_GOES_ON ? td_net_call(net, a->tags->between, next) : next;
    if (event != TD_LIST_CLOSES)
        next = td_net_either(net, td_write_space(a->w, 0, next), next);
    return td_net_text(net, text, a->unique ? td_net_step(net, TD_NODE_EVENT, event, next) : next);
}

/* The last item ends where the white space starts. */
static td_node_id spaced_close(const array *a)
{
    if (a->tags)
        return TD_DEAD;
    return td_write_space(a->w, a->unique ? TD_LIST_CLOSES : 0,
                          td_net_text(a->w->net, "]", TD_RETURN));
}

static td_node_id write_items(const array *a, td_role role)
{
    td_net *net = a->w->net;
    uint32_t min = a->counts.min, max = a->counts.max;
    td_node_id close = punctuation(a, "]", TD_LIST_CLOSES, TD_RETURN);
    td_node_id end = td_net_either(net, spaced_close(a), close), at = end;
    if (max > a->leading) {
        td_node_id later = punctuation(a, ",", TD_LIST_GOES_ON, item(a, a->leading, role));
        at = td_net_repeat(net, later, TD_SUB_OR_ZERO(min, a->leading),
                           max == TD_UNBOUNDED ? max : max - a->leading, end);
    }
    for (uint32_t i = a->leading; i-- > 0 && !net->status;) {
        at = td_net_call(net, item(a, i, role), at);
        if (i > 0)
            at = punctuation(a, ",", TD_LIST_GOES_ON, at);
        if (i >= min)
            at = td_net_either(net, at, i > 0 ? end : close);
    }
    return punctuation(a, "[", TD_LIST_OPENS, a->leading ? at : close);
}

/* Two quotings in one list would give a string two spellings. */
static td_node_id write_unique(array *a)
{
    td_writer *w = a->w;
    size_t first = td_net_count(w->net);
    double count = count_distinct(a);
    if (isnan(count))
        td_net_refuse(w->net, " cannot be enforced where items may be arrays or objects");
    if (a->tags)
        td_net_refuse(w->net, " cannot be enforced in this model's syntax");
    if (!td_claims_settle(&w->claims, td_path_of(a->unique), first)) {
        a->unique = TD_ALWAYS;
        return write_items(a, TD_AS_VALUE);
    }
    if (a->leading == 1 && count < a->counts.min)
        return TD_DEAD;
    td_node_id any = write_items(a, TD_AS_DISTINCT);
    if (w->quoting_count > 1)
        any = td_net_either(w->net, any, write_items(a, TD_AS_DISTINCT_OTHER));
    return any;
}

td_node_id td_write_array(td_writer *w, const td_case *c, const td_tags *tags)
{
    /* The first item has no comma, so it is always written out. */
    array a = {w, c, tags, td_case_counts(c, TD_TYPE_ARRAY), .leading = 1};
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(&w->claims, id);
        if (claim->kind == TD_CLAIM_ITEM || claim->kind == TD_CLAIM_ITEMS)
            a.leading = TD_MAX(a.leading, claim->index + (claim->kind == TD_CLAIM_ITEM));
        if (claim->kind == TD_CLAIM_ITEM && td_is_negation(id))
            a.counts.min = TD_MAX(a.counts.min, claim->index + 1);
        if (claim->kind == TD_CLAIM_UNIQUE && !td_is_negation(id))
            a.unique = id;
        else if (claim->kind == TD_CLAIM_UNIQUE && !w->claims.is_loose)
            return TD_DEAD;
    }
    if (a.counts.min > a.counts.max || w->net->status)
        return TD_DEAD;
    a.leading = TD_MIN(a.leading, a.counts.max);
    if (a.counts.max <= 1)
        a.unique = TD_ALWAYS;
    return a.unique ? write_unique(&a) : write_items(&a, TD_AS_VALUE);
}
