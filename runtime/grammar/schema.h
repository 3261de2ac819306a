/* From a JSON Schema to texts that satisfy it. docs/grammars.md says which of those. */
#ifndef TD_GRAMMAR_SCHEMA_H
#define TD_GRAMMAR_SCHEMA_H

#include <jansson.h>

#include "grammar/net.h"

/* `name` starts the path in a message. *work_left falls with each part that is read. */
td_node_id td_net_schema(td_net *net, json_t *schema, const char *name, size_t *work_left,
                         td_node_id next);

#endif
