/* Reads JSON Schema's keywords into claims: those of 2020-12, and the older drafts' spellings. */
#ifndef TD_GRAMMAR_KEYWORDS_H
#define TD_GRAMMAR_KEYWORDS_H

#include "grammar/claims.h"

/* Turns a TD_CLAIM_UNREAD into the group of what its keywords say, in their order. As the
 * specification asks, unknown ones are notes. */
void td_read_keywords(td_claims *claims, td_claim_id schema);

/* Those that the value of a "type" names; 0 if it has anything else. */
unsigned td_types_named(const json_t *type);

#endif
