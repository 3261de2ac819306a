/* Parts of a grammar, for the delimiters and the calls of a syntax.
 *
 * These take over the parts that they are given. NULL stands for a lack of memory, and they pass it
 * on, as json_pack() does. */
#ifndef TD_REPLY_PARTS_H
#define TD_REPLY_PARTS_H

#include "reply/rules.h"

/* Gives the list. */
json_t *td_part_append(json_t *list, json_t *item);

json_t *td_part_any_of(json_t *list);
json_t *td_part_optional(json_t *part);

/* Up to `most` bytes of white space. */
json_t *td_part_gap(size_t most);

/* Appends each of the texts. */
json_t *td_part_texts(json_t *list, const td_delimiters *texts);

/* The spellings of `first` that start with a marker. */
json_t *td_part_marked_first(const td_call_syntax *calls);

/* All that lies between `first` and `last`. `schemas` has each tool's, parsed. */
json_t *td_part_calls(const td_call_syntax *calls, const tandem_reply_params *params,
                      const json_t *schemas);

/* The whole of `last`; and as much of it as a reply must have if it ends there. */
json_t *td_part_whole_last(const td_call_syntax *calls);
json_t *td_part_final_last(const td_call_syntax *calls, bool is_single_call);

#endif
