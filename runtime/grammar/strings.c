/* The strings of a case. Lengths alone, or one pattern alone, are written straight as nodes.
 * Anything more goes through a table. */
#include <string.h>

#include "grammar/chars.h"
#include "grammar/regex.h"
#include "grammar/writer.h"

/* Whether a marker's first bytes run together with the whole of it into one that starts too early,
 * as ' does with '''. */
static bool runs_together(const char *marker, size_t count)
{
    return strncmp(marker + count, marker, strlen(marker) - count) == 0;
}

/* Whether a marker after the text would be the first. */
static bool is_before(const char *text, size_t length, const char *marker)
{
    for (size_t count = 1; count < strlen(marker) && count <= length; count++) {
        if (memcmp(text + length - count, marker, count) == 0 && runs_together(marker, count))
            return false;
    }
    return !memmem(text, length, marker, strlen(marker));
}

td_node_id td_write_text(td_net *net, const char *text, size_t length, const td_quoting *quoting,
                         td_node_id next)
{
    if (!td_net_spend(net, length / 8) ||
        (quoting->without && !is_before(text, length, quoting->without)))
        return TD_DEAD;
    next = td_net_text(net, quoting->mark, next);
    while (next && length-- > 0) {
        uint8_t byte = (uint8_t)text[length];
        next = byte < 0x80 ? td_net_chars(net, (td_char_range){byte, byte}, quoting->quote, next)
                           : td_net_range(net, byte, byte, next);
    }
    return td_net_text(net, quoting->mark, next);
}

static td_node_id quoted(td_net *net, td_node_id rule, const td_quoting *quoting, td_node_id next)
{
    next = td_net_call(net, rule, td_net_text(net, quoting->mark, next));
    return td_net_text(net, quoting->mark, next);
}

/* Keeps the texts after which a marker would be the first. */
static void narrow_before(td_net *net, td_text_table *table, const char *marker)
{
    size_t first = td_net_count(net), length = strlen(marker);
    td_text_table_narrow_by_rule(net, table, first, td_net_without(net, &marker, 1, TD_RETURN),
                                 false);
    td_node_id ends = TD_DEAD;
    for (size_t count = 1; count < length; count++) {
        if (runs_together(marker, count))
            ends = td_net_either(net, ends, td_net_bytes(net, marker, count, TD_RETURN));
    }
    if (ends) {
        ends = td_net_repeat(net, td_net_range(net, 0, 0xFF, TD_RETURN), 0, TD_UNBOUNDED, ends);
        td_text_table_narrow_by_rule(net, table, first, ends, true);
    }
}

td_node_id td_write_table(td_net *net, td_text_table *table, uint32_t max_chars,
                          const td_quoting *quoting, td_node_id next)
{
    if (quoting->without)
        narrow_before(net, table, quoting->without);
    return quoted(net, td_net_table(net, table, quoting->quote, max_chars), quoting, next);
}

static bool has_pattern(const td_claim *claim)
{
    return claim->kind == TD_CLAIM_PATTERN || claim->kind == TD_CLAIM_FORMAT;
}

td_node_id td_write_listed_string(td_writer *w, const td_case *c, const json_t *value,
                                  const td_quoting *quoting)
{
    const char *text = json_string_value(value);
    size_t length = json_string_length(value);
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(&w->claims, id);
        if (!has_pattern(claim) || !td_net_spend(w->net, length / 8))
            continue;
        /* Whoever lists a value means it, however unusual its spelling of a format. */
        size_t first = td_net_count(w->net);
        const td_text_table *table =
            td_claims_table(&w->claims, claim->kind == TD_CLAIM_FORMAT ? claim->inner : id);
        if (td_claims_settle(&w->claims, td_path_of(id), first) &&
            td_text_table_has(table, text, length) == td_is_negation(id))
            return TD_DEAD;
    }
    return td_write_text(w->net, text, length, quoting, TD_RETURN);
}

static td_node_id any_listed(td_net *net, const json_t *list)
{
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < json_array_size(list) && td_net_spend(net, 1); i++) {
        const json_t *value = json_array_get(list, i);
        if (json_is_string(value))
            any = td_net_either(
                net, any,
                td_net_bytes(net, json_string_value(value), json_string_length(value), TD_RETURN));
    }
    return any;
}

void td_text_table_of_strings(td_writer *w, const td_case *c, td_text_table *out)
{
    td_net *net = w->net;
    size_t first = td_net_count(net);
    td_text_table_of_texts(net, td_case_counts(c, TD_TYPE_STRING).min, out);
    td_claim_id id;
    for (size_t at = 0; !net->status && (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(&w->claims, id);
        if (claim->kind == TD_CLAIM_VALUES) {
            td_text_table_narrow_by_rule(net, out, first, any_listed(net, claim->json),
                                         td_is_negation(id));
        } else if (has_pattern(claim)) {
            bool is_wide = claim->kind == TD_CLAIM_FORMAT && td_is_negation(id);
            td_text_table_narrow(net, out, td_claims_table(&w->claims, is_wide ? claim->inner : id),
                                 td_is_negation(id));
        }
        td_claims_settle(&w->claims, td_path_of(id), first);
    }
}

/* How many claims narrow it down, other than by length; and the last of them. */
static size_t count_narrowing(const td_case *c, td_claim_id *last)
{
    size_t count = 0;
    td_claim_id id;
    for (size_t at = 0; (id = td_case_next(c, &at));) {
        const td_claim *claim = td_claim_at(c->claims, id);
        if (has_pattern(claim) || claim->kind == TD_CLAIM_VALUES) {
            count++;
            *last = id;
        }
    }
    return count;
}

static td_node_id write_anew(td_writer *w, const td_case *c, const td_quoting *quoting,
                             bool is_distinct)
{
    td_net *net = w->net;
    td_counts counts = td_case_counts(c, TD_TYPE_STRING);
    td_claim_id only = TD_NEVER;
    size_t narrowing = count_narrowing(c, &only);
    bool is_any_length = counts.min == 0 && counts.max == TD_UNBOUNDED;
    td_node_id any_char = TD_DEAD;
    if (quoting->quote && !is_distinct)
        any_char = td_net_quoted_char(net, quoting->quote, w->form->is_python);
    if (any_char && narrowing == 0) {
        td_node_id next = td_net_text(net, quoting->mark, TD_RETURN);
        return td_net_text(net, quoting->mark,
                           td_net_repeat(net, any_char, counts.min, counts.max, next));
    }
    if (any_char && narrowing == 1 && is_any_length && !td_is_negation(only) && !net->status) {
        size_t first = td_net_count(net);
        const td_claim *claim = td_claim_at(&w->claims, only);
        td_node_id rule = td_net_quoted_regex(net, claim->pattern, claim->pattern_length,
                                              quoting->quote, any_char);
        if (!td_net_recover(net, first))
            return quoted(net, rule, quoting, TD_RETURN);
    }
    td_text_table table;
    td_text_table_of_strings(w, c, &table);
    td_node_id rule = td_write_table(net, &table, counts.max, quoting, TD_RETURN);
    td_text_table_destroy(&table);
    return rule;
}

td_node_id td_write_string(td_writer *w, const td_case *c, const td_quoting *quoting,
                           bool is_distinct)
{
    uint64_t key = td_key_with(td_case_key(c, TD_TYPE_STRING), is_distinct);
    key = td_key_with(key, w->form->is_python);
    key = td_key_with_bytes(key, quoting->mark, strlen(quoting->mark));
    if (quoting->without)
        key = td_key_with_bytes(key, quoting->without, strlen(quoting->without));
    td_node_id rule = td_net_recall(w->net, key);
    return rule ? rule : td_net_remember(w->net, key, write_anew(w, c, quoting, is_distinct));
}
