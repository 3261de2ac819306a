/* Any grammar. One that is taken has no dead end: whatever it has allowed can go on or end. */
#include "files.h"
#include "grammar/automaton.h"
#include "grammar/grammar.h"

static void walk(const td_net *net, uint64_t seed)
{
    td_automaton automaton;
    td_state state = td_automaton_init(&automaton, net, 100000);
    for (unsigned step = 0;
         step < 100 && !automaton.status && td_automaton_may_go_on(&automaton, state); step++) {
        state = step % 30 == 29 ? td_automaton_shrink(&automaton, state) : state;
        td_state next = TD_NO_STATE;
        for (uint64_t i = 0, first = td_mix_u64(seed + step) % 256; i < 256 && !next; i++)
            next = td_automaton_move(&automaton, state, (uint8_t)(first + i));
        state = next;
    }
    assert(automaton.status || state != TD_NO_STATE);
    td_automaton_destroy(&automaton);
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
