/* A schema is read into claims (claims.h), those are split into cases (cases.h), and each case is
 * written as nodes, type by type. The value of a member or an item is a rule of its own, which
 * waits in a queue of jobs. So nesting takes no stack, and a schema that refers to itself finds
 * its rule already there. */
#include "grammar/schema.h"

#include <stdio.h>
#include <string.h>

#include "grammar/keywords.h"
#include "grammar/regex.h"
#include "grammar/writer.h"

#define LEAST_WORK 20000U /* for a loose schema's last tries, whatever the others have spent */

typedef struct job {
    td_node_id rule;
    td_role role;
    unsigned depth;
    td_bytes ids;
} job;

static td_detail detail_at(const td_writer *w, unsigned depth)
{
    return depth < w->most_depth ? w->detail : TD_DETAIL_TYPES;
}

/* The tags that a role's arrays and objects are written with, in place of brackets; or NULL. */
static const td_tags *nested_tags(const td_writer *w, td_role role)
{
    const td_tags *tags = w->form->tags;
    return role == TD_AS_TAGGED && tags && tags->item ? tags : NULL;
}

static uint64_t key_with_text(uint64_t key, const char *text)
{
    return td_key_with_bytes(key, text, text ? strlen(text) : 0);
}

/* A rule for any value at all serves every schema with the same notation. */
static uint64_t key_of(const td_writer *w, const job *j)
{
    const td_schema_form *form = w->form;
    uint64_t key = key_with_text(td_key_with(j->role, form->is_python), form->quote);
    key = td_key_with(key, form->is_indented);
    key = key_with_text(key, form->tags ? form->tags->without : NULL);
    if (j->ids.size == 0 && j->role != TD_AS_MEMBERS && !nested_tags(w, j->role))
        return key;
    key = td_key_with(td_key_with(key, w->first_node), detail_at(w, j->depth));
    return td_key_with_bytes(key, j->ids.data, j->ids.size);
}

/* Leaves out what says nothing, or says it again. False if one can never hold. */
static bool simplify(td_writer *w, const td_bytes *ids, td_bytes *out)
{
    for (size_t i = 0; i < ids->size / sizeof(td_claim_id); i++) {
        td_claim_id id = td_claims_resolve(&w->claims, ((const td_claim_id *)ids->data)[i]);
        size_t known = 0, count = out->size / sizeof(id);
        while (known < count && ((const td_claim_id *)out->data)[known] != id)
            known++;
        if (id == TD_NEVER || !td_net_spend(w->net, count / 32))
            return false;
        if (id != TD_ALWAYS && known == count)
            td_net_append(w->net, out, &id, sizeof(id));
    }
    return true;
}

td_node_id td_write_later(td_writer *w, const td_bytes *ids, td_role role)
{
    job j = {.role = role, .depth = w->depth + 1};
    if (simplify(w, ids, &j.ids)) {
        uint64_t key = key_of(w, &j);
        j.rule = td_net_recall(w->net, key);
        if (!j.rule) {
            j.rule = td_net_remember(w->net, key, td_net_hole(w->net));
            if (td_net_spend(w->net, 32) && td_net_append(w->net, &w->jobs, &j, sizeof(j)))
                return j.rule;
        }
    }
    td_bytes_free(&j.ids);
    return j.rule;
}

/* The rule for what may follow a new line. */
static td_node_id indentation(td_net *net)
{
    static const char pattern[] = " {0,24}|\\t{1,6}";
    uint64_t key = key_with_text(0, pattern);
    td_node_id rule = td_net_recall(net, key);
    if (rule)
        return rule;
    return td_net_remember(net, key, td_net_regex(net, pattern, strlen(pattern), TD_RETURN));
}

static td_node_id telling(td_net *net, const char *text, unsigned event, td_node_id next)
{
    return td_net_text(net, text, event ? td_net_step(net, TD_NODE_EVENT, event, next) : next);
}

td_node_id td_write_space(td_writer *w, unsigned event, td_node_id next)
{
    td_net *net = w->net;
    td_node_id any = telling(net, " ", event, next);
    if (!w->form->is_indented)
        return any;
    next = td_net_call(net, indentation(net), next);
    return td_net_either(net, any, telling(net, "\n", event, next));
}

typedef struct writing {
    td_writer *w;
    td_role role;
    const td_quoting *quotings;
    size_t quoting_count;
    td_node_id any; /* of the cases so far */
} writing;

static void allow(writing *g, td_node_id rule)
{
    g->any = td_net_either(g->w->net, g->any, rule);
}

static void write_word(writing *g, const json_t *value)
{
    static const char *const words[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    const char *const *spellings = words[json_is_true(value) + 2 * json_is_false(value)];
    if (json_is_null(value) && nested_tags(g->w, g->role))
        allow(g, TD_RETURN);
    if (g->role != TD_AS_DISTINCT_OTHER)
        allow(g, td_net_text(g->w->net, spellings[0], TD_RETURN));
    if (g->role != TD_AS_DISTINCT && g->w->form->is_python)
        allow(g, td_net_text(g->w->net, spellings[1], TD_RETURN));
}

static void write_listed(writing *g, const td_case *c, unsigned types, const json_t *value,
                         const json_t *list)
{
    if (!(td_type_of(value) & types) || !td_case_may_be(c, value, list))
        return;
    if (json_is_number(value)) {
        allow(g, td_write_listed_number(g->w, c, value, g->role >= TD_AS_DISTINCT));
    } else if (json_is_string(value)) {
        for (size_t i = 0; i < g->quoting_count; i++)
            allow(g, td_write_listed_string(g->w, c, value, &g->quotings[i]));
    } else {
        write_word(g, value);
    }
}

static unsigned types_for(const td_writer *w, td_role role)
{
    switch (role) {
    case TD_AS_MEMBERS:
        return TD_TYPE_OBJECT;
    case TD_AS_RAW_STRING:
        return TD_TYPE_STRING;
    case TD_AS_TAGGED:
        return w->form->tags->without ? TD_TYPE_ANY & ~TD_TYPE_STRING : TD_TYPE_ANY;
    default:
        return TD_TYPE_ANY;
    }
}

static void write_case(td_case *c, void *context)
{
    writing *g = context;
    td_writer *w = g->w;
    unsigned types = td_case_written_types(c) & types_for(w, g->role);
    bool is_distinct = g->role >= TD_AS_DISTINCT;
    const json_t *list = td_case_values(c);
    for (size_t i = 0; i < json_array_size(list) && td_net_spend(w->net, 1); i++)
        write_listed(g, c, types, json_array_get(list, i), list);
    if (list)
        return;
    write_listed(g, c, types, json_null(), NULL);
    write_listed(g, c, types, json_true(), NULL);
    write_listed(g, c, types, json_false(), NULL);
    if (types & TD_TYPE_NUMBER)
        allow(g, td_write_number(w, c, types & TD_TYPE_NUMBER, is_distinct));
    for (size_t i = 0; (types & TD_TYPE_STRING) && i < g->quoting_count; i++)
        allow(g, td_write_string(w, c, &g->quotings[i], is_distinct));
    const td_tags *tags = g->role == TD_AS_MEMBERS ? w->form->tags : nested_tags(w, g->role);
    if (types & TD_TYPE_ARRAY)
        allow(g, td_write_array(w, c, tags));
    if (types & TD_TYPE_OBJECT)
        allow(g, td_write_object(w, c, tags));
}

static void run(td_writer *w, job j)
{
    writing g = {w, j.role, w->quotings, w->quoting_count, TD_DEAD};
    td_quoting raw = {.mark = ""};
    if (j.role == TD_AS_RAW_STRING) {
        raw.without = w->form->tags->without;
        g.quotings = &raw;
        g.quoting_count = 1;
    } else if (j.role >= TD_AS_DISTINCT) {
        g.quotings += j.role - TD_AS_DISTINCT;
        g.quoting_count = 1;
    }
    w->depth = j.depth;
    td_case c = {.claims = &w->claims, .detail = detail_at(w, j.depth)};
    td_case_add_all(&c, &j.ids);
    td_case_split(&c, write_case, &g);
    td_case_destroy(&c);
    td_net_fill(w->net, j.rule, g.any, TD_DEAD);
}

/* Puts the path of what was refused before the message. */
static void name_fault(td_writer *w)
{
    tandem_error fault = *w->net->err;
    char path[300];
    snprintf(path, sizeof(path), "%s", w->form->name);
    td_claims_append_blamed(&w->claims, path, sizeof(path));
    td_error_set(w->net->err, TANDEM_E_INVALID, "%s%s", path, fault.message);
}

typedef struct effort {
    td_detail detail;
    unsigned most_depth; /* the top value has depth 1 */
} effort;

static td_node_id write_schema(td_net *net, json_t *schema, const td_schema_form *form, effort e)
{
    td_writer w = {.net = net,
                   .form = form,
                   .quotings = {{"\"", '"', NULL}, {"'", '\'', NULL}},
                   .quoting_count = form->is_python ? 2 : 1,
                   .detail = e.detail,
                   .most_depth = e.most_depth,
                   .first_node = td_net_count(net)};
    if (form->quote)
        w.quotings[0] = (td_quoting){form->quote, 0, form->quote};
    td_claim_id root = td_claims_init(&w.claims, net, schema, form->is_loose);
    td_bytes ids = {(char *)&root, sizeof(root), sizeof(root)};
    td_node_id rule = td_write_later(&w, &ids, form->tags ? TD_AS_MEMBERS : TD_AS_VALUE);
    for (size_t i = 0; i < w.jobs.size / sizeof(job); i++) {
        if (!net->status)
            run(&w, ((const job *)w.jobs.data)[i]);
        td_bytes_free(&((job *)w.jobs.data)[i].ids);
    }
    if (!td_net_prune(net, w.first_node, rule))
        td_net_refuse(net, " allows no value that can be written");
    if (net->status == TANDEM_E_INVALID)
        name_fault(&w);
    td_bytes_free(&w.jobs);
    td_claims_destroy(&w.claims);
    return rule;
}

/* Any object or any value, as the schema's own "type" says. */
static td_node_id write_anything(td_net *net, const json_t *schema, const td_schema_form *form)
{
    bool is_object = td_types_named(json_object_get(schema, "type")) == TD_TYPE_OBJECT;
    json_t *any = is_object ? json_pack("{ss}", "type", "object") : json_true();
    if (!any)
        return td_net_no_memory(net);
    td_node_id rule = write_schema(net, any, form, (effort){TD_DETAIL_FULL, TD_UNBOUNDED});
    json_decref(any);
    return rule;
}

/* Each try leaves work and nodes for the next, and for the rest of the grammar. */
static td_node_id write_loosely(td_net *net, json_t *schema, const td_schema_form *form)
{
    static const effort efforts[] = {
        {TD_DETAIL_FULL, TD_UNBOUNDED},
        {TD_DETAIL_POSITIVE, TD_UNBOUNDED},
        {TD_DETAIL_PLAIN, TD_UNBOUNDED},
        {TD_DETAIL_PLAIN, 3},
        {TD_DETAIL_PLAIN, 2},
    };
    size_t first = td_net_count(net);
    for (size_t i = 0; i < TD_COUNT(efforts); i++) {
        size_t kept = net->work_left / 2;
        net->work_left -= kept;
        if (i + 1 == TD_COUNT(efforts))
            net->work_left = TD_MAX(net->work_left, LEAST_WORK);
        net->most_nodes = TD_NET_MAX_NODES - (TD_NET_MAX_NODES - first) / 4;
        td_node_id rule = write_schema(net, schema, form, efforts[i]);
        bool has_failed = td_net_recover(net, first);
        net->most_nodes = TD_NET_MAX_NODES;
        net->work_left += kept;
        if (!has_failed)
            return rule;
    }
    net->work_left = TD_MAX(net->work_left, LEAST_WORK);
    return write_anything(net, schema, form);
}

td_node_id td_net_schema(td_net *net, json_t *schema, const td_schema_form *form, td_node_id next)
{
    if (net->status)
        return TD_DEAD;
    const char *where = net->where;
    net->where = "";
    td_node_id rule = form->is_loose
                          ? write_loosely(net, schema, form)
                          : write_schema(net, schema, form, (effort){TD_DETAIL_FULL, TD_UNBOUNDED});
    net->where = where;
    return td_net_call(net, rule, next);
}
