/* The regular expressions of ECMA-262, without what looks back. */
#ifndef TD_GRAMMAR_REGEX_H
#define TD_GRAMMAR_REGEX_H

#include "grammar/table.h"

/* A text that the UTF-8 `pattern` matches as a whole. */
td_node_id td_net_regex(td_net *net, const char *pattern, size_t length, td_node_id next);

/* The rule for repeats of a rule. `spelling` is one operator, such as * or {2,5}. */
td_node_id td_net_repeat_as(td_net *net, td_node_id rule, const char *spelling, size_t length);

/* A rule for the inside of a quoted string in which it finds a match, as JSON Schema has it.
 * `any_char` is the rule for a character around that. */
td_node_id td_net_quoted_regex(td_net *net, const char *pattern, size_t length, char quote,
                               td_node_id any_char);

/* The texts in which it finds a match. Here anchors may stand anywhere, and lookaheads may follow a
 * ^ at the start. */
void td_text_table_of_regex(td_net *net, const char *pattern, size_t length, td_text_table *out);

#endif
