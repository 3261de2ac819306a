/* GBNF, the notation for grammars that llama.cpp and vLLM take, without its rules for tokens. */
#ifndef TD_GRAMMAR_GBNF_H
#define TD_GRAMMAR_GBNF_H

#include "grammar/net.h"

/* A text that the rule `root` allows. `source` is UTF-8, and ends in a NUL. */
td_node_id td_net_gbnf(td_net *net, const char *source, td_node_id next);

#endif
