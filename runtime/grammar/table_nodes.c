/* Turns a table into nodes.
 *
 * A limit on the length does not multiply the states: the register counts the characters that are
 * left. A move is open only while that count would still cover the shortest way from its target to
 * an end, so no text is ever stranded. */
#include "grammar/chars.h"
#include "grammar/table.h"

#define NO_WAY UINT32_MAX

typedef struct spelling {
    td_net *net;
    const td_text_table *table;
    char quote;
    bool is_counted;
    uint32_t *distances; /* by state: the fewest characters that must still be started */
    td_node_id *nodes;   /* by state */
} spelling;

static bool starts_char(unsigned byte)
{
    return (byte & 0xC0) != 0x80;
}

/* Most moves lead to later states, so few sweeps from the back are needed. */
static void find_distances(spelling *s)
{
    const td_text_table *table = s->table;
    size_t count = td_text_table_count(table);
    for (size_t state = 0; state < count; state++)
        s->distances[state] = td_text_table_may_end(table, state) ? 0 : NO_WAY;
    bool has_changed = true;
    while (has_changed && td_net_spend(s->net, count * table->class_count / 8)) {
        has_changed = false;
        for (size_t state = count; state-- > 1;) {
            for (size_t i = 0; i < table->class_count; i++) {
                uint32_t rest = s->distances[td_text_table_move(table, state, table->starts[i])];
                if (rest == NO_WAY || rest + starts_char(table->starts[i]) >= s->distances[state])
                    continue;
                s->distances[state] = rest + starts_char(table->starts[i]);
                has_changed = true;
            }
        }
    }
}

/* Any byte of the ranges. Where that takes more than one node, it is a rule that states share. */
static td_node_id any_byte(const spelling *s, const td_char_range *ranges, size_t count,
                           td_node_id next)
{
    td_net *net = s->net;
    if (count == 1 && (!s->quote || ranges[0].low > '\\'))
        return td_net_range(net, ranges[0].low, ranges[0].high, next);
    uint64_t key = td_key_with_bytes((uint64_t)s->quote, ranges, count * sizeof(*ranges));
    td_node_id rule = td_net_recall(net, key);
    if (rule)
        return td_net_call(net, rule, next);
    for (const td_char_range *r = ranges; r < ranges + count; r++) {
        td_char_range ascii = {r->low, TD_MIN(r->high, 0x7F)};
        rule = td_net_either(net, rule, td_net_chars(net, ascii, s->quote, TD_RETURN));
        rule =
            td_net_either(net, rule, td_net_range(net, TD_MAX(r->low, 0x80), r->high, TD_RETURN));
    }
    return td_net_call(net, td_net_remember(net, key, rule), next);
}

static td_node_id moves_from(const spelling *s, size_t state)
{
    const td_text_table *table = s->table;
    bool is_done[256] = {false};
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < table->class_count; i++) {
        uint16_t to = td_text_table_move(table, state, table->starts[i]);
        if (is_done[i] || s->nodes[to] == TD_DEAD)
            continue;
        td_char_range ranges[128];
        size_t count = 0;
        for (size_t j = i; j < table->class_count; j++) {
            if (td_text_table_move(table, state, table->starts[j]) != to)
                continue;
            is_done[j] = true;
            if (count == 0 || ranges[count - 1].high + 1 < table->starts[j])
                ranges[count++].low = table->starts[j];
            ranges[count - 1].high = table->starts[j + 1] - 1U;
        }
        td_node_id move = any_byte(s, ranges, count, s->nodes[to]);
        if (s->is_counted)
            move = td_net_count_down(s->net, starts_char(table->starts[i]), s->distances[to], move);
        any = td_net_either(s->net, any, move);
    }
    return any;
}

static td_node_id spell(spelling *s, uint32_t max_chars)
{
    size_t count = td_text_table_count(s->table);
    find_distances(s);
    for (size_t state = 1; state < count; state++) {
        if (s->distances[state] != NO_WAY && s->distances[state] <= max_chars)
            s->nodes[state] = td_net_hole(s->net);
    }
    for (size_t state = 1; state < count && !s->net->status; state++) {
        if (s->nodes[state])
            td_net_fill(s->net, s->nodes[state], moves_from(s, state),
                        td_text_table_may_end(s->table, state) ? TD_RETURN : TD_DEAD);
    }
    if (s->is_counted)
        return td_net_with_count(s->net, max_chars, s->nodes[1], TD_RETURN);
    return s->net->status ? TD_DEAD : s->nodes[1];
}

td_node_id td_net_table(td_net *net, const td_text_table *table, char quote, uint32_t max_chars)
{
    if (net->status)
        return TD_DEAD;
    spelling s = {.net = net,
                  .table = table,
                  .quote = quote,
                  .is_counted = max_chars != TD_UNBOUNDED,
                  .distances = td_calloc(td_text_table_count(table), sizeof(*s.distances)),
                  .nodes = td_calloc(td_text_table_count(table), sizeof(*s.nodes))};
    td_node_id rule = s.distances && s.nodes ? spell(&s, max_chars) : td_net_no_memory(net);
    td_free(s.distances);
    td_free(s.nodes);
    return rule;
}
