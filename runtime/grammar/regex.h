/* The regular expressions of ECMA-262, without what looks around or back. */
#ifndef TD_GRAMMAR_REGEX_H
#define TD_GRAMMAR_REGEX_H

#include "grammar/net.h"

/* A text that the UTF-8 `pattern` matches as a whole. */
td_node_id td_net_regex(td_net *net, const char *pattern, size_t length, td_node_id next);

/* The inside of a JSON string in which it finds a match, as JSON Schema has it. `any_char` is the
 * rule for a character around that. */
td_node_id td_net_quoted_regex(td_net *net, const char *pattern, size_t length, td_node_id any_char,
                               td_node_id next);

#endif
