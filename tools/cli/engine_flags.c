#include "engine_flags.h"

#include <string.h>

#include "cli.h"

#define AT(field) offsetof(cli_engine_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--device", "NAME", cli_store_text, AT(params.device), 0, 0,
     "auto, cpu, vulkan or vulkan:N (auto)"},
    {"--schedule", "NAME", cli_store_text, AT(params.schedule), 0, 0,
     "auto, device-only or split (auto)"},
    {"--threads", "N", cli_store_u32, AT(params.threads), 1, 1024, "CPU workers (one a CPU)"},
    {"--context", "N", cli_store_u32, AT(params.context), 2, CLI_MANY,
     "tokens per request, prompt included (the model's)"},
    {"--device-memory", "SIZE", cli_store_size, AT(params.device_memory_bytes), 0, 0,
     "budget on the device, such as 6G (what is free)"},
    {"--host-memory", "SIZE", cli_store_size, AT(params.host_memory_bytes), 0, 0,
     "budget in host RAM (what is free)"},
    {"--device-kv-tokens", "N", cli_store_u64, AT(params.device_kv_tokens), 1, 1e12,
     "size of the device's KV pool (from the budget)"},
    {"--host-kv-tokens", "N", cli_store_u64, AT(params.host_kv_tokens), 0, 1e12,
     "size of the host's KV pool (from the budget)"},
    {"--quantize", "q8_0|q4_0", cli_store_text, AT(params.quantize), 0, 0,
     "convert 16- and 32-bit weights while they load"},
    {"--kv-type", "f16", cli_store_text, AT(kv_type), 0, 0, "type of the KV cache"},
    {"--max-token-gap", "500ms|none", cli_store_text, AT(max_token_gap), 0, 0,
     "no effect: auto never plans longer gaps to gain speed"},
    {0},
};
/* clang-format on */

cli_flag_group cli_engine_flags(cli_engine_options *options)
{
    *options = (cli_engine_options){
        .params = {.size = sizeof(options->params), .host_kv_tokens = UINT64_MAX, .log = cli_log},
    };
    return (cli_flag_group){flags, options};
}

/* NULL if the flags make sense together. */
static const char *find_conflict(const cli_engine_options *o)
{
    char unused[96];
    double gap;
    if (o->kv_type && strcmp(o->kv_type, "f16") != 0)
        return "--kv-type takes only f16";
    if (o->max_token_gap && strcmp(o->max_token_gap, "none") != 0 &&
        cli_store_seconds(NULL, o->max_token_gap, &gap, unused))
        return "--max-token-gap takes a time such as 500ms or 2s, or none";
    if (o->params.host_kv_tokens == 0 && o->params.schedule &&
        strcmp(o->params.schedule, "split") == 0)
        return "--schedule split needs a host pool; raise --host-kv-tokens";
    return NULL;
}

bool cli_engine_settle(cli_engine_options *options)
{
    const char *conflict = find_conflict(options);
    if (conflict)
        return !cli_fail(CLI_USAGE, "%s", conflict);

    /* In the API a zero asks for the default, so a pool of zero is translated. */
    tandem_engine_params *params = &options->params;
    if (params->host_kv_tokens == 0 && (!params->schedule || strcmp(params->schedule, "auto") == 0))
        params->schedule = "device-only";
    if (params->host_kv_tokens == UINT64_MAX)
        params->host_kv_tokens = 0;
    return true;
}
