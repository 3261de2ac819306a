/* From a JSON Schema to texts that satisfy it. docs/grammars.md says which of those. */
#ifndef TD_GRAMMAR_SCHEMA_H
#define TD_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "grammar/net.h"

/* The rules around each member of an object that is written without braces. */
typedef struct td_tags {
    td_node_id before, between;
    td_node_id value[2], text[2]; /* before and after a value; the same for a raw string */
    const char *without;          /* what a raw string never holds; NULL if there are none */
    const char *item; /* if not NULL, inner objects are tagged too, and arrays with this name */
} td_tags;

typedef struct td_schema_form {
    const char *name; /* starts the path in a message */
    bool is_loose, is_any_order, is_indented;
    bool is_python;
    const char *quote;   /* stands around raw strings, and names are bare; NULL for JSON's */
    const td_tags *tags; /* for the top object; may be NULL */
} td_schema_form;

td_node_id td_net_schema(td_net *net, json_t *schema, const td_schema_form *form, td_node_id next);

#endif
