/* What a case's plain claims say together. A negated one also says that the value has the type that
 * the claim is about, since it would hold otherwise. */
#include <math.h>
#include <string.h>

#include "grammar/cases.h"

#define MAX_LOOK_DEPTH 3U /* into required members, for a contradiction */

/* For each pass over the entries. */
static bool spend(const td_case *c)
{
    return td_net_spend(c->claims->net, 1 + c->entries.size / sizeof(td_case_entry) / 8);
}

unsigned td_case_types(const td_case *c)
{
    unsigned types = spend(c) ? TD_TYPE_ANY : 0;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_TYPES)
            types &= td_is_negation(id) ? ~(unsigned)claim->types : claim->types;
        else if (td_is_negation(id) && claim->kind != TD_CLAIM_VALUES)
            types &= claim->types;
    }
    return types;
}

/* Whoever lists properties and forgets the type wants an object. */
unsigned td_case_written_types(const td_case *c)
{
    unsigned types = td_case_types(c), implied = 0;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (td_is_negation(id) || claim->kind == TD_CLAIM_FORMAT)
            continue;
        if (claim->kind == TD_CLAIM_TYPES || claim->kind == TD_CLAIM_VALUES)
            return types;
        implied |= claim->types;
    }
    return types & implied ? types & implied : types;
}

static void tighten(td_bound *bound, td_bound by, double sign)
{
    if (sign * by.value < sign * bound->value || (by.value == bound->value && by.is_exclusive))
        *bound = by;
}

static td_range range_of(const td_case *c, unsigned type)
{
    td_range range = {{-INFINITY, false}, {INFINITY, false}};
    td_claim_id id;
    spend(c);
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->types != type || (claim->kind != TD_CLAIM_LEAST && claim->kind != TD_CLAIM_MOST))
            continue;
        td_bound bound = {claim->number, claim->is_exclusive != td_is_negation(id)};
        if ((claim->kind == TD_CLAIM_LEAST) != td_is_negation(id))
            tighten(&range.low, bound, -1);
        else
            tighten(&range.high, bound, 1);
    }
    return range;
}

td_range td_case_bounds(const td_case *c)
{
    return range_of(c, TD_TYPE_NUMBER);
}

td_counts td_case_counts(const td_case *c, unsigned type)
{
    td_range range = range_of(c, type);
    double min = fmax(range.low.value + range.low.is_exclusive, 0);
    double max = range.high.value - range.high.is_exclusive;
    if (max < min)
        return (td_counts){1, 0};
    return (td_counts){(uint32_t)fmin(min, TD_UNBOUNDED - 1), (uint32_t)fmin(max, TD_UNBOUNDED)};
}

const json_t *td_case_values(const td_case *c)
{
    const json_t *shortest = NULL;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_VALUES && !td_is_negation(id) &&
            (!shortest || json_array_size(claim->json) < json_array_size(shortest)))
            shortest = claim->json;
    }
    return shortest;
}

static bool is_in(td_net *net, const json_t *list, const json_t *value)
{
    bool is_number = json_is_number(value);
    td_net_spend(net, json_array_size(list) * (1 + json_string_length(value) / 64) / 4);
    for (size_t i = 0; i < json_array_size(list) && !net->status; i++) {
        const json_t *item = json_array_get(list, i);
        if (is_number && json_is_number(item) && json_typeof(item) != json_typeof(value)
                ? json_number_value(item) == json_number_value(value)
                : json_equal(item, value))
            return true;
    }
    return false;
}

static bool is_within(td_range range, double value)
{
    return (range.low.is_exclusive ? value > range.low.value : value >= range.low.value) &&
           (range.high.is_exclusive ? value < range.high.value : value <= range.high.value);
}

static size_t char_count(const json_t *string)
{
    const char *text = json_string_value(string);
    size_t count = 0;
    for (size_t i = 0, length = json_string_length(string); i < length; i++)
        count += (text[i] & 0xC0) != 0x80;
    return count;
}

bool td_case_may_be(const td_case *c, const json_t *value, const json_t *from)
{
    if (!td_net_spend(c->claims->net, json_string_length(value) / 32) ||
        !(td_type_of(value) & td_case_types(c)))
        return false;
    if (json_is_number(value) && !is_within(td_case_bounds(c), json_number_value(value)))
        return false;
    if (json_is_string(value) && !is_within(range_of(c, TD_TYPE_STRING), (double)char_count(value)))
        return false;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_VALUES &&
            (claim->json == from || is_in(c->claims->net, claim->json, value)) ==
                td_is_negation(id))
            return false;
    }
    return true;
}

static uint64_t key_with_values(td_net *net, uint64_t key, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list) && !net->status; i++) {
        const json_t *value = json_array_get(list, i);
        double number = json_number_value(value);
        td_net_spend(net, 1 + json_string_length(value) / 64);
        key = td_key_with_bytes(td_key_with(key, td_type_of(value)), &number, sizeof(number));
        key = td_key_with_bytes(key, json_string_value(value), json_string_length(value));
    }
    return key;
}

uint64_t td_case_key(const td_case *c, unsigned type)
{
    uint64_t key = td_key_with(type, c->claims->is_loose);
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_TYPES ||
            (claim->kind != TD_CLAIM_VALUES && claim->types != type))
            continue;
        key = td_key_with(key, 4U * claim->kind + 2U * claim->is_exclusive + td_is_negation(id));
        if (claim->kind == TD_CLAIM_VALUES)
            key = key_with_values(c->claims->net, key, claim->json);
        else if (claim->kind != TD_CLAIM_PATTERN && claim->kind != TD_CLAIM_FORMAT)
            key = td_key_with_bytes(key, &claim->number, sizeof(claim->number));
        else if (td_net_spend(c->claims->net, claim->pattern_length / 64))
            key = td_key_with_bytes(key, claim->pattern, claim->pattern_length);
    }
    return key;
}

static bool matches(td_claims *claims, td_claim_id id, const char *name)
{
    const td_text_table *table = td_claims_table(claims, id);
    return td_net_spend(claims->net, 1 + strlen(name) / 8) &&
           td_text_table_has(table, name, strlen(name));
}

bool td_claim_covers(td_claims *claims, td_claim_id id, const char *name)
{
    const td_claim *claim = td_claim_at(claims, id);
    switch (claim->kind) {
    case TD_CLAIM_REQUIRED:
    case TD_CLAIM_MEMBER:
        return strcmp(claim->name, name) == 0;
    case TD_CLAIM_PROPERTIES:
        return json_object_get(claim->json, name) != NULL;
    case TD_CLAIM_MATCHING:
        return matches(claims, id, name);
    case TD_CLAIM_OTHERS:
        for (size_t i = 0; i < claim->part_count; i++) {
            if (matches(claims, td_claim_part(claims, id, i), name))
                return false;
        }
        return !json_object_get(claim->json, name);
    default:
        return false;
    }
}

bool td_case_member(const td_case *c, const char *name, td_bytes *ids)
{
    td_claims *claims = c->claims;
    bool is_required = false;
    td_claim_id id;
    td_net_spend(claims->net,
                 c->entries.size / sizeof(td_case_entry) * (1 + strlen(name) / 32) / 4);
    for (size_t at = 0; !claims->net->status && (id = td_case_next(c, &at));) {
        td_claim_kind kind = td_claim_at(claims, id)->kind;
        td_claim_id inner = td_claim_at(claims, id)->inner;
        bool is_single = kind == TD_CLAIM_REQUIRED || kind == TD_CLAIM_MEMBER;
        if ((td_is_negation(id) && !is_single) || !td_claim_covers(claims, id, name))
            continue;
        if (kind == TD_CLAIM_PROPERTIES)
            inner = td_claims_of_property(claims, id, name);
        if (is_single)
            is_required |= (kind == TD_CLAIM_MEMBER) == td_is_negation(id);
        inner ^= id & 1; /* of TD_CLAIM_REQUIRED it is TD_ALWAYS, so a negation rules it out */
        td_net_append(claims->net, ids, &inner, sizeof(inner));
    }
    return is_required;
}

static bool add_name(td_net *net, json_t *names, const char *name)
{
    if (td_net_spend(net, 16 + strlen(name) / 8) && json_object_set(names, name, json_null()) != 0)
        td_net_no_memory(net);
    return !net->status;
}

json_t *td_case_names(const td_case *c)
{
    td_net *net = c->claims->net;
    json_t *unused, *names = json_object();
    const char *name;
    td_claim_id id;
    if (!names)
        td_net_no_memory(net);
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind != TD_CLAIM_PROPERTIES || td_is_negation(id))
            continue;
        json_object_foreach (claim->json, name, unused) {
            if (!add_name(net, names, name))
                break;
        }
    }
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind == TD_CLAIM_REQUIRED || claim->kind == TD_CLAIM_MEMBER)
            add_name(net, names, claim->name);
    }
    if (!net->status)
        return names;
    json_decref(names);
    return NULL;
}

static bool is_possible(const td_case *c, unsigned depth);

static bool may_have_members(const td_case *c, unsigned depth)
{
    bool may = true;
    td_claim_id id;
    for (size_t at = 0; may && depth < MAX_LOOK_DEPTH && (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (claim->kind != (td_is_negation(id) ? TD_CLAIM_MEMBER : TD_CLAIM_REQUIRED))
            continue;
        td_bytes ids = {0};
        td_case member = td_case_within(c);
        member.is_trial = true;
        td_net_spend(c->claims->net, 8);
        td_case_member(c, claim->name, &ids);
        td_case_add_all(&member, &ids);
        may = is_possible(&member, depth + 1);
        td_case_destroy(&member);
        td_bytes_free(&ids);
    }
    return may;
}

static bool has_counts(const td_case *c, unsigned type)
{
    td_counts counts = td_case_counts(c, type);
    return counts.min <= counts.max;
}

static bool is_possible(const td_case *c, unsigned depth)
{
    unsigned types = td_case_types(c);
    const json_t *values = td_case_values(c);
    for (size_t i = 0; types && i < json_array_size(values) && !c->claims->net->status; i++) {
        if (td_case_may_be(c, json_array_get(values, i), values))
            return true;
    }
    if (values)
        return false;
    if (types & TD_TYPE_NUMBER) {
        td_range range = td_case_bounds(c);
        if (range.low.value < range.high.value || is_within(range, range.low.value))
            return true;
    }
    return (types & (TD_TYPE_NULL | TD_TYPE_BOOLEAN)) ||
           ((types & TD_TYPE_STRING) && has_counts(c, TD_TYPE_STRING)) ||
           ((types & TD_TYPE_ARRAY) && has_counts(c, TD_TYPE_ARRAY)) ||
           ((types & TD_TYPE_OBJECT) && has_counts(c, TD_TYPE_OBJECT) &&
            may_have_members(c, depth));
}

bool td_case_is_possible(const td_case *c)
{
    return is_possible(c, 0);
}
