/* `tandem simulate`: from flags to a scheduler on the timed device, and its report. */
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"
#include "common/stats.h"
#include "diagnostics/simulate/replay.h"
#include "diagnostics/simulate/scenario.h"

#define DEFAULT_REQUESTS 2000U

/* The engine's limits on a large GPU. */
#define MAX_RUNNING 1024U
#define MAX_ROWS 512U
#define MAX_ATTENDED ((uint64_t)512 * 4096)
#define STAGING_BYTES (128 * TD_MIB)

typedef struct simulate_options {
    const char *model, *stats;
    uint32_t timed_from;
    bool json;
    cli_engine_options engine;
    sim_workload_options workload;
    sim_device_options device;
} simulate_options;

#define AT(field) offsetof(simulate_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--model", "NAME", cli_store_text, AT(model), 0, 0, "llama-2-7b, llama-3.1-8b or a MODEL"},
    {"--stats", "FILE", cli_store_text, AT(stats), 0, 0, "write the statistics as JSON"},
    {"--time-planning", "N", cli_store_u32, AT(timed_from), 1, MAX_RUNNING,
     "measure planning in steps with N or more requests running"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {0},
};
/* clang-format on */

typedef struct simulation {
    const simulate_options *options;
    sim_model model;
    sim_scenario scenario;
    sim_workload workload;
    sim_replay replay;
} simulation;

static int load_model(simulation *s)
{
    const simulate_options *o = s->options;
    const tandem_engine_params *params = &o->engine.params;
    tandem_error err;
    if (!sim_model_by_name(o->model, &s->model)) {
        tandem_model *model = cli_model_open_headers(o->model);
        if (!model)
            return cli_fail(CLI_FAILED, "--model takes llama-2-7b, llama-3.1-8b or a model's path");
        tandem_status status = sim_model_of(model, params->quantize, &s->model, &err);
        tandem_model_close(model);
        if (status)
            return cli_fail_engine(&err);
    } else if (params->quantize) {
        return cli_fail(CLI_USAGE, "%s is simulated in f16; --quantize needs a model's path",
                        o->model);
    }
    return sim_model_set_kv_type(&s->model, params->kv_type, &err) ? cli_fail_engine(&err)
                                                                   : CLI_DONE;
}

static double page_bytes(const simulation *s)
{
    return (double)td_layers_page_bytes(&s->model.spec, 0, s->model.spec.layer_count);
}

static uint64_t state_bytes(const simulation *s)
{
    return td_layers_state_bytes(&s->model.spec, 0, s->model.spec.layer_count);
}

/* Shares the device's pool out between pages and states, as requests of the mean length fill it. A
 * pool that is given in tokens has its states on top. */
static uint32_t take_states(const simulation *s, uint32_t max_running, uint32_t *pages)
{
    const sim_workload *w = &s->workload;
    const tandem_engine_params *params = &s->options->engine.params;
    if (state_bytes(s) == 0)
        return 0;
    if (!params->device_memory_bytes || params->device_kv_tokens)
        return max_running;
    double tokens = 0, state_pages = (double)state_bytes(s) / page_bytes(s);
    for (uint32_t i = 0; i < w->count; i++)
        tokens += (w->requests[i].prompt + w->requests[i].output / 2.0) / w->count;
    double fit = *pages / (tokens / TD_PAGE_TOKENS + state_pages);
    uint32_t states = (uint32_t)TD_MAX(TD_MIN(fit, max_running), 1);
    *pages = (uint32_t)TD_MAX(*pages - states * state_pages, 1);
    return states;
}

/* No more than the most requests could ever fill. */
static uint32_t pool_pages(const simulation *s, uint64_t tokens, double bytes)
{
    uint64_t asked = TD_DIV_UP(tokens, TD_PAGE_TOKENS);
    double pages = tokens ? (double)asked : bytes / page_bytes(s);
    double most = (td_pages_for(sim_workload_longest(&s->workload)) + 8.0) * MAX_RUNNING;
    return (uint32_t)TD_MIN(pages, TD_MIN(most, 0x1p27));
}

static tandem_status size_pools(const simulation *s, td_schedule schedule, uint32_t pages[TD_TIERS],
                                tandem_error *err)
{
    const tandem_engine_params *params = &s->options->engine.params;
    double room = (double)params->device_memory_bytes - s->model.weight_bytes;
    if (params->device_memory_bytes && room < page_bytes(s) + (double)state_bytes(s))
        return td_fail(err, TANDEM_E_NO_MEMORY, "the weights take %s; raise --device-memory",
                       td_size((uint64_t)s->model.weight_bytes).text);
    bool is_sized = params->device_kv_tokens || params->device_memory_bytes;
    pages[TD_TIER_DEVICE] =
        pool_pages(s, is_sized ? params->device_kv_tokens : s->scenario.device_kv_tokens, room);
    uint64_t host_bytes =
        params->host_memory_bytes ? params->host_memory_bytes : s->scenario.host_kv_bytes;
    pages[TD_TIER_HOST] = schedule == TD_SCHEDULE_DEVICE_ONLY
                              ? 0
                              : pool_pages(s, params->host_kv_tokens, (double)host_bytes);
    return TANDEM_OK;
}

static tandem_status start_scheduler(simulation *s, tandem_error *err)
{
    const tandem_engine_params *params = &s->options->engine.params;
    const td_spec *spec = &s->model.spec;
    uint32_t gap_ms = params->max_token_gap_ms ? params->max_token_gap_ms : 500;
    td_sched_limits limits = {
        .max_running = params->max_running ? params->max_running : MAX_RUNNING,
        .max_rows = MAX_ROWS,
        .max_attended = MAX_ATTENDED,
        .max_migrations = (uint32_t)TD_MAX(
            TD_MIN((double)STAGING_BYTES / page_bytes(s) * spec->group_count, 4096), 1),
        .max_gap_ns = gap_ms == TANDEM_NO_GAP_LIMIT ? 0 : gap_ms * (uint64_t)1000000,
        .layer_count = td_attention_count(spec),
        .state_bytes = state_bytes(s),
        .streams_prefill = true,
        .costs = &s->scenario.tables,
    };
    TD_TRY(td_schedule_parse(params->schedule, &limits.schedule, &limits.stride, err));
    uint32_t pages[TD_TIERS];
    TD_TRY(size_pools(s, limits.schedule, pages, err));
    limits.states[TD_TIER_DEVICE] = take_states(s, limits.max_running, &pages[TD_TIER_DEVICE]);
    td_kv_group groups[TD_MAX_GROUPS];
    for (uint32_t group = 0; group < spec->group_count; group++)
        groups[group] = (td_kv_group){spec->groups[group].window,
                                      {pages[TD_TIER_DEVICE], pages[TD_TIER_HOST]},
                                      spec->groups[group].page_bytes};
    if (!td_sched_init(&s->replay.sched, &limits, groups, spec->group_count))
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

static uint32_t context_of(const simulation *s)
{
    const td_pool *pools = s->replay.sched.kv.pools[0];
    uint64_t tokens =
        ((uint64_t)pools[TD_TIER_DEVICE].capacity + pools[TD_TIER_HOST].capacity) * TD_PAGE_TOKENS;
    uint32_t context = s->options->engine.params.context;
    return (uint32_t)TD_MIN(tokens + 1, context ? context : UINT32_MAX);
}

static void count_bytes(simulation *s)
{
    const td_sched *sched = &s->replay.sched;
    double host_pages = 0;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        host_pages += sched->group_shares[group] * sched->kv.pools[group][TD_TIER_HOST].touched;
    s->replay.stats.host_bytes_peak = (uint64_t)(host_pages * page_bytes(s));
    s->replay.stats.device_bytes_peak =
        (uint64_t)(s->model.weight_bytes +
                   sched->kv.pools[0][TD_TIER_DEVICE].capacity * page_bytes(s)) +
        sched->kv.pools[TD_STATE_GROUP][TD_TIER_DEVICE].touched * state_bytes(s);
}

static json_t *describe(const simulation *s)
{
    const sim_replay *r = &s->replay;
    json_t *object = cli_stats_json(&r->stats, "simulated");
    json_object_del(object, "host_overlap_share");
    json_object_set_new(object, "running_peak", json_integer(r->most_running));
    if (r->timed_plans)
        json_object_set_new(object, "planning_us",
                            json_pack("{sfsfsfsI}", "p50", r->planning_ms.p50 * 1e3, "p99",
                                      r->planning_ms.p99 * 1e3, "max", r->planning_ms.max * 1e3,
                                      "steps", (json_int_t)r->timed_plans));
    return object;
}

static void print(const simulation *s)
{
    const sim_replay *r = &s->replay;
    cli_stats_print(&r->stats, "simulated");
    printf("%-16s%u tokens on the device; at most %u requests ran at once\n", "KV pool",
           r->sched.kv.pools[0][TD_TIER_DEVICE].capacity * TD_PAGE_TOKENS, r->most_running);
    if (r->timed_plans)
        printf("%-16s%.0f us median, %.0f us p99, measured in %" PRIu64 " steps\n", "planning",
               r->planning_ms.p50 * 1e3, r->planning_ms.p99 * 1e3, r->timed_plans);
    else if (r->timed_from)
        printf("%-16snot measured: %u requests never ran at once\n", "planning", r->timed_from);
}

static int simulate(simulation *s)
{
    const simulate_options *o = s->options;
    tandem_error err;
    int status = sim_workload_load(&o->workload, DEFAULT_REQUESTS, &s->workload);
    if (status != CLI_DONE || (status = load_model(s)) != CLI_DONE)
        return status;
    if (sim_scenario_create(&s->model, o->engine.params.profile_path, &o->device, o->workload.seed,
                            &s->scenario, &err) ||
        start_scheduler(s, &err))
        return cli_fail_engine(&err);
    if (!sim_workload_fit(&s->workload, context_of(s)))
        return CLI_FAILED;
    FILE *file = o->stats ? cli_stats_open(o->stats, o->engine.params.trace_path) : NULL;
    if (o->stats && !file)
        return CLI_FAILED;

    sim_replay *r = &s->replay;
    r->workload = &s->workload;
    r->timed_from = o->timed_from;
    if (sim_timed_init(&r->timed, &s->scenario.truth, &s->model.spec, o->workload.seed,
                       o->engine.params.trace_path, &err) ||
        sim_replay_run(r, &err) || td_trace_flush(r->timed.trace, &err)) {
        if (file)
            fclose(file);
        return cli_fail(CLI_FAILED, "%s", err.message);
    }
    r->stats.device = o->engine.params.profile_path;
    count_bytes(s);
    if (o->json)
        cli_print_json(describe(s), stdout);
    else
        print(s);
    return !file || cli_stats_save(file, o->stats, describe(s)) ? CLI_DONE : CLI_FAILED;
}

static int simulate_main(int argc, char **argv)
{
    simulate_options o = {0};
    cli_flag_group groups[] = {{flags, &o},
                               sim_workload_flags(&o.workload),
                               sim_device_flags(&o.device),
                               cli_engine_flags(&o.engine),
                               {0}};
    int status;
    if (!cli_parse(&cli_simulate_command, groups, argc, argv, NULL, &status))
        return status;
    if (!cli_engine_settle(&o.engine))
        return CLI_USAGE;
    if (!o.model || !o.engine.params.profile_path || !o.workload.name)
        return cli_fail(CLI_USAGE,
                        "simulate needs --model, --profile and --workload, as in: "
                        "tandem simulate --model llama-2-7b --profile t4 --workload 373:300");
    simulation *s = cli_calloc(1, sizeof(*s));
    s->options = &o;
    status = simulate(s);
    td_sched_destroy(&s->replay.sched);
    td_trace_close(s->replay.timed.trace);
    free(s->workload.requests);
    free(s);
    return status;
}

const cli_command cli_simulate_command = {
    .name = "simulate",
    .operands = "",
    .summary = "Predict a workload's speed on a virtual clock",
    .details =
        "The real scheduler drives a device that only takes its time. --profile is t4, a10\n"
        "(assumed rates, not measurements) or a file from `tandem profile`. --max-running is\n"
        "1024 unless given; --device and --threads have no effect.\n\n"
        "Examples:\n"
        "  tandem simulate --model llama-2-7b --profile t4 --workload 373:300\n"
        "  tandem simulate --model llama-3.1-8b --profile a10 --workload trace.csv --rate 2\n",
    .main = simulate_main,
};
