/* Keeps the items of a list from repeating, which no network can.
 *
 * The network gives each item one spelling, and tells of the list's brackets and commas. A *watch*
 * follows the text beside the automaton, and keeps the items so far. The item being written is *at
 * risk* while it is the start of an earlier one. Only then can a byte be refused: one that ends a
 * repeat, or after which every way leads to one. Such lists hold no other lists. */
#ifndef TD_GRAMMAR_UNIQUE_H
#define TD_GRAMMAR_UNIQUE_H

#include "grammar/automaton.h"

/* A value: an earlier one takes back all that came after it. */
typedef struct td_watch {
    td_state state;           /* TD_NO_STATE once a byte was refused */
    uint32_t list, item, end; /* offsets into the items */
    bool is_in_list, is_at_risk;
} td_watch;

/* These fail through the automaton. `items` belongs to the watch, and starts empty. */
td_watch td_watch_move(td_automaton *automaton, td_bytes *items, td_watch watch, uint8_t byte);

/* Whether the text can go on from here without a repeat. */
bool td_watch_has_way(td_automaton *automaton, td_bytes *items, td_watch watch);

#endif
