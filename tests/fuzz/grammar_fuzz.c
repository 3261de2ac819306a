/* Any grammar. One that is taken has no dead end: whatever it has allowed can go on or end. */
#include "files.h"
#include "grammar/grammar.h"
#include "grammar/unique.h"

/* Items that must differ can run out, so the watch is only kept busy beside the automaton. */
static void walk(const td_net *net, uint64_t seed)
{
    td_automaton automaton;
    td_bytes items = {0};
    td_watch watch = {.state = td_automaton_init(&automaton, net, 100000)};
    for (unsigned step = 0;
         step < 100 && !automaton.status && td_automaton_may_go_on(&automaton, watch.state);
         step++) {
        if (step % 30 == 29)
            watch.state = td_automaton_shrink(&automaton, watch.state);
        td_state next = TD_NO_STATE, blurred = td_automaton_blur(&automaton, watch.state, 1);
        uint8_t byte = (uint8_t)td_mix_u64(seed + step);
        for (unsigned i = 0; i < 256 && !next; i++) {
            next = td_automaton_move(&automaton, watch.state, ++byte);
            td_state blurred_next = td_automaton_move(&automaton, blurred, byte);
            assert(automaton.status || !next == !blurred_next);
        }
        watch = td_watch_move(&automaton, &items, watch, byte);
        td_watch_has_way(&automaton, &items, watch);
        watch.state = next;
    }
    assert(automaton.status || watch.state != TD_NO_STATE);
    td_automaton_destroy(&automaton);
    td_bytes_free(&items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = td_calloc(size + 1, 1);
    td_grammar grammar;
    tandem_error err;
    if (td_grammar_read(&grammar, memcpy(text, data, size), &err))
        assert(err.status == TANDEM_E_INVALID);
    else
        walk(&grammar.net, size);
    td_grammar_destroy(&grammar);
    td_free(text);
    return 0;
}
