#include "grammar/cases.h"

#define MAX_DEPTH 400U
#define NAME_WORK 128U  /* for one that is kept, so that the work limit bounds their memory */
#define MOST_PLAIN 100U /* values in a list, or the least length, at TD_DETAIL_PLAIN */

/* An item that must break a claim, as for `contains`, is one of the first so many. */
#define BREAKING_ITEMS 4U

static size_t count_of(const td_case *c)
{
    return c->entries.size / sizeof(td_case_entry);
}

static td_case_entry *entry_at(const td_case *c, size_t i)
{
    return (td_case_entry *)c->entries.data + i;
}

static void cut(td_case *c, size_t count)
{
    c->entries.size = count * sizeof(td_case_entry);
}

td_case td_case_within(const td_case *outer)
{
    return (td_case){.claims = outer->claims,
                     .detail = outer->detail,
                     .depth = outer->depth,
                     .is_trial = outer->is_trial};
}

void td_case_destroy(td_case *c)
{
    td_bytes_free(&c->entries);
}

td_claim_id td_case_next(const td_case *c, size_t *at)
{
    while (*at < count_of(c)) {
        td_claim_id id = entry_at(c, (*at)++)->id;
        if (id == TD_NEVER || td_claim_at(c->claims, id)->kind > TD_CLAIM_ANY)
            return id;
    }
    return TD_ALWAYS;
}

static bool has(const td_case *c, td_claim_id id)
{
    td_net_spend(c->claims->net, count_of(c) / 32);
    for (size_t i = 0; i < count_of(c); i++) {
        if (entry_at(c, i)->id == id)
            return true;
    }
    return false;
}

static bool is_choice(const td_claim *claim, bool is_negated)
{
    switch (claim->kind) {
    case TD_CLAIM_ANY:
        return !is_negated;
    case TD_CLAIM_ALL:
    case TD_CLAIM_ITEMS:
    case TD_CLAIM_PROPERTIES:
    case TD_CLAIM_MATCHING:
    case TD_CLAIM_OTHERS:
        return is_negated;
    default:
        return false;
    }
}

/* Whether the case's detail has it. */
static bool is_kept(const td_case *c, td_claim_id id)
{
    const td_claim *claim = td_claim_at(c->claims, id);
    if (c->detail == TD_DETAIL_FULL || id == TD_NEVER)
        return c->detail != TD_DETAIL_TYPES;
    if (td_is_negation(id))
        return false;
    if (c->detail == TD_DETAIL_TYPES)
        return claim->kind == TD_CLAIM_ALL || claim->kind == TD_CLAIM_TYPES;
    if (c->detail == TD_DETAIL_POSITIVE)
        return true;
    switch (claim->kind) {
    case TD_CLAIM_VALUES:
        return json_array_size(claim->json) <= MOST_PLAIN;
    case TD_CLAIM_LEAST:
        return claim->types == TD_TYPE_NUMBER || claim->number <= MOST_PLAIN;
    case TD_CLAIM_PATTERN:
    case TD_CLAIM_MULTIPLE:
    case TD_CLAIM_NAMES:
        return false;
    default:
        return true;
    }
}

static void add(td_case *c, td_claim_id id, uint32_t parent);

/* Whether the claim plainly fails for every value of the case. Its negation then says nothing. */
static bool rules_out(td_case *c, td_claim_id id)
{
    size_t count = count_of(c);
    c->is_trial = true;
    add(c, id, 0);
    bool is_possible = td_case_is_possible(c);
    c->is_trial = false;
    cut(c, count);
    return !is_possible;
}

/* A schema that leads back to itself, with no member or item between, has no value that way. */
static bool is_circular(const td_case *c, td_claim_id id, uint32_t parent)
{
    for (; parent; parent = entry_at(c, parent - 1)->parent) {
        if (entry_at(c, parent - 1)->id == id)
            return true;
    }
    return false;
}

static bool go_deeper(td_case *c)
{
    if (c->depth == MAX_DEPTH)
        td_net_too_large(c->claims->net);
    return td_net_spend(c->claims->net, 2);
}

static void add(td_case *c, td_claim_id id, uint32_t parent)
{
    td_claims *claims = c->claims;
    id = td_claims_resolve(claims, id);
    if (is_circular(c, id, parent))
        id = TD_NEVER;
    if (!go_deeper(c) || id == TD_ALWAYS || !is_kept(c, id) || has(c, id))
        return;
    if (td_is_negation(id) && id != TD_NEVER && !c->is_trial && rules_out(c, td_negation(id)))
        return;
    td_claim claim = *td_claim_at(claims, id);
    td_case_entry entry = {id, parent, id != TD_NEVER && is_choice(&claim, td_is_negation(id))};
    if (!td_net_append(claims->net, &c->entries, &entry, sizeof(entry)) || entry.is_open ||
        claim.kind > TD_CLAIM_ANY)
        return;
    parent = (uint32_t)count_of(c);
    c->depth++;
    for (size_t i = 0; i < claim.part_count; i++)
        add(c, td_claim_part(claims, id, i) ^ (id & 1), parent);
    c->depth--;
}

void td_case_add(td_case *c, td_claim_id id)
{
    add(c, id, 0);
}

void td_case_add_all(td_case *c, const td_bytes *ids)
{
    for (size_t i = 0; i < ids->size / sizeof(td_claim_id); i++)
        add(c, ((const td_claim_id *)ids->data)[i], 0);
}

static void offer(td_case *c, td_bytes *options, td_claim_id id)
{
    td_net_append(c->claims->net, options, &id, sizeof(id));
}

static bool has_properties(const td_case *c)
{
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        if (!td_is_negation(id) && td_claim_at(c->claims, id)->kind == TD_CLAIM_PROPERTIES)
            return true;
    }
    return false;
}

/* A member that breaks a claim is one that the case has a name for. */
static void offer_members(td_case *c, td_claim_id negated, td_bytes *options)
{
    td_claims *claims = c->claims;
    td_claim_id id = td_negation(negated);
    td_claim claim = *td_claim_at(claims, id);
    bool is_listing = claim.kind == TD_CLAIM_PROPERTIES;
    json_t *unused, *names = claim.json;
    if (!is_listing || has_properties(c))
        names = td_claims_keep(claims, td_case_names(c));
    const char *name;
    json_object_foreach (names, name, unused) {
        if (!td_net_spend(claims->net, NAME_WORK) || !td_claim_covers(claims, id, name))
            continue;
        td_claim member = {.kind = TD_CLAIM_MEMBER, .types = TD_TYPE_OBJECT, .name = name};
        member.inner = is_listing ? td_claims_of_property(claims, id, name) : claim.inner;
        offer(c, options, td_negation(td_claims_add(claims, member)));
    }
}

static void find_options(td_case *c, td_claim_id id, td_bytes *options)
{
    td_claim claim = *td_claim_at(c->claims, id);
    if (claim.kind <= TD_CLAIM_ANY) {
        for (size_t i = 0; i < claim.part_count; i++)
            offer(c, options,
                  td_claims_resolve(c->claims, td_claim_part(c->claims, id, i) ^ (id & 1)));
    } else if (claim.kind == TD_CLAIM_ITEMS) {
        claim.kind = TD_CLAIM_ITEM;
        for (size_t i = 0; i < BREAKING_ITEMS; i++, claim.index++)
            offer(c, options, td_negation(td_claims_add(c->claims, claim)));
    } else {
        offer_members(c, id, options);
    }
}

/* Whether an option takes nothing from what the case would write, so that no other is needed. An
 * object that lists its members does not miss one that it never named. */
static bool is_free(td_case *c, td_claim_id option, bool is_last_kind)
{
    if (option == TD_ALWAYS || (option != TD_NEVER && !is_kept(c, option)))
        return true;
    const td_claim *claim = td_claim_at(c->claims, option);
    if (claim->kind > TD_CLAIM_ANY && has(c, option))
        return true;
    if (!is_last_kind || !td_is_negation(option) || claim->kind != TD_CLAIM_REQUIRED ||
        td_case_written_types(c) != TD_TYPE_OBJECT || !has_properties(c))
        return false;
    json_t *names = td_case_names(c);
    bool is_named = json_object_get(names, claim->name) != NULL;
    json_decref(names);
    return !is_named;
}

/* Negations come last, when most is known. count_of() if there is no choice left. */
static size_t next_choice(const td_case *c)
{
    size_t found = count_of(c);
    for (size_t i = 0; i < count_of(c); i++) {
        if (entry_at(c, i)->is_open && !td_is_negation(entry_at(c, i)->id))
            return i;
        if (entry_at(c, i)->is_open)
            found = TD_MIN(found, i);
    }
    return found;
}

static void choose(td_case *c, size_t at, void (*visit)(td_case *, void *), void *context)
{
    td_claim_id id = entry_at(c, at)->id;
    td_bytes list = {0};
    if ((c->detail == TD_DETAIL_PLAIN && c->choices > 1) ||
        (td_is_negation(id) && rules_out(c, td_negation(id))))
        offer(c, &list, TD_ALWAYS);
    else
        find_options(c, id, &list);

    const td_claim_id *options = (const td_claim_id *)list.data;
    size_t first = 0, end = list.size / sizeof(*options), count = count_of(c);
    for (size_t i = 0; i < end && !c->claims->net->status; i++) {
        if (is_free(c, options[i], td_is_negation(id))) {
            first = i;
            end = i + 1;
        }
    }
    for (size_t i = first; i < end && !c->claims->net->status; i++) {
        add(c, options[i], (uint32_t)at + 1);
        if (td_case_is_possible(c))
            td_case_split(c, visit, context);
        cut(c, count);
    }
    td_bytes_free(&list);
}

void td_case_split(td_case *c, void (*visit)(td_case *c, void *context), void *context)
{
    size_t at = next_choice(c);
    if (!go_deeper(c))
        return;
    if (at == count_of(c)) {
        visit(c, context);
        return;
    }
    entry_at(c, at)->is_open = false;
    c->depth++;
    c->choices++;
    choose(c, at, visit, context);
    c->choices--;
    c->depth--;
    entry_at(c, at)->is_open = true;
}
