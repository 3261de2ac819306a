/* `tandem simulate`: from flags to a scheduler on the timed device, and its report. */
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"
#include "common/stats.h"
#include "diagnostics/simulate/replay.h"
#include "engine/model.h"
#include "engine/runner.h"

#define DEFAULT_REQUESTS 2000U

/* The shape on a large GPU, where the pools are given and no placement is searched for. */
#define MAX_RUNNING 1024U
#define MAX_ROWS 512U
#define STAGING_BYTES (128 * TD_MIB)
#define RING_PAGES 64U

typedef struct simulate_options {
    const char *model, *stats;
    uint32_t timed_from, max_tokens, turns, turn_tokens;
    float acceptance; /* negative: there is no drafter */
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
    {"--max-tokens", "N", cli_store_u32, AT(max_tokens), 1, CLI_MANY,
     "what requests ask for; they end sooner, unforeseen (their lengths)"},
    {"--turns", "N", cli_store_u32, AT(turns), 1, 10000,
     "each request starts a conversation of so many turns (1)"},
    {"--turn-tokens", "N", cli_store_u32, AT(turn_tokens), 1, 1000000,
     "that each later turn adds to the text so far (500)"},
    {"--draft-acceptance", "P", cli_store_float, AT(acceptance), 0, 1,
     "add a drafter of 0.4 GB, whose tokens are accepted with chance P"},
    {"--time-planning", "N", cli_store_u32, AT(timed_from), 1, MAX_RUNNING,
     "measure planning in steps with N or more requests running"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {0},
};
/* clang-format on */

typedef struct simulation {
    const simulate_options *options;
    td_model *built_in;
    tandem_model *opened;
    td_setup setup;
    td_placement placement;
    sim_scenario scenario;
    sim_workload workload;
    sim_replay replay;
} simulation;

static int load_model(simulation *s)
{
    const simulate_options *o = s->options;
    s->built_in = sim_model_by_name(o->model);
    if (s->built_in && o->engine.params.quantize)
        return cli_fail(CLI_USAGE, "%s is simulated in f16; --quantize needs a model's path",
                        o->model);
    if (!s->built_in && !(s->opened = cli_model_open_headers(o->model)))
        return cli_fail(CLI_FAILED, "--model takes llama-2-7b, llama-3.1-8b or a model's path");
    tandem_error err;
    if (td_setup_init(&s->setup, s->opened ? s->opened->network : s->built_in, &o->engine.params,
                      TD_PROFILING_NONE, &err))
        return cli_fail_engine(&err);
    return CLI_DONE;
}

static double page_bytes(const simulation *s)
{
    return (double)td_layers_page_bytes(&s->setup.model->spec, 0, s->setup.model->spec.layer_count);
}

static uint64_t state_bytes(const simulation *s)
{
    return td_layers_state_bytes(&s->setup.model->spec, 0, s->setup.model->spec.layer_count);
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

static uint64_t drafter_bytes(const simulation *s)
{
    return s->options->acceptance >= 0 ? (uint64_t)SIM_DRAFTER_BYTES : 0;
}

static tandem_status size_pools(const simulation *s, uint32_t pages[TD_TIERS], tandem_error *err)
{
    const tandem_engine_params *params = &s->options->engine.params;
    const sim_card *card = &s->scenario.card;
    double weight_bytes = s->scenario.sizes.weight_bytes + (double)drafter_bytes(s);
    double room = (double)params->device_memory_bytes - weight_bytes;
    if (params->device_memory_bytes && room < page_bytes(s) + (double)state_bytes(s))
        return td_fail(err, TANDEM_E_NO_MEMORY, "the weights take %s; raise --device-memory",
                       td_size((uint64_t)weight_bytes).text);
    bool is_sized = params->device_kv_tokens || params->device_memory_bytes;
    pages[TD_TIER_DEVICE] =
        pool_pages(s, is_sized ? params->device_kv_tokens : card->device_kv_tokens, room);
    double host_bytes =
        params->host_memory_bytes ? (double)params->host_memory_bytes : card->host_gib * TD_GIB;
    pages[TD_TIER_HOST] = s->setup.schedule == TD_SCHEDULE_DEVICE_ONLY
                              ? 0
                              : pool_pages(s, params->host_kv_tokens, host_bytes);
    return TANDEM_OK;
}

/* All the weights are on the GPU, beside pools of the sizes that the profile or the flags give. */
static tandem_status place_as_given(simulation *s, tandem_error *err)
{
    const tandem_engine_params *params = &s->options->engine.params;
    const td_spec *spec = &s->setup.model->spec;
    uint32_t pages[TD_TIERS];
    TD_TRY(size_pools(s, pages, err));
    double staged_pages = (double)STAGING_BYTES / page_bytes(s) * spec->group_count;
    td_exec_shape shape = {
        .max_rows = MAX_ROWS,
        .max_running = params->max_running ? params->max_running : MAX_RUNNING,
        .max_migrations = (uint32_t)TD_MAX(TD_MIN(staged_pages, 4096), 1),
        .ring_pages = RING_PAGES,
    };
    if (s->setup.draft != TD_DRAFT_NONE)
        shape.extra_outputs =
            TD_SUB_OR_ZERO(td_outputs_for_drafts(shape.max_running), shape.max_running);
    shape.pages[TD_STATE_GROUP][TD_TIER_DEVICE] =
        take_states(s, shape.max_running, &pages[TD_TIER_DEVICE]);
    for (uint32_t group = 0; group < spec->group_count; group++)
        memcpy(shape.pages[group], pages, sizeof(pages));
    uint64_t tokens = ((uint64_t)pages[TD_TIER_DEVICE] + pages[TD_TIER_HOST]) * TD_PAGE_TOKENS;
    shape.context = (uint32_t)TD_MIN(tokens + 1, params->context ? params->context : UINT32_MAX);

    s->placement = (td_placement){.model = s->setup.model, .site_count = SIM_SITES, .shape = shape};
    memcpy(s->placement.devices, s->setup.devices.of, sizeof(s->placement.devices));
    s->placement.shares[SIM_GPU_SITE] = td_share_all(spec);
    s->placement.shares[SIM_GPU_SITE].quantize = s->setup.quantize;
    return TANDEM_OK;
}

/* On a card that comes without a pool, the engine's own search places the model. */
static tandem_status place(simulation *s, tandem_error *err)
{
    if (s->scenario.card.device_kv_tokens)
        return place_as_given(s, err);
    if (s->built_in)
        return td_fail(err, TANDEM_E_INVALID,
                       "the profile %s places a model's real weights, so --model needs a path or "
                       "an hf: name; t4 and a10 take %s",
                       s->scenario.card.name, s->options->model);
    if (s->setup.params.context == 0)
        s->setup.params.context = TD_MIN(sim_workload_longest(&s->workload), TD_MAX_CONTEXT);
    uint64_t *budget = &s->setup.params.device_memory_bytes;
    if (*budget)
        *budget = TD_MAX(TD_SUB_OR_ZERO(*budget, drafter_bytes(s)), 1);
    s->setup.devices.of[SIM_GPU_SITE].free_bytes -= drafter_bytes(s);
    td_fit fit;
    TD_TRY(td_setup_fit(&s->setup, &fit, err));
    s->placement = fit.placement;
    return TANDEM_OK;
}

static void count_bytes(simulation *s)
{
    const td_spec *spec = &s->setup.model->spec;
    const td_share *on_gpu = &s->placement.shares[SIM_GPU_SITE];
    uint64_t device = td_share_bytes(s->setup.model, on_gpu);
    uint64_t host = td_share_bytes(s->setup.model, &s->placement.shares[TD_CPU_SITE]);
    if (s->built_in)
        device = (uint64_t)s->scenario.sizes.weight_bytes;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        const td_pool *pools = s->replay.sched.kv.pools[td_pool_group(spec, layer)];
        const td_pool *own = &pools[TD_TIER_DEVICE];
        uint64_t each = td_pool_item_bytes(spec, layer);
        host += pools[TD_TIER_HOST].touched * each;
        if (layer < on_gpu->first_layer)
            host += own->touched * each;
        else
            device += (td_attends(&spec->layers[layer]) ? own->capacity : own->touched) * each;
    }
    s->replay.stats.device_bytes_peak = device + drafter_bytes(s);
    s->replay.stats.host_bytes_peak = host;
}

static json_t *describe(const simulation *s)
{
    const sim_replay *r = &s->replay;
    json_t *object = cli_stats_json(&r->stats, "simulated");
    json_object_del(object, "host_overlap_share");
    json_object_del(object, "streamed_weight_bytes");
    json_object_del(object, "streamed_kv_bytes");
    json_object_del(object, "prompt_cache");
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
    const td_share *on_cpu = &s->placement.shares[TD_CPU_SITE];
    if (td_share_computes(on_cpu))
        printf("%-16s%s\n", "on the CPU", td_share_describe(&s->setup.model->spec, on_cpu).text);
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
    if (status == CLI_DONE)
        status = sim_workload_converse(&s->workload, o->turns, o->turn_tokens);
    if (status != CLI_DONE || (status = load_model(s)) != CLI_DONE)
        return status;
    if (sim_scenario_create(&s->setup, o->engine.params.profile_path, &o->device, o->workload.seed,
                            &s->scenario, &err) ||
        place(s, &err))
        return cli_fail_engine(&err);
    if (!td_sched_init_for(&s->replay.sched, &s->setup, &s->placement))
        cli_out_of_memory();
    if (!sim_workload_fit(&s->workload, s->placement.shape.context))
        return CLI_FAILED;
    FILE *file = o->stats ? cli_stats_open(o->stats, o->engine.params.trace_path) : NULL;
    if (o->stats && !file)
        return CLI_FAILED;

    sim_replay *r = &s->replay;
    r->workload = &s->workload;
    r->timed_from = o->timed_from;
    r->max_tokens = o->max_tokens;
    if (o->acceptance >= 0)
        r->drafter = (sim_drafter){o->acceptance, td_mix_u64(o->workload.seed), &r->timed};
    r->context = s->placement.shape.context;
    tandem_status failure =
        sim_timed_init(&r->timed, o->workload.seed, o->engine.params.trace_path, &err);
    sim_truth_init(&r->timed.truth, &s->scenario, &s->placement);
    if (failure || sim_replay_run(r, &err) || td_trace_flush(r->timed.trace, &err)) {
        if (file)
            fclose(file);
        return cli_fail(CLI_FAILED, "%s", err.message);
    }
    r->stats.device = o->engine.params.profile_path;
    r->stats.expert_hit_share =
        r->timed.cached_rows > 0 ? r->timed.hit_rows / r->timed.cached_rows : -1;
    count_bytes(s);
    if (o->json)
        cli_print_json(describe(s), stdout);
    else
        print(s);
    return !file || cli_stats_save(file, o->stats, describe(s)) ? CLI_DONE : CLI_FAILED;
}

/* No real source is opened. With --draft none, the drafter is loaded and stays idle. */
static bool settle_drafts(simulate_options *o)
{
    const char **draft = &o->engine.params.draft;
    bool is_off = *draft && strcmp(*draft, "none") == 0;
    if (*draft && !is_off && strcmp(*draft, "auto") != 0)
        return !cli_fail(CLI_USAGE, "simulate has no text to draft from; use --draft-acceptance");
    if (o->acceptance >= 0 && !sim_is_card(o->engine.params.profile_path))
        return !cli_fail(CLI_USAGE, "--draft-acceptance needs the profile " SIM_CARD_NAMES);
    *draft = is_off || o->acceptance < 0 ? "none" : "lookup";
    return true;
}

static int simulate_main(int argc, char **argv)
{
    simulate_options o = {.turns = 1, .turn_tokens = 500, .acceptance = -1};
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
    if (!settle_drafts(&o))
        return CLI_USAGE;
    simulation *s = cli_calloc(1, sizeof(*s));
    s->options = &o;
    status = simulate(s);
    td_sched_destroy(&s->replay.sched);
    td_trace_close(s->replay.timed.trace);
    td_setup_destroy(&s->setup);
    tandem_model_close(s->opened);
    free(s->built_in);
    free(s->workload.requests);
    free(s);
    return status;
}

const cli_command cli_simulate_command = {
    .name = "simulate",
    .operands = "",
    .summary = "Predict a workload's speed on a virtual clock",
    .details =
        "The real scheduler drives a device that only takes its time. --profile is 8g, 12g or\n"
        "24g, a card on which the model is placed as the engine would; t4 or a10, which come\n"
        "with a KV pool; or a file from `tandem profile`. A named card's rates are assumed, not\n"
        "measured. --device and --threads have no effect.\n\n"
        "Examples:\n"
        "  tandem simulate --model model.gguf --profile 12g --workload 60000:200 --requests 1\n"
        "  tandem simulate --model llama-2-7b --profile t4 --workload 373:300\n"
        "  tandem simulate --model llama-3.1-8b --profile a10 --workload trace.csv --rate 2\n",
    .main = simulate_main,
};
