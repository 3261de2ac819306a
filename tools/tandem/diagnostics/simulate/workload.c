#include "diagnostics/simulate/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "diagnostics/simulate/lengths.h"
#include "diagnostics/simulate/lines.h"
#include "diagnostics/simulate/random.h"

#define MAX_REQUESTS 10000000U

#define AT(field) offsetof(sim_workload_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    CLI_HEADING("The workload"),
    {"--workload", "IN:OUT|FILE", cli_store_text, AT(name), 0, 0,
     "prompt and output tokens, or a CSV trace of them"},
    {"--requests", "N", cli_store_u32, AT(requests), 1, MAX_REQUESTS,
     "how many to replay; a short trace repeats"},
    {"--rate", "N", cli_store_float, AT(rate), 0.001, 1e9,
     "requests a second, at random times (all at once)"},
    {"--seed", "N", cli_store_u64, AT(seed), 0, 1e15, "of arrivals and of a timed device (0)"},
    {0},
};
/* clang-format on */

cli_flag_group sim_workload_flags(sim_workload_options *options)
{
    *options = (sim_workload_options){0};
    return (cli_flag_group){flags, options};
}

static int read_pair(const char *text, sim_workload *out)
{
    size_t first = strspn(text, "0123456789");
    const char *rest = text + first + (text[first] == ':');
    unsigned long long prompt = strtoull(text, NULL, 10), output = strtoull(rest, NULL, 10);
    if (text[first] != ':' || rest[strspn(rest, "0123456789")] || prompt < 1 || output < 1 ||
        prompt > SIM_MAX_TOKENS || output > SIM_MAX_TOKENS)
        return cli_fail(CLI_USAGE,
                        "--workload takes two token counts from 1 to %u, such as 1000:600, or a "
                        "CSV file; not \"%s\"",
                        SIM_MAX_TOKENS, text);
    *out = (sim_workload){cli_calloc(1, sizeof(sim_request)), 1};
    out->requests[0] = (sim_request){.prompt = (uint32_t)prompt, .output = (uint32_t)output};
    return CLI_DONE;
}

static bool is_meant_as_pair(const char *text)
{
    return strcmp(text, "-") != 0 && text[strspn(text, "0123456789:+-, ")] == 0;
}

int sim_workload_load(const sim_workload_options *options, uint32_t default_count,
                      sim_workload *out)
{
    *out = (sim_workload){0};
    bool is_pair = is_meant_as_pair(options->name);
    int status = is_pair                                ? read_pair(options->name, out)
                 : sim_read_lengths(options->name, out) ? CLI_DONE
                                                        : CLI_FAILED;
    if (status != CLI_DONE)
        return status;

    uint32_t given = out->count;
    out->count = options->requests ? options->requests : is_pair ? default_count : given;
    out->requests = cli_realloc(out->requests, out->count * sizeof(sim_request));
    uint64_t state = td_mix_u64(options->seed);
    double seconds = 0;
    for (uint32_t i = 0; i < out->count; i++) {
        out->requests[i] = out->requests[i % given];
        out->requests[i].arrival_ns = (uint64_t)(seconds * 1e9);
        seconds -= options->rate > 0 ? log(1 - sim_uniform(&state)) / options->rate : 0;
    }
    return CLI_DONE;
}

int sim_workload_converse(sim_workload *workload, uint32_t turns, uint32_t added)
{
    if ((uint64_t)workload->count * turns > MAX_REQUESTS)
        return cli_fail(CLI_USAGE, "that is over %u requests; lower --turns or --requests",
                        MAX_REQUESTS);
    workload->requests =
        cli_realloc(workload->requests, (size_t)workload->count * turns * sizeof(sim_request));
    workload->count *= turns;
    for (uint32_t i = workload->count; i-- > 0;) {
        sim_request request = workload->requests[i / turns];
        uint64_t prompt = request.prompt + (uint64_t)(i % turns) * (request.output + added);
        if (prompt > SIM_MAX_TOKENS)
            return cli_fail(CLI_USAGE, "a prompt would have over %u tokens; lower --turns",
                            SIM_MAX_TOKENS);
        request.prompt = (uint32_t)prompt;
        request.follows = i % turns > 0;
        workload->requests[i] = request;
    }
    return CLI_DONE;
}

uint32_t sim_workload_longest(const sim_workload *workload)
{
    uint32_t longest = 0;
    for (const sim_request *r = workload->requests; r < workload->requests + workload->count; r++)
        longest = TD_MAX(longest, r->prompt + r->output);
    return longest;
}

bool sim_workload_fit(sim_workload *workload, uint32_t context)
{
    uint32_t count = 0, all = workload->count, longest = sim_workload_longest(workload);
    sim_lines lines = {0};
    for (uint32_t i = 0; i < all; i++) {
        if (workload->requests[i].prompt + workload->requests[i].output <= context)
            workload->requests[count++] = workload->requests[i];
        else
            sim_lines_add(&lines, workload->requests[i].line);
    }
    workload->count = count;
    if (count < all)
        cli_fail(
            CLI_FAILED,
            "%s%u of %u requests are left out%s%s: the longest has %u tokens, and there is room "
            "for %u; raise --context, --device-kv-tokens or --host-kv-tokens",
            count ? "warning: " : "", all - count, all, lines.run_count ? ", from " : "",
            lines.run_count ? sim_lines_describe(&lines).text : "", longest, context);
    return count > 0;
}
