/* From the rules of a reply to its grammar, in the JSON that docs/grammars.md describes. Whatever
 * that admits, reader.h splits as the grammar meant it. */
#ifndef TD_REPLY_REPLY_GRAMMAR_H
#define TD_REPLY_REPLY_GRAMMAR_H

#include "reply/rules.h"

/* For td_free(). NULL if the reply may be anything. */
tandem_status td_reply_grammar(const tandem_reply_rules *rules, const tandem_reply_params *params,
                               char **out, tandem_error *err);

#endif
