#include "server/responses/tables.h"

#include "server/core/settings.h"

static const srv_field typed[] = {
    {"type", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

/* Clients send items back with whatever they have added to them. */
static const srv_field part[] = {
    {"text", SRV_TEXT},
    {"refusal", SRV_TEXT},
    {.rest = typed},
};

static const srv_field item[] = {
    {"type", SRV_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_message_item[] = {
    {"role", SRV_NEEDED_TEXT, .choices = "user, assistant, system, developer"},
    {"content", SRV_TEXT | SRV_LIST | SRV_REQUIRED, .rest = part},
    {.rest = srv_any_field},
};

const srv_field srv_reasoning_item[] = {
    {"content", SRV_LIST, .rest = part},
    {"summary", SRV_LIST, .rest = part},
    {"encrypted_content", SRV_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_reference_item[] = {
    {"id", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

static const srv_field call[] = {
    {"call_id", SRV_NEEDED_TEXT},
    {"name", SRV_NEEDED_TEXT},
    {"namespace", SRV_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_function_call_item[] = {
    {"arguments", SRV_TEXT | SRV_OBJECT},
    {.rest = call},
};

const srv_field srv_custom_call_item[] = {
    {"input", SRV_NEEDED_TEXT},
    {.rest = call},
};

const srv_field srv_output_item[] = {
    {"call_id", SRV_TEXT},
    {"output", SRV_TEXT | SRV_LIST | SRV_REQUIRED, .rest = part},
    {.rest = srv_any_field},
};

const srv_field srv_tools_item[] = {
    {"tools", SRV_LIST | SRV_REQUIRED, .rest = typed},
    {.rest = srv_any_field},
};

static const srv_field tool[] = {
    {"type", SRV_NEEDED_TEXT},       {"name", SRV_NEEDED_TEXT},         {"description", SRV_TEXT},
    {"defer_loading", SRV_HARMLESS}, {"allowed_callers", SRV_HARMLESS}, {0},
};

const srv_field srv_function_tool[] = {
    {"parameters", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {"output_schema", SRV_HARMLESS},
    {"function", SRV_UNSUPPORTED}, /* a chat completion's shape */
    {.rest = tool},
};

static const srv_field custom_format[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "text, grammar"},
    {"syntax", SRV_TEXT, .choices = "lark, regex"},
    {"definition", SRV_TEXT},
    {0},
};

const srv_field srv_custom_tool[] = {
    {"format", SRV_OBJECT, .rest = custom_format},
    {.rest = tool},
};

const srv_field srv_namespace_tool[] = {
    {"tools", SRV_LIST | SRV_REQUIRED, .rest = typed},
    {.rest = tool},
};

static const srv_field named_tool[] = {
    {"name", SRV_TEXT},
    {"namespace", SRV_TEXT},
    {.rest = typed},
};

static const srv_field tool_choice[] = {
    {"mode", SRV_TEXT, .choices = "auto, required"},
    {"tools", SRV_LIST, .rest = named_tool},
    {.rest = named_tool},
};

static const srv_field format[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "text, json_object, json_schema"},
    {"name", SRV_TEXT},
    {"description", SRV_TEXT},
    {"schema", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {0},
};

static const srv_field text[] = {
    {"format", SRV_OBJECT, .rest = format},
    {"verbosity", SRV_TEXT, .choices = "low, medium, high"},
    {0},
};

const srv_field srv_response_fields[] = {
    {"input", SRV_TEXT | SRV_LIST, .rest = item},
    {"instructions", SRV_TEXT},
    {"previous_response_id", SRV_TEXT},
    {"store", SRV_FLAG},
    {"tools", SRV_LIST, .rest = typed},
    {"tool_choice", SRV_TEXT | SRV_OBJECT, .choices = "none, auto, required", .rest = tool_choice},
    {"parallel_tool_calls", SRV_FLAG},
    {"text", SRV_OBJECT, .rest = text},
    {"include", SRV_LIST},
    {"top_logprobs", SRV_WHOLE, 0, TANDEM_MAX_LOGPROBS},
    {"truncation", SRV_TEXT, .choices = "auto, disabled"},
    {"metadata", SRV_OBJECT},

    {"user", SRV_TEXT | SRV_IDLE},
    {"safety_identifier", SRV_TEXT | SRV_IDLE},
    {"service_tier", SRV_TEXT | SRV_IDLE},
    {"stream_options", SRV_OBJECT | SRV_IDLE},
    {"prompt_cache_key", SRV_TEXT | SRV_IDLE},
    {"prompt_cache_retention", SRV_TEXT | SRV_IDLE},
    {"prompt_cache_options", SRV_OBJECT | SRV_IDLE},
    {"client_metadata", SRV_HARMLESS},
    {"max_tool_calls", SRV_WHOLE | SRV_IDLE}, /* of hosted tools */

    {"background", SRV_FLAG | SRV_NEUTRAL},
    {"conversation", SRV_UNSUPPORTED},
    {"prompt", SRV_UNSUPPORTED},
    {"moderation", SRV_UNSUPPORTED},
    {"messages", SRV_UNSUPPORTED},
    {.rest = srv_conversation_fields},
};
