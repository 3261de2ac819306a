/* The objects of a case: the members that it has names for, and then any others. */
#include <string.h>

#include "grammar/writer.h"

typedef struct member {
    td_node_id rule;
    bool is_required;
} member;

typedef struct object {
    td_writer *w;
    td_net *net;
    const td_tags *tags;
    td_bytes members;
    td_node_id unlisted;
    td_counts counts;
    td_node_id close, end; /* what follows where there is no member; and after the last */
} object;

static td_node_id around(td_net *net, const td_node_id tags[2], td_node_id rule)
{
    return td_net_call(net, tags[0], td_net_call(net, rule, tags[1]));
}

static td_node_id value_of(td_writer *w, const td_tags *tags, const td_bytes *ids)
{
    td_net *net = w->net;
    if (!tags)
        return td_write_mark(w, ":", td_write_later(w, ids, TD_AS_VALUE));
    td_node_id any = around(net, tags->value, td_write_later(w, ids, TD_AS_TAGGED));
    if (!tags->without)
        return any;
    return td_net_either(net, any,
                         around(net, tags->text, td_write_later(w, ids, TD_AS_RAW_STRING)));
}

td_node_id td_write_member(td_writer *w, const td_tags *tags, const char *name,
                           td_text_table *table, const td_bytes *ids)
{
    static const td_quoting bare = {.mark = ""};
    td_net *net = w->net;
    bool is_bare = tags || w->form->quote;
    td_node_id value = value_of(w, tags, ids), any = TD_DEAD;
    for (size_t i = 0; value && i < (is_bare ? 1 : w->quoting_count); i++) {
        const td_quoting *quoting = is_bare ? &bare : &w->quotings[i];
        td_case anything = {.claims = &w->claims};
        td_node_id rule;
        if (name)
            rule = td_write_text(net, name, strlen(name), quoting, value);
        else if (table)
            rule = td_write_table(net, table, TD_UNBOUNDED, quoting, value);
        else
            rule = td_net_call(net, td_write_string(w, &anything, quoting, false), value);
        any = td_net_either(net, any, rule);
    }
    return tags ? td_net_call(net, tags->before, any) : any;
}

typedef struct naming {
    td_writer *w;
    td_text_table refused; /* the names that no case so far allows */
} naming;

static void allow_names(td_case *c, void *context)
{
    naming *n = context;
    td_net *net = n->w->net;
    uint32_t max = td_case_counts(c, TD_TYPE_STRING).max;
    if (!(td_case_types(c) & TD_TYPE_STRING))
        return;
    td_text_table own, longer = {0};
    td_text_table_of_strings(n->w, c, &own);
    if (max != TD_UNBOUNDED) {
        td_text_table_of_texts(net, max + 1, &longer);
        td_text_table_narrow(net, &own, &longer, true);
    }
    td_text_table_narrow(net, &n->refused, &own, true);
    td_text_table_destroy(&longer);
    td_text_table_destroy(&own);
}

/* Narrows the table down to what a TD_CLAIM_NAMES allows, and makes it first if it is empty. */
static void narrow_names(td_writer *w, const td_case *c, td_claim_id id, td_text_table *allowed)
{
    size_t first = td_net_count(w->net);
    td_claim_id inner = td_claims_resolve(&w->claims, td_claim_at(&w->claims, id)->inner);
    const td_claim *claim = td_claim_at(&w->claims, inner);
    if (inner == TD_ALWAYS || w->net->status ||
        (claim->kind == TD_CLAIM_TYPES && !td_is_negation(inner) && claim->types & TD_TYPE_STRING))
        return;
    naming n = {.w = w};
    td_case names = td_case_within(c);
    td_text_table_of_texts(w->net, 0, &n.refused);
    td_case_add(&names, inner);
    td_case_split(&names, allow_names, &n);
    if (!td_text_table_count(allowed))
        td_text_table_of_texts(w->net, 0, allowed);
    td_text_table_narrow(w->net, allowed, &n.refused, true);
    td_claims_settle(&w->claims, td_path_of(id), first);
    td_case_destroy(&names);
    td_text_table_destroy(&n.refused);
}

/* False if the case's objects cannot be written. */
static bool find_allowed_names(td_writer *w, const td_case *c, td_text_table *allowed)
{
    td_claim_id id;
    for (size_t at = 0; !w->net->status && (id = td_case_next(c, &at));) {
        if (td_claim_at(&w->claims, id)->kind != TD_CLAIM_NAMES)
            continue;
        if (!td_is_negation(id))
            narrow_names(w, c, id, allowed);
        else if (!w->claims.is_loose)
            return false;
    }
    return true;
}

static bool is_possible(const td_case *c, const td_bytes *ids)
{
    td_case own = td_case_within(c);
    td_case_add_all(&own, ids);
    bool may_be = td_case_is_possible(&own);
    td_case_destroy(&own);
    return may_be;
}

/* Gives how many are required. */
static size_t list_members(td_writer *w, const td_case *c, json_t *names,
                           const td_text_table *allowed, object *o)
{
    const char *name;
    json_t *unused;
    size_t required = 0;
    json_object_foreach (names, name, unused) {
        td_bytes ids = {0};
        member m = {TD_DEAD, td_case_member(c, name, &ids)};
        /* One member that contradicts itself is no reason to give up the others. */
        if (w->claims.is_loose && m.is_required && !is_possible(c, &ids))
            ids.size = 0;
        if (!allowed || td_text_table_has(allowed, name, strlen(name)))
            m.rule = td_write_member(w, o->tags, name, NULL, &ids);
        td_bytes_free(&ids);
        required += m.is_required;
        if ((m.rule || m.is_required) && !td_net_append(w->net, &o->members, &m, sizeof(m)))
            break;
    }
    return required;
}

static td_node_id separated(const object *o, td_node_id next)
{
    return o->tags ? td_net_call(o->net, o->tags->between, next) : td_write_mark(o->w, ",", next);
}

/* The register has a mark for each listed member that has been written. */
static td_node_id in_any_order(const object *o)
{
    td_net *net = o->net;
    const member *members = (const member *)o->members.data;
    size_t count = o->members.size / sizeof(*members);
    td_node_id later = td_net_hole(net), first = td_net_call(net, o->unlisted, later);
    td_node_id more = separated(o, first);
    uint32_t required = 0;
    for (size_t i = 0; i < count; i++) {
        td_node_id written = td_net_call(net, members[i].rule, later);
        first = td_net_either(net, first, td_net_step(net, TD_NODE_MARK, 1U << i, written));
        written = td_net_step(net, TD_NODE_MARK, 1U << i, separated(o, written));
        more = td_net_either(net, more, written);
        required |= (uint32_t)members[i].is_required << i;
    }
    td_net_fill(net, later, more, td_net_step(net, TD_NODE_CHECK, required, o->end));
    if (!required)
        first = td_net_either(net, first, o->close);
    for (size_t i = 0; i < count; i++) {
        if (members[i].is_required)
            first = td_net_step(net, TD_NODE_GIVEN, members[i].rule, first);
    }
    return td_net_with_marks(net, first, TD_RETURN);
}

/* What follows the listed members, if so many of them were written. Unlisted ones may repeat a
 * name, so only one of them counts towards the least. */
static td_node_id rest(const object *o, uint32_t written)
{
    td_net *net = o->net;
    uint32_t min = TD_SUB_OR_ZERO(o->counts.min, written), max = o->counts.max;
    uint32_t most = max == TD_UNBOUNDED ? max : max - written;
    if (min > 1 && !o->w->claims.is_loose)
        return TD_DEAD;
    td_node_id later = separated(o, o->unlisted);
    if (written > 0)
        return td_net_repeat(net, later, min, most, o->end);
    if (most == 0)
        return min ? TD_DEAD : o->close;
    td_node_id at = td_net_repeat(net, later, TD_SUB_OR_ZERO(min, 1),
                                  most == TD_UNBOUNDED ? most : most - 1, o->end);
    return td_net_either(net, td_net_call(net, o->unlisted, at), min ? TD_DEAD : o->close);
}

/* at[n] is what may follow once n members have been written. Without a greatest count, the last
 * stands for any more too. */
static td_node_id in_order(const object *o)
{
    td_net *net = o->net;
    const member *members = (const member *)o->members.data;
    uint32_t count = (uint32_t)(o->members.size / sizeof(*members));
    bool has_max = o->counts.max != TD_UNBOUNDED;
    uint32_t last = TD_MIN(has_max ? o->counts.max : TD_MAX(o->counts.min, 1), count);
    td_node_id *at = td_calloc(last + 1, sizeof(*at));
    if (!at)
        return td_net_no_memory(net);
    for (uint32_t n = 0; n <= last; n++)
        at[n] = rest(o, n);
    for (uint32_t i = count; i-- > 0 && td_net_spend(net, last);) {
        for (uint32_t n = 0; n <= TD_MIN(last, i); n++) {
            td_node_id next = n < last ? at[n + 1] : has_max ? TD_DEAD : at[n];
            next = td_net_call(net, members[i].rule, next);
            at[n] = td_net_either(net, n > 0 ? separated(o, next) : next,
                                  members[i].is_required ? TD_DEAD : at[n]);
        }
    }
    td_node_id first = at[0];
    td_free(at);
    return first;
}

static td_node_id arrange(td_writer *w, object *o, size_t required)
{
    size_t count = o->members.size / sizeof(member);
    if (o->counts.min > o->counts.max)
        return TD_DEAD;
    if (o->counts.min > count + 1 && o->unlisted && !w->claims.is_loose)
        return td_net_refuse(w->net, " cannot be enforced: minProperties asks for two or more "
                                     "members that `properties` does not list");
    if (o->counts.min <= required)
        o->counts.min = 0;
    if (o->counts.max >= count && !o->unlisted)
        o->counts.max = TD_UNBOUNDED;
    if (w->form->is_any_order && count > 0 && count <= TD_MAX_MARKS && o->counts.min == 0 &&
        o->counts.max == TD_UNBOUNDED)
        return in_any_order(o);
    return in_order(o);
}

td_node_id td_write_object(td_writer *w, const td_case *c, const td_tags *tags)
{
    td_net *net = w->net;
    object o = {w, net, tags, .counts = td_case_counts(c, TD_TYPE_OBJECT)};
    o.close = tags ? TD_RETURN : td_net_text(net, "}", TD_RETURN);
    o.end = tags ? TD_RETURN : td_net_either(net, td_write_space(w, 0, o.close), o.close);
    td_text_table table = {0};
    json_t *names = find_allowed_names(w, c, &table) ? td_case_names(c) : NULL;
    td_node_id rule = TD_DEAD;
    if (names) {
        const td_text_table *allowed = td_text_table_count(&table) ? &table : NULL;
        size_t required = list_members(w, c, names, allowed, &o);
        o.unlisted = td_write_unlisted(w, c, tags, names, allowed,
                                       o.counts.min > o.members.size / sizeof(member));
        rule = arrange(w, &o, required);
    }
    json_decref(names);
    td_text_table_destroy(&table);
    td_bytes_free(&o.members);
    return tags ? rule : td_write_mark(w, "{", rule);
}
