/* The numbers of a case. Bounds alone are written straight as nodes. Anything more goes through a
 * table. */
#include <math.h>
#include <string.h>

#include "formats/json.h"
#include "grammar/regex.h"
#include "grammar/writer.h"

/* With the fewest digits that keep its value. */
static td_node_id spelled(td_net *net, const json_t *number)
{
    char text[40];
    for (size_t digits = 15; number && digits <= 17 && td_net_spend(net, 16); digits++) {
        size_t length =
            json_dumpb(number, text, sizeof(text), JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        json_t *again = NULL;
        td_json_from_text(text, length, 0, &again, NULL);
        bool is_exact = json_equal(again, number);
        json_decref(again);
        if (is_exact)
            return td_net_bytes(net, text, length, TD_RETURN);
    }
    return td_net_no_memory(net);
}

td_node_id td_write_listed_number(td_writer *w, const td_case *c, const json_t *value,
                                  bool is_distinct)
{
    td_net *net = w->net;
    double number = json_number_value(value);
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(&w->claims, id);
        if (claim->kind != TD_CLAIM_MULTIPLE || !td_net_spend(net, 64))
            continue;
        bool is_multiple = td_is_multiple(net, number, claim->number);
        if (td_claims_settle(&w->claims, td_path_of(id), td_net_count(net)) &&
            is_multiple == td_is_negation(id))
            return TD_DEAD;
    }
    if (!json_is_real(value) || number != floor(number) || fabs(number) >= 0x1p63)
        return spelled(net, value);
    json_t *integer = json_integer((json_int_t)number);
    td_node_id rule = spelled(net, integer);
    json_decref(integer);
    return is_distinct ? rule : td_net_either(net, rule, spelled(net, value));
}

/* Beyond 2^53 the bound itself may have been rounded. `inwards` is an infinity. */
static td_bound safe(td_bound bound, double inwards)
{
    if (isfinite(bound.value) && fabs(bound.value) > 0x1p53)
        bound.value = nextafter(bound.value, inwards);
    return bound;
}

static td_node_id any_listed(td_net *net, const json_t *list)
{
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < json_array_size(list) && td_net_spend(net, 16); i++) {
        const json_t *value = json_array_get(list, i);
        if (json_is_number(value))
            any = td_net_either(net, any, td_net_spellings(net, json_number_value(value)));
    }
    return any;
}

static void narrow_to_multiples(td_net *net, td_text_table *table, double step, bool is_negated)
{
    td_text_table multiples;
    size_t first = td_net_count(net);
    td_text_table_of_rule(net, first, td_net_multiples(net, step), &multiples);
    td_text_table_minimise(net, &multiples);
    td_text_table_narrow(net, table, &multiples, is_negated);
    td_text_table_destroy(&multiples);
}

static bool narrows(const td_claim *claim)
{
    return claim->kind == TD_CLAIM_MULTIPLE || claim->kind == TD_CLAIM_VALUES;
}

static td_node_id through_table(td_writer *w, const td_case *c, td_range range, unsigned types,
                                bool is_distinct)
{
    static const char no_trailing_zero[] = "-?\\d+(\\.\\d*[1-9])?";
    td_net *net = w->net;
    size_t first = td_net_count(net);
    range.low.value = fmax(range.low.value, -1e18); /* so that there is no exponent */
    td_text_table table;
    td_text_table_of_rule(
        net, first, td_net_number(net, range.low, range.high, types == TD_TYPE_INTEGER, TD_RETURN),
        &table);
    td_text_table_minimise(net, &table);
    if (types == TD_TYPE_FRACTION)
        narrow_to_multiples(net, &table, 1, true);
    if (is_distinct)
        td_text_table_narrow_by_rule(
            net, &table, first,
            td_net_regex(net, no_trailing_zero, strlen(no_trailing_zero), TD_RETURN), false);
    td_claim_id id;
    for (size_t at = 0; !net->status && (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(&w->claims, id);
        if (claim->kind == TD_CLAIM_MULTIPLE)
            narrow_to_multiples(net, &table, claim->number, td_is_negation(id));
        else if (claim->kind == TD_CLAIM_VALUES)
            td_text_table_narrow_by_rule(net, &table, first, any_listed(net, claim->json), true);
        td_claims_settle(&w->claims, td_path_of(id), first);
    }
    td_node_id rule = td_net_table(net, &table, 0, TD_UNBOUNDED);
    td_text_table_destroy(&table);
    return rule;
}

static td_node_id write_anew(td_writer *w, const td_case *c, unsigned types, bool is_distinct)
{
    td_range range = td_case_bounds(c);
    range = (td_range){safe(range.low, INFINITY), safe(range.high, -INFINITY)};
    bool needs_table = types == TD_TYPE_FRACTION || (is_distinct && types != TD_TYPE_INTEGER);
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));)
        needs_table |= narrows(td_claim_at(&w->claims, id));
    td_net_spend(w->net, 1000);
    if (needs_table)
        return through_table(w, c, range, types, is_distinct);
    return td_net_number(w->net, range.low, range.high, types == TD_TYPE_INTEGER, TD_RETURN);
}

td_node_id td_write_number(td_writer *w, const td_case *c, unsigned types, bool is_distinct)
{
    uint64_t key = td_key_with(td_key_with(td_case_key(c, TD_TYPE_NUMBER), types), is_distinct);
    td_node_id rule = td_net_recall(w->net, key);
    return rule ? rule : td_net_remember(w->net, key, write_anew(w, c, types, is_distinct));
}
