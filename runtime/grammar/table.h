/* A set of texts as a deterministic automaton over bytes that is worked out in full. Unlike parts
 * of a network, two such sets can be intersected, or one taken from the other. So a string with a
 * pattern, a format and a length becomes a table first, and only then nodes.
 *
 * These functions fail through the net, and do nothing after a fault. Destroy what they were to
 * make all the same. */
#ifndef TD_GRAMMAR_TABLE_H
#define TD_GRAMMAR_TABLE_H

#include "grammar/net.h"

/* Two bytes that UTF-8 never has. */
#define TD_TEXT_START 0xFEU
#define TD_TEXT_END 0xFFU

/* State 0 leads nowhere, and state 1 is the first. */
typedef struct td_text_table {
    uint8_t classes[256]; /* runs of bytes that no state tells apart */
    uint16_t starts[257]; /* the first byte of each class, and then 256 */
    uint32_t class_count;
    td_bytes moves;   /* uint16_t, by state and class */
    td_bytes may_end; /* bool, by state */
} td_text_table;

void td_text_table_destroy(td_text_table *table);

/* The texts of a rule that is made of the net's nodes from `first` on. Those are then cut. */
void td_text_table_of_rule(td_net *net, size_t first, td_node_id rule, td_text_table *out);

/* The same, for a rule that takes any number of TD_TEXT_START before a text, and of TD_TEXT_END
 * after it. */
void td_text_table_of_framed(td_net *net, size_t first, td_node_id rule, td_text_table *out);

/* All of UTF-8 with at least so many characters. */
void td_text_table_of_texts(td_net *net, uint32_t min_chars, td_text_table *out);

/* Keeps the texts that `other` has, or those that it lacks. A failure changes nothing. */
void td_text_table_narrow(td_net *net, td_text_table *table, const td_text_table *other,
                          bool is_negated);

/* The same with a rule, which is cut as by td_text_table_of_rule(). */
void td_text_table_narrow_by_rule(td_net *net, td_text_table *table, size_t first, td_node_id rule,
                                  bool is_negated);

void td_text_table_copy(td_net *net, const td_text_table *table, td_text_table *out);

/* Merges the states that allow the same texts. */
void td_text_table_minimise(td_net *net, td_text_table *table);

bool td_text_table_has(const td_text_table *table, const char *text, size_t length);
bool td_text_table_is_empty(const td_text_table *table);

/* A rule for its texts of up to `max_chars`, spelled as by td_net_chars(). */
td_node_id td_net_table(td_net *net, const td_text_table *table, char quote, uint32_t max_chars);

static inline size_t td_text_table_count(const td_text_table *table)
{
    return table->may_end.size / sizeof(bool);
}

static inline uint16_t td_text_table_move(const td_text_table *table, size_t state, unsigned byte)
{
    return ((const uint16_t *)table->moves.data)[state * table->class_count + table->classes[byte]];
}

static inline bool td_text_table_may_end(const td_text_table *table, size_t state)
{
    return ((const bool *)table->may_end.data)[state];
}

#endif
