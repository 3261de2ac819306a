#include "grammar/claims.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "grammar/keywords.h"
#include "grammar/regex.h"

#define CLAIM_WORK 64U      /* so that the work limit bounds their memory too */
#define MOST_MINIMISED 256U /* states: beyond, it costs more than the smaller products save */
#define MAX_CHAIN 200U      /* of references, in a row */

unsigned td_type_of(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TD_TYPE_INTEGER
                                                                           : TD_TYPE_FRACTION;
    return json_is_object(value)    ? TD_TYPE_OBJECT
           : json_is_array(value)   ? TD_TYPE_ARRAY
           : json_is_string(value)  ? TD_TYPE_STRING
           : json_is_boolean(value) ? TD_TYPE_BOOLEAN
                                    : TD_TYPE_NULL;
}

td_claim_id td_claims_init(td_claims *claims, td_net *net, json_t *root, bool is_loose)
{
    *claims = (td_claims){.net = net, .is_loose = is_loose, .root = root, .made = json_array()};
    td_claims_add(claims, (td_claim){.kind = TD_CLAIM_ALL}); /* TD_ALWAYS */
    td_claims_add(claims, (td_claim){.kind = TD_CLAIM_ALL}); /* TD_PASSED_OVER */
    if (!claims->made)
        td_net_no_memory(net);
    return td_claims_of_schema(claims, root, (td_claim_path){0});
}

void td_claims_destroy(td_claims *claims)
{
    for (size_t i = 0; i < claims->tables.size / sizeof(td_text_table); i++)
        td_text_table_destroy((td_text_table *)claims->tables.data + i);
    json_decref(claims->made);
    td_bytes_free(&claims->all);
    td_bytes_free(&claims->parts);
    td_bytes_free(&claims->tables);
    td_map_clear(&claims->of_schemas);
    td_map_clear(&claims->of_patterns);
}

json_t *td_claims_keep(td_claims *claims, json_t *made)
{
    if (json_array_append_new(claims->made, made) == 0)
        return made;
    td_net_no_memory(claims->net);
    return NULL;
}

td_claim_id td_claims_add(td_claims *claims, td_claim claim)
{
    td_claim_id id = 2 * (td_claim_id)(claims->all.size / sizeof(claim));
    td_net_spend(claims->net, CLAIM_WORK);
    return td_net_append(claims->net, &claims->all, &claim, sizeof(claim)) ? id : TD_NEVER;
}

td_claim_id td_claims_group(td_claims *claims, td_claim_kind kind, const td_claim_id *parts,
                            size_t count)
{
    td_claim group = {.kind = kind,
                      .first_part = (uint32_t)(claims->parts.size / sizeof(*parts)),
                      .part_count = (uint32_t)count};
    if (count > 0 && td_net_spend(claims->net, count))
        td_net_append(claims->net, &claims->parts, parts, count * sizeof(*parts));
    return td_claims_add(claims, group);
}

/* Notes a number that is not 0. */
static void note(td_claims *claims, td_map *map, uint64_t key, uint32_t value)
{
    if (claims->net->status)
        return;
    uint32_t *entry = td_map_entry(map, key);
    if (entry)
        *entry = value;
    else
        td_net_no_memory(claims->net);
}

/* A plain claim's parent is the schema that has the keyword. */
static json_t *base_around(const td_claims *claims, td_claim_id parent)
{
    if (parent != TD_ALWAYS && td_claim_at(claims, parent)->kind > TD_CLAIM_ANY)
        parent = td_claim_at(claims, parent)->path.parent;
    return parent == TD_ALWAYS ? claims->root : td_claim_at(claims, parent)->base;
}

td_claim_id td_claims_of_schema(td_claims *claims, json_t *schema, td_claim_path path)
{
    if (claims->net->status || json_is_boolean(schema))
        return json_is_true(schema) ? TD_ALWAYS : TD_NEVER;
    td_claim_id id = td_map_get(&claims->of_schemas, (uintptr_t)schema);
    if (id)
        return id;
    id = td_claims_add(claims, (td_claim){.kind = TD_CLAIM_UNREAD,
                                          .json = schema,
                                          .base = base_around(claims, path.parent),
                                          .path = path});
    note(claims, &claims->of_schemas, (uintptr_t)schema, id);
    return id;
}

td_claim_id td_claims_of_property(td_claims *claims, td_claim_id properties, const char *name)
{
    void *found = json_object_iter_at(td_claim_at(claims, properties)->json, name);
    if (!found)
        return TD_ALWAYS;
    return td_claims_of_schema(
        claims, json_object_iter_value(found),
        (td_claim_path){.parent = properties, .name = json_object_iter_key(found)});
}

td_claim_id td_claims_resolve(td_claims *claims, td_claim_id id)
{
    for (unsigned i = 0; i < MAX_CHAIN && td_net_spend(claims->net, 1); i++) {
        if (td_claim_at(claims, id)->kind == TD_CLAIM_UNREAD)
            td_read_keywords(claims, id & ~1U);
        const td_claim *claim = td_claim_at(claims, id);
        if (id / 2 == TD_PASSED_OVER / 2)
            return TD_ALWAYS;
        if (claim->kind == TD_CLAIM_ALL && claim->part_count == 0)
            return TD_ALWAYS ^ (id & 1);
        if (claim->kind > TD_CLAIM_ANY || claim->part_count != 1)
            return claims->net->status ? TD_NEVER : id;
        id = td_claim_part(claims, id, 0) ^ (id & 1);
    }
    td_net_refuse(claims->net, " has references that lead back to themselves, or over %u in a row",
                  MAX_CHAIN);
    return TD_NEVER;
}

const td_text_table *td_claims_table(td_claims *claims, td_claim_id id)
{
    td_net *net = claims->net;
    td_claim *claim = td_claim_at(claims, id);
    if (!claim->table && td_net_spend(net, claim->pattern_length)) {
        uint64_t key = td_key_with_bytes(0, claim->pattern, claim->pattern_length);
        claim->table = td_map_get(&claims->of_patterns, key);
        if (!claim->table) {
            td_text_table table;
            td_text_table_of_regex(net, claim->pattern, claim->pattern_length, &table);
            if (td_text_table_count(&table) <= MOST_MINIMISED)
                td_text_table_minimise(net, &table);
            if (td_net_append(net, &claims->tables, &table, sizeof(table)))
                claim->table = (uint32_t)(claims->tables.size / sizeof(table));
            else
                td_text_table_destroy(&table);
            note(claims, &claims->of_patterns, key, claim->table);
        }
    }
    return net->status ? NULL : (const td_text_table *)claims->tables.data + claim->table - 1;
}

bool td_claims_settle(td_claims *claims, td_claim_path path, size_t first)
{
    if (!claims->net->status)
        return true;
    if (claims->is_loose)
        td_net_recover(claims->net, first);
    else if (!claims->blamed.parent)
        claims->blamed = path;
    return false;
}

void td_claims_append_blamed(const td_claims *claims, char *text, size_t size)
{
    const td_claim_path *chain[64] = {&claims->blamed}; /* a longer path loses its start */
    size_t count = 1;
    for (; chain[count - 1]->parent > TD_NEVER && count < TD_COUNT(chain); count++)
        chain[count] = &td_claim_at(claims, chain[count - 1]->parent)->path;
    while (count-- > 0) {
        const td_claim_path *path = chain[count];
        if (path->keyword)
            snprintf(text + strlen(text), size - strlen(text), ".%s", path->keyword);
        if (path->name)
            snprintf(text + strlen(text), size - strlen(text), ".%s", path->name);
        if (path->position)
            snprintf(text + strlen(text), size - strlen(text), "[%" PRIu32 "]", path->position - 1);
    }
}
