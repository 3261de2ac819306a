/* The fields of a request for a response, after OpenAI's specification. */
#ifndef TD_SERVER_RESPONSES_TABLES_H
#define TD_SERVER_RESPONSES_TABLES_H

#include "server/core/fields.h"

extern const srv_field srv_response_fields[];

/* An item of "input" and a tool are checked once their type is known. */
extern const srv_field srv_message_item[], srv_reasoning_item[], srv_reference_item[];
extern const srv_field srv_function_call_item[], srv_custom_call_item[], srv_output_item[];
extern const srv_field srv_tools_item[];
extern const srv_field srv_function_tool[], srv_custom_tool[], srv_namespace_tool[];

#endif
