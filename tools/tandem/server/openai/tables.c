#include "server/openai/tables.h"

#include "server/core/settings.h"

static const srv_field stream_options[] = {
    {"include_usage", SRV_FLAG},
    {"continuous_usage_stats", SRV_FLAG},
    {"include_obfuscation", SRV_FLAG},
    {0},
};

/* Those of both routes. */
#define COMMON_FIELDS                                                                    \
    {"user", SRV_TEXT}, {"stream_options", SRV_OBJECT, .rest = stream_options},          \
        {"n", SRV_WHOLE, 1, SRV_MAX_REPLIES}, {"n_cmpl", SRV_WHOLE, 1, SRV_MAX_REPLIES}, \
    {                                                                                    \
        "include_stop_str_in_output", SRV_FLAG                                           \
    }

const srv_field srv_completion_fields[] = {
    COMMON_FIELDS,
    {"prompt", SRV_TEXT | SRV_LIST | SRV_REQUIRED},
    {"best_of", SRV_WHOLE, 0, SRV_MAX_REPLIES},
    {"echo", SRV_FLAG},
    {"logprobs", SRV_WHOLE, 0, TANDEM_MAX_LOGPROBS},
    {"suffix", SRV_TEXT},
    {"add_special_tokens", SRV_FLAG},
    {.rest = srv_sampling_fields},
};

/* Clients send a reply's message back with whatever they have added to it. */
static const srv_field called_function[] = {
    {"name", SRV_NEEDED_TEXT},
    {"arguments", SRV_TEXT | SRV_OBJECT},
    {.rest = srv_any_field},
};

static const srv_field call[] = {
    {"id", SRV_TEXT},
    {"type", SRV_TEXT, .choices = "function"},
    {"function", SRV_NEEDED_OBJECT, .rest = called_function},
    {.rest = srv_any_field},
};

static const srv_field message[] = {
    {"role", SRV_NEEDED_TEXT},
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
    {"name", SRV_NEEDED_TEXT},
    {"description", SRV_TEXT},
    {"parameters", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {0},
};

static const srv_field tool[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "function"},
    {"function", SRV_NEEDED_OBJECT, .rest = function},
    {"custom", SRV_UNSUPPORTED},
    {"cache_control", SRV_HARMLESS},
    {0},
};

static const srv_field allowed_tools[] = {
    {"mode", SRV_NEEDED_TEXT, .choices = "auto, required"},
    {"tools", SRV_LIST | SRV_REQUIRED, 1, SRV_MOST, .rest = tool},
    {0},
};

static const srv_field tool_choice[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "function, allowed_tools"},
    {"function", SRV_OBJECT, .rest = function},
    {"allowed_tools", SRV_OBJECT, .rest = allowed_tools},
    {"custom", SRV_UNSUPPORTED},
    {0},
};

const srv_field srv_chat_fields[] = {
    COMMON_FIELDS,
    {"messages", SRV_LIST | SRV_REQUIRED, .rest = message},
    {"logprobs", SRV_FLAG},
    {"top_logprobs", SRV_WHOLE, 0, TANDEM_MAX_LOGPROBS},
    {"tools", SRV_LIST, .rest = tool},
    {"tool_choice", SRV_TEXT | SRV_OBJECT, .choices = "none, auto, required, any",
     .rest = tool_choice},
    {"parallel_tool_calls", SRV_FLAG},
    {"functions", SRV_LIST, .rest = function},
    {"function_call", SRV_TEXT | SRV_OBJECT, .choices = "none, auto", .rest = function},

    /* These do not change the answer. */
    {"metadata", SRV_OBJECT},
    {"store", SRV_FLAG},
    {"safety_identifier", SRV_TEXT},
    {"service_tier", SRV_TEXT, .choices = "auto, default, flex, scale, priority, fast"},
    {"prompt_cache_key", SRV_TEXT},
    {"prompt_cache_retention", SRV_TEXT, .choices = "in_memory, in-memory, 24h"},
    {"prompt_cache_options", SRV_OBJECT},
    {"prediction", SRV_OBJECT},
    {"verbosity", SRV_TEXT, .choices = "low, medium, high"},

    {"modalities", SRV_LIST},
    {"echo", SRV_FLAG | SRV_NEUTRAL},
    {"add_special_tokens", SRV_FLAG | SRV_NEUTRAL},
    {"best_of", SRV_WHOLE | SRV_NEUTRAL, 0, 1},
    {"system", SRV_TEXT | SRV_NEUTRAL},
    {"prompt", SRV_UNSUPPORTED},
    {"audio", SRV_UNSUPPORTED},
    {"moderation", SRV_UNSUPPORTED},
    {"web_search_options", SRV_UNSUPPORTED},
    {.rest = srv_conversation_fields},
};

const srv_field srv_tokenize_fields[] = {
    {"prompt", SRV_TEXT},
    {"add_special_tokens", SRV_FLAG},
    {"messages", SRV_LIST, .rest = message},
    {"tools", SRV_LIST, .rest = tool},
    {.rest = srv_conversation_fields},
};

const srv_field srv_detokenize_fields[] = {
    {"model", SRV_TEXT},
    {"tokens", SRV_LIST | SRV_REQUIRED},
    {"skip_special_tokens", SRV_FLAG},
    {0},
};

static const srv_field passage_fields[] = {
    {"model", SRV_TEXT}, {"truncate", SRV_FLAG}, {"prompt_name", SRV_TEXT}, {"user", SRV_TEXT}, {0},
};

const srv_field srv_embedding_fields[] = {
    {"input", SRV_TEXT | SRV_LIST | SRV_REQUIRED},
    {"encoding_format", SRV_TEXT, .choices = "float, base64"},
    {"dimensions", SRV_WHOLE, 1, SRV_MOST},
    {.rest = passage_fields},
};

const srv_field srv_rerank_fields[] = {
    {"query", SRV_NEEDED_TEXT},        {"documents", SRV_LIST | SRV_REQUIRED, 0, SRV_MAX_PASSAGES},
    {"top_n", SRV_WHOLE, 1, SRV_MOST}, {"return_documents", SRV_FLAG},
    {.rest = passage_fields},
};
