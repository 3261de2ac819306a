#include "grammar/unique.h"

#include <string.h>

#define BOUNDARY 0xFFU /* before each item; no text has it */

/* A longer run of bytes that are all forced is taken to have a way out. If it has none, the request
 * fails once it gets there. */
#define MAX_LOOK_AHEAD 512U

static void push(td_automaton *automaton, td_bytes *items, td_watch *watch, uint8_t byte)
{
    items->size = watch->end;
    if (td_bytes_append(items, &byte, 1))
        watch->end++;
    else
        automaton->status = TANDEM_E_NO_MEMORY;
}

/* Whether the bytes since the item's boundary came before it in the list. */
static bool is_repeat(td_automaton *automaton, const td_bytes *items, const td_watch *watch)
{
    size_t before = watch->item + 1 - watch->list;
    return td_automaton_spend(automaton, before / 1024) &&
           memmem(items->data + watch->list, before, items->data + watch->item,
                  watch->end - watch->item);
}

td_watch td_watch_move(td_automaton *automaton, td_bytes *items, td_watch watch, uint8_t byte)
{
    watch.state = td_automaton_move(automaton, watch.state, byte);
    unsigned events = td_automaton_events(automaton, watch.state);
    if (events & TD_LIST_OPENS) {
        watch = (td_watch){watch.state, watch.end, watch.end, watch.end, .is_in_list = true};
        push(automaton, items, &watch, BOUNDARY);
    } else if (events && watch.is_in_list) {
        push(automaton, items, &watch, BOUNDARY);
        if (watch.is_at_risk && is_repeat(automaton, items, &watch))
            watch.state = TD_NO_STATE;
        watch.item = watch.end - 1;
        watch.is_in_list = watch.is_at_risk = events & TD_LIST_GOES_ON;
    } else if (watch.is_in_list && (byte > ' ' || watch.end > watch.item + 1)) {
        push(automaton, items, &watch, byte);
        watch.is_at_risk = watch.is_at_risk && is_repeat(automaton, items, &watch);
    }
    return watch;
}

static bool has_way(td_automaton *automaton, td_bytes *items, td_watch watch, unsigned depth)
{
    if (watch.state == TD_NO_STATE || !watch.is_at_risk || depth == MAX_LOOK_AHEAD)
        return watch.state != TD_NO_STATE;
    if (td_automaton_may_end(automaton, watch.state))
        return true;
    for (unsigned i = 0; i < 256 && td_automaton_spend(automaton, i % 32 == 0); i++) {
        uint8_t byte = (uint8_t)(']' + i); /* closing is the shortest way out */
        if (td_automaton_move(automaton, watch.state, byte) != TD_NO_STATE &&
            has_way(automaton, items, td_watch_move(automaton, items, watch, byte), depth + 1))
            return true;
    }
    return false;
}

bool td_watch_has_way(td_automaton *automaton, td_bytes *items, td_watch watch)
{
    return has_way(automaton, items, watch, 0);
}
