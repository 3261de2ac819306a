/* Characters and texts, as parts of a network. */
#ifndef TD_GRAMMAR_CHARS_H
#define TD_GRAMMAR_CHARS_H

#include "grammar/net.h"

#define TD_LAST_CHAR 0x10FFFFU
#define TD_MAX_MARKER_BYTES 256U

typedef struct td_char_range {
    uint32_t low, high;
} td_char_range;

/* One character in UTF-8: as it is if `quote` is 0, or else as a JSON string must write it, were
 * that its quotation mark. Each character has one spelling. */
td_node_id td_net_chars(td_net *net, td_char_range range, char quote, td_node_id next);

/* The rule for any one character of such a string, in any spelling but that of a lone surrogate.
 * Python has no escapes for a slash or a surrogate pair; and models that write it leave a tab or a
 * new line as it is. */
td_node_id td_net_quoted_char(td_net *net, char quote, bool is_python);

/* Any bytes that hold none of the markers, which have 1 to TD_MAX_MARKER_BYTES each. */
td_node_id td_net_without(td_net *net, const char *const *markers, size_t count, td_node_id next);

/* Any bytes that start with none of the texts. Reorders `texts`. */
td_node_id td_net_not_starting(td_net *net, const char **texts, size_t count, td_node_id next);

#endif
