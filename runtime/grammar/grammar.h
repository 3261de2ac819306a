/* Reads a grammar from its JSON, which docs/grammars.md describes. */
#ifndef TD_GRAMMAR_GRAMMAR_H
#define TD_GRAMMAR_GRAMMAR_H

#include "grammar/net.h"

typedef struct td_grammar {
    td_net net;
    td_bytes literals; /* its texts, each with a NUL */
} td_grammar;

/* Destroy it after a failure too. */
tandem_status td_grammar_read(td_grammar *grammar, const char *json, tandem_error *err);
void td_grammar_destroy(td_grammar *grammar);

#endif
