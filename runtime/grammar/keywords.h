/* What JSON Schema's keywords mean together, before any is turned into nodes. */
#ifndef TD_GRAMMAR_KEYWORDS_H
#define TD_GRAMMAR_KEYWORDS_H

#include <jansson.h>

#include "grammar/net.h"

enum {
    TD_TYPE_NULL = 1,
    TD_TYPE_BOOLEAN = 2,
    TD_TYPE_INTEGER = 4,
    TD_TYPE_FRACTION = 8,
    TD_TYPE_NUMBER = TD_TYPE_INTEGER | TD_TYPE_FRACTION,
    TD_TYPE_STRING = 16,
    TD_TYPE_ARRAY = 32,
    TD_TYPE_OBJECT = 64,
    TD_TYPE_ANY = 127,
};

/* The functions that take a net refuse through it, and then give 0, NULL or false. */

/* Checks the kind of each keyword's value, and that it can be enforced. Gives the types that the
 * keywords are about. As the specification asks, unknown ones are notes. */
unsigned td_schema_check(td_net *net, json_t *schema);

/* How many keywords narrow the values down. */
size_t td_schema_weight(json_t *schema);

/* Those that "type" and "nullable" allow. */
unsigned td_schema_types(td_net *net, const json_t *schema);
unsigned td_type_of(const json_t *value);

/* What a "$ref" points to. */
json_t *td_schema_resolve(td_net *net, json_t *root, const json_t *ref);

/* A new schema for the values that satisfy both, without the keyword `dropped` of the first. */
json_t *td_schema_merge(td_net *net, json_t *a, const char *dropped, json_t *b);

/* Whether it is plain that no value satisfies two of the list's schemas. */
bool td_schemas_exclude(td_net *net, json_t *root, const json_t *list, size_t *work_left);

#endif
