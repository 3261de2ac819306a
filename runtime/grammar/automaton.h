/* A network's states, each the set of places that some text leads to. They are worked out when
 * first reached and then kept, so a byte soon costs one look-up. */
#ifndef TD_GRAMMAR_AUTOMATON_H
#define TD_GRAMMAR_AUTOMATON_H

#include "grammar/net.h"

/* Where the state's row starts in `moves`. */
typedef uint32_t td_state;

#define TD_NO_STATE 0U /* no text that starts so is allowed */
#define TD_UNKNOWN_STATE UINT32_MAX

typedef struct td_automaton {
    const td_net *net;
    uint8_t classes[256]; /* bytes that no node tells apart share one */
    uint32_t class_count;
    td_bytes moves; /* td_state, by state and class */

    td_bytes states, places, frames, pending;
    td_map state_ids, frame_ids, visits;
    uint32_t round;
    size_t work_left;     /* the owner sets it */
    size_t most_bytes;    /* and may set this; 0: any */
    tandem_status status; /* TANDEM_E_INVALID once the work or the room has run out */
} td_automaton;

/* These give TD_NO_STATE after a failure. Destroy it all the same. */
td_state td_automaton_init(td_automaton *automaton, const td_net *net, size_t work);
td_state td_automaton_init_rule(td_automaton *automaton, const td_net *net, size_t first,
                                td_node_id rule, size_t work); /* of the nodes from `first` on */
td_state td_automaton_explore(td_automaton *automaton, td_state from, uint8_t byte);
void td_automaton_destroy(td_automaton *automaton);

/* A state that allows the same texts of up to `horizon` bytes, with the counts that those cannot
 * use up made endless. So all the states in the middle of a long string come to one. */
td_state td_automaton_blur(td_automaton *automaton, td_state state, size_t horizon);

/* Takes from `work_left`; false after any failure. */
bool td_automaton_spend(td_automaton *automaton, size_t work);

/* Forgets every other state, and gives this one's new number. If the owner has cleared `status`,
 * nothing is then left of a failure. */
td_state td_automaton_shrink(td_automaton *automaton, td_state kept);
size_t td_automaton_bytes(const td_automaton *automaton);

bool td_automaton_may_end(const td_automaton *automaton, td_state state);
bool td_automaton_may_go_on(const td_automaton *automaton, td_state state);

/* Each td_list_event of the byte that led to the state. */
unsigned td_automaton_events(const td_automaton *automaton, td_state state);

static inline td_state td_automaton_move(td_automaton *automaton, td_state from, uint8_t byte)
{
    td_state to = ((const td_state *)automaton->moves.data)[from + automaton->classes[byte]];
    return to == TD_UNKNOWN_STATE ? td_automaton_explore(automaton, from, byte) : to;
}

#endif
