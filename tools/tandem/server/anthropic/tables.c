#include "server/anthropic/tables.h"

#include "server/core/settings.h"

/* Clients send blocks back with whatever they have added to them. */
static const srv_field block[] = {
    {"type", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_text_block[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "text"},
    {"text", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_thinking_block[] = {
    {"thinking", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_tool_use_block[] = {
    {"id", SRV_NEEDED_TEXT},
    {"name", SRV_NEEDED_TEXT},
    {"input", SRV_NEEDED_OBJECT},
    {.rest = srv_any_field},
};

const srv_field srv_tool_result_block[] = {
    {"tool_use_id", SRV_NEEDED_TEXT},
    {"content", SRV_TEXT | SRV_LIST, .rest = block},
    {"is_error", SRV_FLAG},
    {.rest = srv_any_field},
};

const srv_field srv_search_result_block[] = {
    {"title", SRV_TEXT},
    {"source", SRV_TEXT},
    {"content", SRV_LIST | SRV_REQUIRED, .rest = srv_text_block},
    {.rest = srv_any_field},
};

const srv_field srv_tool_reference_block[] = {
    {"tool_name", SRV_NEEDED_TEXT},
    {.rest = srv_any_field},
};

static const srv_field message[] = {
    {"role", SRV_NEEDED_TEXT, .choices = "user, assistant, system"},
    {"content", SRV_TEXT | SRV_LIST | SRV_REQUIRED, .rest = block},
    {.rest = srv_any_field},
};

static const srv_field tool[] = {
    {"type", SRV_TEXT},
    {.rest = srv_any_field},
};

const srv_field srv_client_tool[] = {
    {"type", SRV_TEXT},
    {"name", SRV_NEEDED_TEXT},
    {"description", SRV_TEXT},
    {"input_schema", SRV_NEEDED_OBJECT},
    {"strict", SRV_FLAG},
    {"cache_control", SRV_HARMLESS},
    {"defer_loading", SRV_HARMLESS},
    {"eager_input_streaming", SRV_HARMLESS},
    {"allowed_callers", SRV_HARMLESS},
    {0},
};

static const srv_field tool_choice[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "auto, any, tool, none"},
    {"name", SRV_TEXT},
    {"disable_parallel_tool_use", SRV_FLAG},
    {0},
};

static const srv_field format[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "json_schema"},
    {"schema", SRV_NEEDED_OBJECT},
    {0},
};

static const srv_field output_config[] = {
    {"effort", SRV_TEXT, .choices = "low, medium, high, xhigh, max"},
    {"format", SRV_OBJECT, .rest = format},
    {0},
};

const srv_field srv_message_fields[] = {
    {"messages", SRV_LIST | SRV_REQUIRED, 1, SRV_MOST, .rest = message},
    {"system", SRV_TEXT | SRV_LIST, .rest = srv_text_block},
    {"tools", SRV_LIST, .rest = tool},
    {"tool_choice", SRV_OBJECT, .rest = tool_choice},
    {"output_config", SRV_OBJECT, .rest = output_config},
    {"output_format", SRV_OBJECT, .rest = format},
    {"mcp_servers", SRV_LIST},

    {"metadata", SRV_OBJECT | SRV_IDLE},
    {"cache_control", SRV_OBJECT | SRV_IDLE},
    {"service_tier", SRV_TEXT | SRV_IDLE},
    {"inference_geo", SRV_TEXT | SRV_IDLE},
    {.rest = srv_conversation_fields},
};
