/* Finds what a "$ref" points to. */
#ifndef TD_GRAMMAR_REFERENCES_H
#define TD_GRAMMAR_REFERENCES_H

#include "grammar/claims.h"

/* Whether references within the schema start from it. */
bool td_schema_is_base(const json_t *schema);

/* `*base` is the base around the reference, and becomes the one around its target. NULL after a
 * fault. */
json_t *td_schema_resolve(td_claims *claims, const char *reference, json_t **base);

#endif
