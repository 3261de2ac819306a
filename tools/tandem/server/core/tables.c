/* The tables of settings.h. */
#include "server/core/settings.h"

#define EFFORTS "none, minimal, low, medium, high, xhigh, max"
#define NEUTRAL_NUMBER (SRV_NUMBER | SRV_NEUTRAL)
#define NEUTRAL_FLAG (SRV_FLAG | SRV_NEUTRAL)

/* What other servers take to run a model, to report on it, or to tune a sampler that is off. */
static const srv_field harmless[] = {
    /* llama.cpp */
    {"cache_prompt", SRV_HARMLESS},
    {"id_slot", SRV_HARMLESS},
    {"n_keep", SRV_HARMLESS},
    {"n_discard", SRV_HARMLESS},
    {"n_cache_reuse", SRV_HARMLESS},
    {"timings_per_token", SRV_HARMLESS},
    {"return_progress", SRV_HARMLESS},
    {"sse_ping_interval", SRV_HARMLESS},
    {"backend_sampling", SRV_HARMLESS},
    {"dynatemp_exponent", SRV_HARMLESS},
    {"mirostat_tau", SRV_HARMLESS},
    {"mirostat_eta", SRV_HARMLESS},
    {"adaptive_decay", SRV_HARMLESS},
    /* vLLM */
    {"priority", SRV_HARMLESS},
    {"request_id", SRV_HARMLESS},
    {"guided_decoding_backend", SRV_HARMLESS},
    {"spaces_between_special_tokens", SRV_HARMLESS},
    /* Ollama */
    {"keep_alive", SRV_HARMLESS},
    {"num_ctx", SRV_HARMLESS},
    {"num_keep", SRV_HARMLESS},
    {"num_batch", SRV_HARMLESS},
    {"num_gpu", SRV_HARMLESS},
    {"main_gpu", SRV_HARMLESS},
    {"num_thread", SRV_HARMLESS},
    {"numa", SRV_HARMLESS},
    {"use_mmap", SRV_HARMLESS},
    {"use_mlock", SRV_HARMLESS},
    /* LM Studio */
    {"ttl", SRV_HARMLESS},
    {"draft_model", SRV_HARMLESS},
    /* Others', which would pass for misspellings */
    {"mode", SRV_HARMLESS},
    {"models", SRV_HARMLESS},
    {"speed", SRV_HARMLESS},
    {0},
};

/* What Tandem lacks. Front ends send all of these, turned off. */
static const srv_field lacking[] = {
    {"tfs_z", NEUTRAL_NUMBER, 1, 1},
    {"top_a", NEUTRAL_NUMBER},
    {"min_keep", NEUTRAL_NUMBER, 0, 1},
    {"mirostat", NEUTRAL_NUMBER},
    {"mirostat_mode", NEUTRAL_NUMBER},
    {"adaptive_target", NEUTRAL_NUMBER, -SRV_MOST, -1},
    {"no_repeat_ngram_size", NEUTRAL_NUMBER},
    {"dynatemp_range", NEUTRAL_NUMBER},
    {"n_indent", NEUTRAL_NUMBER},
    {"t_max_predict_ms", NEUTRAL_NUMBER, -1, 0},
    {"length_penalty", NEUTRAL_NUMBER, 1, 1},
    {"use_beam_search", NEUTRAL_FLAG},
    {"skip_special_tokens", NEUTRAL_FLAG, 1, 1},
    {"truncate_prompt_tokens", SRV_UNSUPPORTED},
    {"allowed_token_ids", SRV_LIST | SRV_NEUTRAL},
    {"bad_words", SRV_LIST | SRV_NEUTRAL},
    {"lora", SRV_LIST | SRV_NEUTRAL},
    {.rest = harmless},
};

/* Ollama has these in "options", and the others beside the prompt. */
static const srv_field options[] = {
    {"seed", SRV_WHOLE},
    {"stop", SRV_TEXT | SRV_LIST, 0, TANDEM_MAX_STOPS},
    {"temperature", SRV_NUMBER, 0, 100},
    {"top_p", SRV_NUMBER, 0, 1},
    {"top_k", SRV_WHOLE, -1, SRV_MOST},
    {"min_p", SRV_NUMBER, 0, 1},
    {"presence_penalty", SRV_NUMBER, -2, 2},
    {"frequency_penalty", SRV_NUMBER, -2, 2},
    {"repetition_penalty", SRV_NUMBER, 0.01, 100},
    {"repeat_penalty", SRV_NUMBER, 0.01, 100},
    {"repetition_window", SRV_WHOLE, -1, SRV_MOST},
    {"repeat_last_n", SRV_WHOLE, -1, SRV_MOST},
    {"dry_multiplier", SRV_NUMBER, 0, 100},
    {"dry_base", SRV_NUMBER, 0, 100},
    {"dry_allowed_length", SRV_WHOLE, 0, SRV_MOST},
    {"dry_penalty_last_n", SRV_WHOLE, -1, SRV_MOST},
    {"dry_sequence_breakers", SRV_TEXT | SRV_LIST},
    {"top_n_sigma", SRV_NUMBER, -100, 100},
    {"typical_p", SRV_NUMBER, 0, 1},
    {"xtc_probability", SRV_NUMBER, 0, 1},
    {"xtc_threshold", SRV_NUMBER, 0, 1},
    {"min_tokens", SRV_WHOLE, 0, SRV_MOST},
    {"max_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"num_predict", SRV_WHOLE, -2, SRV_MOST},
    {.rest = lacking},
};

static const srv_field json_schema[] = {
    {"name", SRV_TEXT},
    {"description", SRV_TEXT},
    {"schema", SRV_OBJECT},
    {"strict", SRV_FLAG},
    {0},
};

static const srv_field response_format[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "text, json_object, json_schema"},
    {"json_schema", SRV_OBJECT, .rest = json_schema},
    {"schema", SRV_OBJECT},
    {0},
};

static const srv_field structured_outputs[] = {
    {"json", SRV_OBJECT | SRV_TEXT},
    {"json_object", SRV_FLAG},
    {"regex", SRV_TEXT},
    {"choice", SRV_LIST, 1, SRV_MOST},
    {"grammar", SRV_TEXT},
    {"structural_tag", SRV_TEXT | SRV_NEUTRAL},
    {0},
};

const srv_field srv_sampling_fields[] = {
    {"model", SRV_TEXT},
    {"stream", SRV_FLAG},
    {"max_completion_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"max_output_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"max_new_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"n_predict", SRV_WHOLE, -2, SRV_MOST},
    {"stop_sequences", SRV_LIST, 0, TANDEM_MAX_STOPS},
    {"stop_token_ids", SRV_LIST},
    {"logit_bias", SRV_OBJECT | SRV_LIST},
    {"ignore_eos", SRV_FLAG},
    {"cache_salt", SRV_TEXT},
    {"options", SRV_OBJECT, .rest = options},

    {"response_format", SRV_OBJECT, .rest = response_format},
    {"format", SRV_TEXT | SRV_OBJECT},
    {"json_schema", SRV_OBJECT},
    {"structured_outputs", SRV_OBJECT, .rest = structured_outputs},
    {"guided_json", SRV_OBJECT | SRV_TEXT},
    {"guided_regex", SRV_TEXT},
    {"grammar", SRV_TEXT},
    {"guided_grammar", SRV_TEXT},
    {"guided_choice", SRV_LIST, 1, SRV_MOST},
    {.rest = options},
};

/* OpenAI's, and what OpenRouter adds to it. */
static const srv_field reasoning[] = {
    {"effort", SRV_TEXT, .choices = EFFORTS},  {"enabled", SRV_FLAG},
    {"max_tokens", SRV_WHOLE, -1, SRV_MOST},   {"summary", SRV_TEXT | SRV_IDLE},
    {"generate_summary", SRV_TEXT | SRV_IDLE}, {0},
};

/* Anthropic's, which DeepSeek and others have in their chat completions. */
static const srv_field thinking[] = {
    {"type", SRV_NEEDED_TEXT, .choices = "enabled, disabled, adaptive, between_tools"},
    {"budget_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"display", SRV_TEXT | SRV_IDLE},
    {0},
};

const srv_field srv_conversation_fields[] = {
    {"chat_template_kwargs", SRV_OBJECT},
    {"add_generation_prompt", SRV_FLAG},
    {"continue_final_message", SRV_FLAG},
    {"documents", SRV_LIST},
    {"chat_template", SRV_TEXT | SRV_NEUTRAL},

    {"enable_thinking", SRV_FLAG},
    {"reasoning_effort", SRV_TEXT, .choices = EFFORTS},
    {"reasoning_budget", SRV_WHOLE, -1, SRV_MOST},
    {"reasoning_budget_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"thinking_budget_tokens", SRV_WHOLE, -1, SRV_MOST},
    {"thinking_token_budget", SRV_WHOLE, -1, SRV_MOST},
    {"think", SRV_FLAG | SRV_TEXT, .choices = EFFORTS},
    {"reasoning", SRV_OBJECT, .rest = reasoning},
    {"thinking", SRV_OBJECT, .rest = thinking},
    {"reasoning_format", SRV_TEXT | SRV_IDLE, .choices = "auto, deepseek"},
    {.rest = srv_sampling_fields},
};
