#include "server/openai/tables.h"

#include "server/core/shape.h"

#define NEEDED_TEXT (SRV_TEXT | SRV_REQUIRED)
#define NEEDED_OBJECT (SRV_OBJECT | SRV_REQUIRED)
#define MOST 4294967295.0

static const srv_field stream_options[] = {
    {"include_usage", SRV_FLAG},
    {"include_obfuscation", SRV_FLAG},
    {0},
};

static const srv_field common[] = {
    {"model", SRV_TEXT},
    {"user", SRV_TEXT},
    {"stream", SRV_FLAG},
    {"stream_options", SRV_OBJECT, .rest = stream_options},
    {"n", SRV_WHOLE, 1, 128},
    {"seed", SRV_WHOLE},
    {"stop", SRV_TEXT | SRV_LIST, 0, 4},
    {"temperature", SRV_NUMBER, 0, 2},
    {"top_p", SRV_NUMBER, 0, 1},
    {"presence_penalty", SRV_NUMBER, -2, 2},
    {"frequency_penalty", SRV_NUMBER, -2, 2},
    {"logit_bias", SRV_OBJECT},

    {"top_k", SRV_WHOLE, -1, MOST},
    {"min_p", SRV_NUMBER, 0, 1},
    {"repetition_penalty", SRV_NUMBER, 0.01, 100},
    {"ignore_eos", SRV_FLAG},
    {"cache_salt", SRV_TEXT},
    {0},
};

const srv_field srv_completion_fields[] = {
    {"prompt", SRV_TEXT | SRV_LIST | SRV_REQUIRED},
    {"max_tokens", SRV_WHOLE, 0, MOST},
    {"best_of", SRV_WHOLE, 0, 20},
    {"echo", SRV_FLAG},
    {"logprobs", SRV_WHOLE, 0, 5},
    {"suffix", SRV_TEXT},
    {.rest = common},
};

/* Clients send a reply's message back with whatever they have added to it. */
static const srv_field called_function[] = {
    {"name", NEEDED_TEXT},
    {"arguments", SRV_TEXT | SRV_OBJECT},
    {.rest = srv_any_field},
};

static const srv_field call[] = {
    {"id", SRV_TEXT},
    {"type", SRV_TEXT, .choices = "function"},
    {"function", NEEDED_OBJECT, .rest = called_function},
    {.rest = srv_any_field},
};

static const srv_field message[] = {
    {"role", NEEDED_TEXT},
    {"content", SRV_TEXT | SRV_LIST},
    {"name", SRV_TEXT},
    {"refusal", SRV_TEXT},
    {"reasoning_content", SRV_TEXT},
    {"tool_call_id", SRV_TEXT},
    {"tool_calls", SRV_LIST, .rest = call},
    {"function_call", SRV_OBJECT, .rest = called_function},
    {"audio", SRV_UNSUPPORTED},
    {.rest = srv_any_field},
};

static const srv_field function[] = {
    {"name", NEEDED_TEXT},
    {"description", SRV_TEXT},
    {"parameters", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {0},
};

static const srv_field tool[] = {
    {"type", NEEDED_TEXT, .choices = "function"},
    {"function", NEEDED_OBJECT, .rest = function},
    {"custom", SRV_UNSUPPORTED},
    {0},
};

static const srv_field allowed_tools[] = {
    {"mode", NEEDED_TEXT, .choices = "auto, required"},
    {"tools", SRV_LIST | SRV_REQUIRED, 1, UINT32_MAX, .rest = tool},
    {0},
};

static const srv_field tool_choice[] = {
    {"type", NEEDED_TEXT, .choices = "function, allowed_tools"},
    {"function", SRV_OBJECT, .rest = function},
    {"allowed_tools", SRV_OBJECT, .rest = allowed_tools},
    {"custom", SRV_UNSUPPORTED},
    {0},
};

static const srv_field json_schema[] = {
    {"name", SRV_TEXT},
    {"description", SRV_TEXT},
    {"schema", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {0},
};

static const srv_field response_format[] = {
    {"type", NEEDED_TEXT, .choices = "text, json_object, json_schema"},
    {"json_schema", SRV_OBJECT, .rest = json_schema},
    {0},
};

const srv_field srv_chat_fields[] = {
    {"messages", SRV_LIST | SRV_REQUIRED, .rest = message},
    {"max_tokens", SRV_WHOLE, 1, MOST},
    {"max_completion_tokens", SRV_WHOLE, 1, MOST},
    {"logprobs", SRV_FLAG},
    {"top_logprobs", SRV_WHOLE, 0, 20},
    {"response_format", SRV_OBJECT, .rest = response_format},
    {"tools", SRV_LIST, .rest = tool},
    {"tool_choice", SRV_TEXT | SRV_OBJECT, .choices = "none, auto, required", .rest = tool_choice},
    {"parallel_tool_calls", SRV_FLAG},
    {"functions", SRV_LIST, .rest = function},
    {"function_call", SRV_TEXT | SRV_OBJECT, .choices = "none, auto", .rest = function},
    {"reasoning_effort", SRV_TEXT, .choices = "none, minimal, low, medium, high, xhigh, max"},
    {"chat_template_kwargs", SRV_OBJECT},
    {"add_generation_prompt", SRV_FLAG},
    {"enable_thinking", SRV_FLAG},
    {"documents", SRV_LIST},

    /* These do not change the answer. */
    {"metadata", SRV_OBJECT},
    {"store", SRV_FLAG},
    {"safety_identifier", SRV_TEXT},
    {"service_tier", SRV_TEXT, .choices = "auto, default, flex, scale, priority, fast"},
    {"prompt_cache_key", SRV_TEXT},
    {"prompt_cache_retention", SRV_TEXT, .choices = "in_memory, in-memory, 24h"},
    {"prompt_cache_options", SRV_OBJECT},
    {"prediction", SRV_OBJECT},

    {"modalities", SRV_LIST},
    {"verbosity", SRV_TEXT, .choices = "medium"},
    {"audio", SRV_UNSUPPORTED},
    {"moderation", SRV_UNSUPPORTED},
    {"web_search_options", SRV_UNSUPPORTED},
    {.rest = common},
};

const srv_field srv_tokenize_fields[] = {
    {"model", SRV_TEXT},
    {"prompt", SRV_TEXT},
    {"add_special_tokens", SRV_FLAG},
    {"messages", SRV_LIST, .rest = message},
    {"tools", SRV_LIST, .rest = tool},
    {"chat_template_kwargs", SRV_OBJECT},
    {"add_generation_prompt", SRV_FLAG},
    {0},
};

const srv_field srv_detokenize_fields[] = {
    {"model", SRV_TEXT},
    {"tokens", SRV_LIST | SRV_REQUIRED},
    {"skip_special_tokens", SRV_FLAG},
    {0},
};
