/* Characters and texts, as parts of a network. */
#ifndef TD_GRAMMAR_CHARS_H
#define TD_GRAMMAR_CHARS_H

#include "grammar/net.h"

#define TD_LAST_CHAR 0x10FFFFU
#define TD_MAX_MARKER_BYTES 256U

typedef struct td_char_range {
    uint32_t low, high;
} td_char_range;

/* One character in UTF-8. With `is_quoted`, as a JSON string must write it. */
td_node_id td_net_chars(td_net *net, td_char_range range, bool is_quoted, td_node_id next);

/* Any one character of a JSON string, in any spelling but that of a lone surrogate. */
td_node_id td_net_json_char(td_net *net, td_node_id next);

/* Any bytes that do not hold `marker`, which has 1 to TD_MAX_MARKER_BYTES. */
td_node_id td_net_without(td_net *net, const char *marker, td_node_id next);

/* Any bytes that start with none of the texts. These two reorder `texts`. */
td_node_id td_net_not_starting(td_net *net, const char **texts, size_t count, td_node_id next);

/* A name that is none of the texts, of the ASCII characters that JSON does not escape. */
td_node_id td_net_other_name(td_net *net, const char **texts, size_t count, td_node_id next);

#endif
