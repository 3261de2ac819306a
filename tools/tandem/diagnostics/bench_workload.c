#include "diagnostics/bench_workload.h"

#include <stdlib.h>

#include "common/cli.h"
#include "common/model.h"
#include "common/result.h"
#include "common/stats.h"
#include "diagnostics/simulate/hollow.h"
#include "diagnostics/simulate/timed.h"
#include "engine/engine.h"
#include "engine/model.h"
#include "os/thread.h"

#define DEFAULT_REQUESTS 64U

typedef struct replay {
    const bench_workload_options *options;
    tandem_model *model;
    tandem_engine *engine;
    sim_workload workload;
    int32_t *prompt;

    td_setup setup; /* these three only if paced */
    sim_scenario scenario;
    sim_timed timed;
} replay;

static void pace(void *user, const td_placement *placement, const td_kv *kv,
                 const td_machine **machine, void **self)
{
    replay *r = user;
    sim_truth_init(&r->timed.truth, &r->scenario, placement);
    r->timed.kv = kv;
    sim_timed_wrap(&r->timed, machine, self);
}

static tandem_status start_paced(replay *r, tandem_engine_params params, tandem_error *err)
{
    const bench_workload_options *o = r->options;
    TD_TRY(td_setup_init(&r->setup, r->model->network, &params, TD_PROFILING_NONE, err));
    TD_TRY(
        sim_scenario_create(&r->setup, o->paced, &o->device, o->workload.seed, &r->scenario, err));
    TD_TRY(sim_timed_init(&r->timed, o->workload.seed, params.trace_path, err));
    td_device_info device = sim_hollow_device();
    if (!r->scenario.card.device_kv_tokens)
        device.free_bytes = r->setup.devices.of[SIM_GPU_SITE].free_bytes;
    else if (!params.device_kv_tokens && !params.device_memory_bytes)
        params.device_kv_tokens = r->scenario.card.device_kv_tokens;
    params.trace_path = NULL;
    td_override override = {.devices = td_device_list_of(&device),
                            .costs = &r->setup.costs[SIM_GPU_SITE],
                            .wrap = pace,
                            .user = r};
    if (r->setup.has_costs[TD_CPU_SITE])
        override.cpu_costs = &r->setup.costs[TD_CPU_SITE];
    return td_engine_create_with(r->model, &params, &override, &r->engine, err);
}

/* Prompts are arbitrary tokens, so that no two share a prefix. */
static tandem_status submit(replay *r, uint64_t index, tandem_error *err)
{
    const sim_request *request = &r->workload.requests[index];
    for (uint32_t at = 0; at < request->prompt; at++)
        r->prompt[at] = (int32_t)(td_mix_u64(index << 32 | at) % r->model->network->spec.vocab);
    tandem_request_params params = {.size = sizeof(params),
                                    .prompt = r->prompt,
                                    .prompt_len = request->prompt,
                                    .max_tokens = request->output,
                                    .ignore_eos = true};
    tandem_request_id id;
    return tandem_engine_submit(r->engine, &params, &id, err);
}

static tandem_status run(replay *r, tandem_error *err)
{
    const sim_workload *w = &r->workload;
    r->prompt = cli_calloc(sim_workload_longest(w), sizeof(int32_t));
    uint64_t start_ns = td_now_ns();
    for (uint32_t submitted = 0, ended = 0; ended < w->count;) {
        uint64_t now_ns = td_now_ns() - start_ns;
        while (submitted < w->count && w->requests[submitted].arrival_ns <= now_ns)
            TD_TRY(submit(r, submitted++, err));
        uint64_t wait_ns =
            submitted < w->count ? w->requests[submitted].arrival_ns - now_ns : UINT64_MAX;
        const tandem_event *event;
        tandem_status status =
            tandem_engine_poll(r->engine, (int)TD_MIN(wait_ns / 1000000 + 1, 60000), &event, err);
        if (status == TANDEM_E_TIMEOUT)
            continue;
        TD_TRY(status);
        if (event->finish == TANDEM_FINISH_ERROR)
            return td_fail(err, event->error->status, "%s", event->error->message);
        ended += event->finish != TANDEM_FINISH_NONE;
    }
    return TANDEM_OK;
}

static bool report(replay *r, FILE *file, bool json)
{
    const char *timing = r->options->paced ? "paced" : "measured";
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(r->engine, &stats);
    json_t *object = cli_stats_json(&stats, timing);
    if (!json)
        cli_stats_print(&stats, timing);

    /* The timed device belongs to the engine's thread until that ends. */
    tandem_engine_destroy(r->engine);
    r->engine = NULL;
    if (r->options->paced)
        json_object_del(object, "host_overlap_share");
    if (r->timed.host_busy_ns > 0) {
        double rate = r->timed.host_tokens * r->scenario.sizes.token_bytes / r->timed.host_busy_ns;
        json_object_set_new(object, "host_gb_per_s", json_real(rate));
        if (!json)
            printf("%-16s%.1f GB/s, measured\n", "CPU attention", rate);
    }
    if (json)
        cli_print_json(json_incref(object), stdout);
    if (file)
        return cli_stats_save(file, r->options->stats, object);
    json_decref(object);
    return true;
}

static int bench(replay *r, tandem_engine_params params, FILE **file, bool json)
{
    tandem_error err;
    params.context = params.context ? params.context : sim_workload_longest(&r->workload);
    if (r->options->paced ? start_paced(r, params, &err)
                          : tandem_engine_create(r->model, &params, &r->engine, &err))
        return cli_fail_engine(&err);
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(r->engine, &stats);
    if (!sim_workload_fit(&r->workload, (uint32_t)stats.context_tokens))
        return CLI_FAILED;
    if (run(r, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    bool is_written = report(r, *file, json);
    *file = NULL;
    if (td_trace_flush(r->timed.trace, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    return is_written ? CLI_DONE : CLI_FAILED;
}

int bench_workload(const char *model, tandem_engine_params params,
                   const bench_workload_options *options, bool json)
{
    if (options->paced && (params.device || params.profile_path))
        return cli_fail(
            CLI_USAGE,
            "--paced names the device and its profile; leave out --device and --profile");
    replay *r = cli_calloc(1, sizeof(*r));
    r->options = options;
    FILE *file = NULL;
    int status = sim_workload_load(&options->workload, DEFAULT_REQUESTS, &r->workload);
    if (status == CLI_DONE && options->stats &&
        !(file = cli_stats_open(options->stats, params.trace_path)))
        status = CLI_FAILED;
    if (status == CLI_DONE)
        status = (r->model = cli_model_open(model)) ? bench(r, params, &file, json) : CLI_FAILED;

    if (file)
        fclose(file);
    tandem_engine_destroy(r->engine);
    td_trace_close(r->timed.trace);
    td_setup_destroy(&r->setup);
    tandem_model_close(r->model);
    free(r->workload.requests);
    free(r->prompt);
    free(r);
    return status;
}
