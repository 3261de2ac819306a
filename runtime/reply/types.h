/* The types that a JSON Schema allows for an argument. Where a syntax does not quote strings, only
 * they tell the number 7 from the text "7". The schema is read as it is for the grammar. */
#ifndef TD_REPLY_TYPES_H
#define TD_REPLY_TYPES_H

#include "grammar/claims.h"

typedef struct td_type_query {
    json_t *schema; /* may be NULL */

    /* The keys that lead to the argument, each with its NUL. Any key leads into an array. */
    const char *path;
    size_t path_size;

    const json_t *value; /* if set, only what allows this value counts */
} td_type_query;

/* Gives TD_TYPE_* bits, and errs on the side of more. False if memory runs out. */
bool td_types_at(td_type_query query, unsigned *out);

#endif
