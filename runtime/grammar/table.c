#include "grammar/table.h"

#include <assert.h>
#include <string.h>

#include "grammar/automaton.h"
#include "grammar/chars.h"

#define MAX_STATES 16384U
#define MAX_AUTOMATON_BYTES (6 * TD_MIB)
#define WORK_PER_STATE 100000U
#define FRAME_BYTES 16U /* at each end of a text: enough for as many anchors in a row */

void td_text_table_destroy(td_text_table *table)
{
    td_bytes_free(&table->moves);
    td_bytes_free(&table->may_end);
}

/* A table in the making. Its builder knows each state by a key that is not 0, and adds their rows
 * in the order in which they were first met. */
typedef struct builder {
    td_net *net;
    td_text_table table;
    td_map ids;
    td_bytes keys; /* uint64_t, from state 1 on */
} builder;

static void add_row(builder *b, const uint16_t *row, bool may_end)
{
    td_net_spend(b->net, b->table.class_count);
    td_net_append(b->net, &b->table.moves, row, b->table.class_count * sizeof(*row));
    td_net_append(b->net, &b->table.may_end, &may_end, sizeof(may_end));
}

static uint16_t state_for(builder *b, uint64_t key)
{
    if (key == 0 || b->net->status)
        return 0;
    uint32_t *id = td_map_entry(&b->ids, key);
    if (!id)
        return (uint16_t)td_net_no_memory(b->net);
    if (!*id && td_net_append(b->net, &b->keys, &key, sizeof(key)))
        *id = (uint32_t)(b->keys.size / sizeof(key));
    if (*id == MAX_STATES)
        td_net_refuse(b->net, " cannot be enforced: it takes over %u states", MAX_STATES);
    return (uint16_t)*id;
}

/* Its classes keep apart what those of `x` or `y` do. */
static void begin(builder *b, td_net *net, const uint8_t *x, const uint8_t *y)
{
    static const uint16_t nowhere[256];
    *b = (builder){.net = net};
    td_text_table *t = &b->table;
    for (uint16_t byte = 0; byte < 256; byte++) {
        if (byte == 0 || x[byte] != x[byte - 1] || y[byte] != y[byte - 1])
            t->starts[t->class_count++] = byte;
        t->classes[byte] = (uint8_t)(t->class_count - 1);
    }
    t->starts[t->class_count] = 256;
    td_net_spend(net, 64);
    add_row(b, nowhere, false);
}

/* The key of the state whose row comes next, or 0 if there is none. */
static uint64_t next_key(const builder *b)
{
    size_t done = td_text_table_count(&b->table) - 1;
    if (b->net->status || done == b->keys.size / sizeof(uint64_t))
        return 0;
    return ((const uint64_t *)b->keys.data)[done];
}

/* Replaces `out`, unless there was a fault. */
static void finish(builder *b, td_text_table *out)
{
    static const uint16_t nowhere[256];
    if (td_text_table_count(&b->table) == 1)
        add_row(b, nowhere, false);
    td_text_table_destroy(b->net->status ? &b->table : out);
    if (!b->net->status)
        *out = b->table;
    td_map_clear(&b->ids);
    td_bytes_free(&b->keys);
}

static td_state after_frame(td_automaton *automaton, td_state state, uint8_t byte, unsigned count)
{
    for (unsigned i = 0; i < count && state != TD_NO_STATE; i++)
        state = td_automaton_move(automaton, state, byte);
    return state;
}

/* Charges what the automaton did with its last share of work, and gives it another. */
static bool refill(td_net *net, td_automaton *automaton)
{
    if (td_automaton_bytes(automaton) > MAX_AUTOMATON_BYTES)
        td_net_too_large(net);
    td_net_spend(net, WORK_PER_STATE - automaton->work_left);
    automaton->work_left = WORK_PER_STATE;
    return !net->status && !automaton->status;
}

static void tabulate(td_net *net, size_t first, td_node_id rule, unsigned frame, td_text_table *out)
{
    *out = (td_text_table){0};
    if (net->status)
        return;
    td_automaton a;
    builder b;
    td_state start = td_automaton_init_rule(&a, net, first, rule, WORK_PER_STATE);
    begin(&b, net, a.classes, a.classes);
    state_for(&b, after_frame(&a, start, TD_TEXT_START, frame));
    for (td_state from; refill(net, &a) && (from = (td_state)next_key(&b));) {
        uint16_t row[256] = {0};
        for (size_t i = 0; i < a.class_count && b.table.starts[i] < TD_TEXT_START; i++)
            row[i] = state_for(&b, td_automaton_move(&a, from, (uint8_t)b.table.starts[i]));
        add_row(&b, row, td_automaton_may_end(&a, after_frame(&a, from, TD_TEXT_END, frame)));
    }
    if (a.status == TANDEM_E_NO_MEMORY)
        td_net_no_memory(net);
    else if (a.status)
        td_net_too_large(net);
    td_automaton_destroy(&a);
    finish(&b, out);
    td_net_cut(net, first);
}

void td_text_table_of_rule(td_net *net, size_t first, td_node_id rule, td_text_table *out)
{
    tabulate(net, first, rule, 0, out);
}

void td_text_table_of_framed(td_net *net, size_t first, td_node_id rule, td_text_table *out)
{
    tabulate(net, first, rule, FRAME_BYTES, out);
}

void td_text_table_of_texts(td_net *net, uint32_t min_chars, td_text_table *out)
{
    size_t first = td_net_count(net);
    td_node_id any = td_net_chars(net, (td_char_range){0, TD_LAST_CHAR}, 0, TD_RETURN);
    td_text_table_of_rule(net, first, td_net_repeat(net, any, min_chars, TD_UNBOUNDED, TD_RETURN),
                          out);
}

void td_text_table_narrow(td_net *net, td_text_table *table, const td_text_table *other,
                          bool is_negated)
{
    if (net->status)
        return;
    assert(table->may_end.data && other->may_end.data);
    builder b;
    begin(&b, net, table->classes, other->classes);
    state_for(&b, 1U << 16 | 1U); /* a key is a state of each */
    for (uint64_t key; (key = next_key(&b));) {
        size_t own = key >> 16, theirs = key & 0xFFFF;
        uint16_t row[256] = {0};
        for (size_t i = 0; i < b.table.class_count; i++) {
            uint64_t x = td_text_table_move(table, own, b.table.starts[i]);
            uint64_t y = td_text_table_move(other, theirs, b.table.starts[i]);
            if (x && (y || is_negated))
                row[i] = state_for(&b, x << 16 | y);
        }
        add_row(&b, row,
                td_text_table_may_end(table, own) &&
                    td_text_table_may_end(other, theirs) != is_negated);
    }
    finish(&b, table);
}

void td_text_table_narrow_by_rule(td_net *net, td_text_table *table, size_t first, td_node_id rule,
                                  bool is_negated)
{
    td_text_table other;
    td_text_table_of_rule(net, first, rule, &other);
    td_text_table_narrow(net, table, &other, is_negated);
    td_text_table_destroy(&other);
}

void td_text_table_copy(td_net *net, const td_text_table *table, td_text_table *out)
{
    *out = *table;
    out->moves = out->may_end = (td_bytes){0};
    td_net_spend(net, table->moves.size / 64);
    td_net_append(net, &out->moves, table->moves.data, table->moves.size);
    td_net_append(net, &out->may_end, table->may_end.data, table->may_end.size);
}

/* A round of Moore's algorithm. Each state gets, as its `leader`, the first one that ends as it
 * does and whose moves lead to the same `earlier` leaders. Gives the number of leaders. */
static size_t refine(td_net *net, const td_text_table *table, const uint16_t *earlier,
                     uint16_t *leaders)
{
    td_map firsts = {0};
    for (size_t state = 0; state < td_text_table_count(table); state++) {
        uint64_t key = td_text_table_may_end(table, state);
        for (size_t i = 0; i < table->class_count; i++)
            key = td_key_with(key, earlier[td_text_table_move(table, state, table->starts[i])]);
        uint32_t *first = td_map_entry(&firsts, key);
        if (!first) {
            td_net_no_memory(net);
            break;
        }
        if (!*first)
            *first = (uint32_t)state + 1;
        leaders[state] = (uint16_t)(*first - 1);
    }
    size_t count = firsts.count;
    td_map_clear(&firsts);
    return count;
}

void td_text_table_minimise(td_net *net, td_text_table *table)
{
    size_t count = td_text_table_count(table), before = 0, after = 1;
    uint16_t *leaders = td_calloc(2 * count, sizeof(*leaders));
    if (!leaders) {
        td_net_no_memory(net);
        return;
    }
    while (after > before && td_net_spend(net, count * table->class_count / 4)) {
        memcpy(leaders + count, leaders, count * sizeof(*leaders));
        before = after;
        after = refine(net, table, leaders + count, leaders);
    }
    /* The others are then never reached. */
    uint16_t *moves = (uint16_t *)table->moves.data;
    for (size_t i = 0; !net->status && i < count * table->class_count; i++)
        moves[i] = leaders[moves[i]];
    td_free(leaders);
}

bool td_text_table_has(const td_text_table *table, const char *text, size_t length)
{
    size_t state = 1;
    for (size_t i = 0; i < length; i++)
        state = td_text_table_move(table, state, (uint8_t)text[i]);
    return td_text_table_may_end(table, state);
}

bool td_text_table_is_empty(const td_text_table *table)
{
    return !table->may_end.size || !memchr(table->may_end.data, true, table->may_end.size);
}
