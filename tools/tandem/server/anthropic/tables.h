/* The fields of a request for a message, after the types of Anthropic's SDK. */
#ifndef TD_SERVER_ANTHROPIC_TABLES_H
#define TD_SERVER_ANTHROPIC_TABLES_H

#include "server/core/fields.h"

extern const srv_field srv_message_fields[];

/* A block and a tool are checked once their type is known. */
extern const srv_field srv_text_block[], srv_thinking_block[], srv_tool_use_block[];
extern const srv_field srv_tool_result_block[], srv_search_result_block[],
    srv_tool_reference_block[];
extern const srv_field srv_client_tool[];

#endif
