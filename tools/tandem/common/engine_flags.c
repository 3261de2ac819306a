#include "common/engine_flags.h"

#include <math.h>
#include <string.h>

#include "common/cli.h"
#include "common/output.h"

#define AT(field) offsetof(cli_engine_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    CLI_HEADING("Chat templates"),
    {"--chat-template", "FILE|chatml", cli_store_text, AT(chat_template), 0, 0,
     "a Jinja template, or plain ChatML (the model's own)"},

    CLI_HEADING("Devices and memory"),
    {"--device", "NAME", cli_store_text, AT(params.device), 0, 0,
     "auto, cpu, cuda[:N], vulkan[:N], opencl[:N], or a list (auto)"},
    {"--threads", "N", cli_store_u32, AT(params.threads), 1, 1024, "CPU workers (one a CPU)"},
    {"--context", "N", cli_store_u32, AT(params.context), 2, CLI_MANY,
     "tokens per request, prompt included (the model's)"},
    {"--device-memory", "SIZE", cli_store_size, AT(params.device_memory_bytes), 0, 0,
     "budget on each device, such as 6G (what is free)"},
    {"--host-memory", "SIZE", cli_store_size, AT(params.host_memory_bytes), 0, 0,
     "budget in host RAM (what is free)"},
    {"--device-kv-tokens", "N", cli_store_u64, AT(params.device_kv_tokens), 1, 1e12,
     "size of the device's KV pool (from the budget)"},
    {"--host-kv-tokens", "N", cli_store_u64, AT(params.host_kv_tokens), 0, 1e12,
     "size of the host's KV pool (from the budget)"},
    {"--quantize", "q8_0|q4_0", cli_store_text, AT(params.quantize), 0, 0,
     "convert 16- and 32-bit weights while they load"},
    {"--kv-type", "f16|q8_0", cli_store_text, AT(params.kv_type), 0, 0,
     "type of the KV cache, in both pools (f16)"},

    CLI_HEADING("Scheduling"),
    {"--schedule", "NAME", cli_store_text, AT(params.schedule), 0, 0,
     "auto, device-only, split, pipeline, stride:K, overlap or apex (auto)"},
    {"--draft", "SOURCE", cli_store_text, AT(params.draft), 0, 0,
     "where drafts come from: auto, none, lookup, mtp, or a model (auto)"},
    {"--draft-device", "NAME", cli_store_text, AT(params.draft_device), 0, 0,
     "where a model given to --draft runs: auto, or one device (auto)"},
    {"--max-running", "N", cli_store_u32, AT(params.max_running), 1, 1024,
     "requests in flight at once (256; 64 if the CPU has weights)"},
    {"--max-token-gap", "TIME|none", cli_store_text, AT(max_token_gap), 0, 0,
     "longest planned wait between tokens (500ms; none for --input)"},

    CLI_HEADING("Measuring"),
    {"--profile", "FILE", cli_store_text, AT(params.profile_path), 0, 0,
     "take costs from this file (from the cache, or measured)"},
    {"--trace", "FILE", cli_store_text, AT(params.trace_path), 0, 0,
     "write a trace for Perfetto or chrome://tracing"},
    {0},
};

static const cli_flag prompt_cache_flags[] = {
    CLI_HEADING("Prompt cache"),
    {"--prompt-cache", "DIR", cli_store_text, AT(params.prompt_cache), 0, 0,
     "keep prompts and replies there, to reuse after a restart (off)"},
    {"--prompt-cache-size", "SIZE", cli_store_size, AT(params.prompt_cache_bytes), 0, 0,
     "the most that it holds, of all models together (10G)"},
    {0},
};
/* clang-format on */

cli_flag_group cli_prompt_cache_flags(cli_engine_options *options)
{
    return (cli_flag_group){prompt_cache_flags, options};
}

cli_flag_group cli_engine_flags(cli_engine_options *options)
{
    *options = (cli_engine_options){
        .params = {.size = sizeof(options->params), .host_kv_tokens = UINT64_MAX, .log = cli_log},
    };
    return (cli_flag_group){flags, options};
}

static bool store_gap(cli_engine_options *o)
{
    char unused[96];
    double seconds = 0;
    if (strcmp(o->max_token_gap, "none") == 0)
        seconds = INFINITY;
    else if (cli_store_seconds(NULL, o->max_token_gap, &seconds, unused))
        return false;
    o->params.max_token_gap_ms = (uint32_t)fmin(fmax(round(seconds * 1e3), 1), TANDEM_NO_GAP_LIMIT);
    return true;
}

bool cli_engine_settle(cli_engine_options *options)
{
    tandem_engine_params *params = &options->params;
    if (options->max_token_gap && !store_gap(options))
        return !cli_fail(CLI_USAGE, "--max-token-gap takes a time such as 500ms or 2s, or none");

    if (!cli_output_check_unshared("--trace", params->trace_path))
        return false;

    if (params->draft && !cli_model_fetch(&params->draft, &options->draft_path))
        return false;

    /* In the API a zero asks for the default, so a pool of zero is translated. */
    if (params->host_kv_tokens == 0 && (!params->schedule || strcmp(params->schedule, "auto") == 0))
        params->schedule = "device-only";
    if (params->host_kv_tokens == 0 && strcmp(params->schedule, "device-only") != 0)
        return !cli_fail(CLI_USAGE, "--schedule %s needs a host pool; raise --host-kv-tokens",
                         params->schedule);
    if (params->host_kv_tokens == UINT64_MAX)
        params->host_kv_tokens = 0;
    return true;
}
