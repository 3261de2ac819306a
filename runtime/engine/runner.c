#include "engine/runner.h"

#include <stdarg.h>

#include "engine/backends.h"
#include "engine/budget.h"

#define MAX_THREADS 1024U

/* Prefill's rows x context in a step. It keeps a step at depth about as long as one at the start,
 * for the sake of the decodes beside it and of each layer's submission. */
#define MAX_ATTENDED ((uint64_t)512 * 4096)

TD_PRINTF(3)
static void say(const tandem_engine_params *params, tandem_log_level level, const char *format, ...)
{
    if (!params->log)
        return;
    char text[sizeof(tandem_error) + 128];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    params->log(params->log_user, level, text);
}

static tandem_status check_params(const tandem_engine_params *params, td_schedule *schedule,
                                  tandem_error *err)
{
    static const char *const names[] = {[TD_SCHEDULE_AUTO] = "auto",
                                        [TD_SCHEDULE_DEVICE_ONLY] = "device-only",
                                        [TD_SCHEDULE_SPLIT] = "split"};
    if (params->threads > MAX_THREADS)
        return td_fail(err, TANDEM_E_INVALID, "%u threads are too many; use at most %u",
                       params->threads, MAX_THREADS);
    if (params->context == 1 || params->context > TD_MAX_CONTEXT)
        return td_fail(err, TANDEM_E_INVALID, "a context of %u is out of range; use 2 to %u",
                       params->context, TD_MAX_CONTEXT);
    if (params->max_running > TD_MAX_ROWS)
        return td_fail(err, TANDEM_E_INVALID, "%u requests at once are too many; use at most %u",
                       params->max_running, TD_MAX_ROWS);
    for (*schedule = 0; *schedule < TD_COUNT(names); ++*schedule) {
        if (!params->schedule || strcmp(params->schedule, names[*schedule]) == 0)
            return TANDEM_OK;
    }
    return td_fail(err, TANDEM_E_INVALID,
                   "the schedule \"%s\" is not available; use auto, device-only or split",
                   params->schedule);
}

static tandem_status init_scheduler(td_runner *runner, td_schedule schedule, tandem_error *err)
{
    const td_spec *spec = runner->memory->spec;
    const td_exec_shape *shape = &runner->memory->shape;
    td_sched_limits limits = {
        .schedule = runner->cpu ? schedule : TD_SCHEDULE_DEVICE_ONLY,
        .max_running = shape->max_running,
        .max_rows = shape->max_rows,
        .max_attended = MAX_ATTENDED,
        .max_migrations = shape->max_migrations,
    };
    td_kv_group groups[TD_MAX_GROUPS];
    for (uint32_t i = 0; i < spec->group_count; i++)
        groups[i] = (td_kv_group){spec->windows[i],
                                  {shape->pages[TD_TIER_DEVICE], shape->pages[TD_TIER_HOST]}};

    bool stored = td_sched_init(&runner->sched, &limits, groups, spec->group_count);
    for (size_t i = 0; i < TD_COUNT(runner->plans); i++)
        stored = stored && td_plan_init(&runner->plans[i], &runner->sched);
    return stored ? TANDEM_OK : td_fail_no_memory(err);
}

static tandem_status load(td_runner *runner, const td_model *model,
                          const tandem_engine_params *params, td_schedule schedule,
                          td_device_info device, tandem_error *err)
{
    td_device_info cpu = device.kind == TD_DEVICE_CPU ? device : td_cpu_info();
    cpu.threads = params->threads ? params->threads : cpu.threads;
    if (device.kind == TD_DEVICE_CPU) {
        device = cpu;
        schedule = TD_SCHEDULE_DEVICE_ONLY;
    }
    runner->device_id = td_device_id_of(&device);
    td_share all = td_share_all(&model->spec);
    TD_TRY(td_quantize_format(params->quantize, &all.quantize, err));
    TD_TRY(td_weights_plan(model, &device, &all, &runner->weights, err));

    /* Free memory is read once the driver has taken its own. */
    TD_TRY(td_device_open(&device, &runner->device, err));
    td_exec_shape shape;
    td_budget_input budget = {&model->spec, runner->weights->arena.bytes, &device,
                              &cpu,         td_host_memory_free(""),      params,
                              schedule};
    TD_TRY(td_budget_fit(&budget, &shape, err));
    if (shape.pages[TD_TIER_HOST]) {
        TD_TRY(td_device_open(&cpu, &runner->cpu, err));
        TD_TRY(
            td_weights_plan(model, &cpu, &(td_share){.attends = true}, &runner->host_weights, err));
        TD_TRY(td_weights_load(runner->host_weights, runner->cpu, err));
    }

    TD_TRY(td_exec_memory_plan(&model->spec, &shape, &device, &cpu, &runner->memory, err));
    TD_TRY(td_exec_memory_allocate(runner->memory, runner->device, runner->cpu, err));
    TD_TRY(td_weights_load(runner->weights, runner->device, err));
    TD_TRY(init_scheduler(runner, schedule, err));
    return td_exec_create((td_weights *[]){runner->weights, runner->host_weights}, runner->memory,
                          &runner->sched.kv, runner->device, runner->cpu, &runner->exec, err);
}

static void report(const td_runner *runner, const tandem_engine_params *params,
                   td_schedule schedule)
{
    const td_device_info *info = &runner->device->info;
    const td_exec_shape *shape = &runner->memory->shape;
    uint32_t trained = runner->memory->spec->context,
             wanted = params->context ? params->context : trained;
    say(params, TANDEM_LOG_INFO,
        "%s (%s): %s of weights; KV pools of %u tokens there and %u on the host",
        runner->device_id.text, info->name, td_size(runner->weights->arena.bytes).text,
        shape->pages[TD_TIER_DEVICE] * TD_PAGE_TOKENS, shape->pages[TD_TIER_HOST] * TD_PAGE_TOKENS);
    if (info->kind == TD_DEVICE_SOFTWARE)
        say(params, TANDEM_LOG_WARNING, "%s is a software driver, far slower than --device cpu",
            runner->device_id.text);
    if (info->kind == TD_DEVICE_CPU && (schedule == TD_SCHEDULE_SPLIT || params->host_kv_tokens))
        say(params, TANDEM_LOG_WARNING,
            "the CPU has one KV pool and nothing to split, so the schedule is device-only");
    if (shape->context > trained)
        say(params, TANDEM_LOG_WARNING,
            "the context of %u tokens is above the model's own %u; text may get worse beyond that",
            shape->context, trained);
    if (shape->context < wanted)
        say(params, TANDEM_LOG_WARNING,
            "the KV cache holds %u tokens, so a request ends there, and not at %u", shape->context,
            wanted);
}

static tandem_status create_on(const td_model *model, const tandem_engine_params *params,
                               td_schedule schedule, const td_device_info *device, td_runner **out,
                               tandem_error *err)
{
    td_runner *runner = td_zalloc(sizeof(*runner));
    if (!runner)
        return td_fail_no_memory(err);
    tandem_status status = load(runner, model, params, schedule, *device, err);
    if (status) {
        td_runner_destroy(runner);
        return status;
    }
    report(runner, params, schedule);
    *out = runner;
    return TANDEM_OK;
}

tandem_status td_runner_create(const td_model *model, const tandem_engine_params *params,
                               const td_device_info *device, td_runner **out, tandem_error *err)
{
    *out = NULL;
    td_schedule schedule;
    TD_TRY(check_params(params, &schedule, err));
    td_device_info chosen;
    if (device)
        chosen = *device;
    else
        TD_TRY(td_device_choose(params->device, &chosen, err));

    bool is_auto = !params->device || strcmp(params->device, "auto") == 0;
    if (!is_auto || chosen.kind == TD_DEVICE_CPU)
        return create_on(model, params, schedule, &chosen, out, err);
    tandem_error why;
    if (!create_on(model, params, schedule, &chosen, out, &why))
        return TANDEM_OK;

    /* The device's budget and pool were meant for the GPU. */
    say(params, TANDEM_LOG_WARNING, "running on the CPU, since %s cannot be used: %s",
        td_device_id_of(&chosen).text, why.message);
    tandem_engine_params for_cpu = *params;
    for_cpu.device_memory_bytes = for_cpu.device_kv_tokens = 0;
    chosen = td_cpu_info();
    return create_on(model, &for_cpu, schedule, &chosen, out, err);
}

void td_runner_destroy(td_runner *runner)
{
    if (!runner)
        return;
    td_device_drain(runner->cpu);
    td_device_drain(runner->device);
    td_exec_destroy(runner->exec);
    td_exec_memory_destroy(runner->memory);
    td_weights_destroy(runner->weights);
    td_weights_destroy(runner->host_weights);
    td_device_close(runner->cpu);
    td_device_close(runner->device);
    for (size_t i = 0; i < TD_COUNT(runner->plans); i++)
        td_plan_destroy(&runner->plans[i]);
    td_sched_destroy(&runner->sched);
    td_free(runner);
}

tandem_status td_runner_advance(td_runner *runner, const td_plan **out, tandem_error *err)
{
    *out = NULL;
    td_sched *sched = &runner->sched;
    while (sched->steps_in_flight < TD_MAX_STEPS_IN_FLIGHT) {
        td_plan *next =
            &runner->plans[(runner->oldest_plan + sched->steps_in_flight) % TD_MAX_STEPS_IN_FLIGHT];
        if (!td_sched_plan(sched, next))
            break;
        td_sched_commit(sched, next);
        TD_TRY(td_exec_submit(runner->exec, next, err));
    }
    if (sched->steps_in_flight == 0)
        return TANDEM_OK;

    const td_plan *step = &runner->plans[runner->oldest_plan];
    runner->oldest_plan = (runner->oldest_plan + 1) % TD_MAX_STEPS_IN_FLIGHT;
    TD_TRY(td_exec_finish(runner->exec, step, err));
    td_sched_apply(sched, (td_event){TD_EVENT_STEP_DONE, .step = step});
    *out = step;
    return TANDEM_OK;
}

static double share(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

void td_runner_stats(const td_runner *runner, tandem_stats *stats)
{
    const td_exec_counters *counters = td_exec_counters_of(runner->exec);
    const uint64_t *reads = counters->decode_reads;
    stats->device = runner->device_id.text;
    stats->context_tokens = runner->memory->shape.context;
    stats->host_attention_share =
        share(reads[TD_TIER_HOST], reads[TD_TIER_DEVICE] + reads[TD_TIER_HOST]);
    stats->host_overlap_share = share(counters->overlapped_layers, counters->shared_layers);
    stats->device_only_steps = counters->device_only_steps;
    stats->split_steps = counters->split_steps;
    stats->pages_to_host = counters->pages_moved_to[TD_TIER_HOST];
    stats->pages_to_device = counters->pages_moved_to[TD_TIER_DEVICE];

    /* A pool in host memory is committed as it is used. */
    const td_kv *kv = &runner->sched.kv;
    const td_exec_memory *memory = runner->memory;
    uint64_t touched[TD_TIERS] = {0};
    stats->pages_in_use = 0;
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++)
            touched[tier] += kv->pools[memory->spec->layers[layer].group][tier].touched *
                             td_page_bytes(memory->spec->heads);
        for (uint32_t group = 0; group < kv->group_count; group++)
            stats->pages_in_use += kv->pools[group][tier].in_use;
    }
    bool on_cpu = runner->device->info.kind == TD_DEVICE_CPU;
    uint64_t device =
        runner->weights->arena.bytes + td_scratch_bytes(memory, TD_TIER_DEVICE) +
        (on_cpu ? touched[TD_TIER_DEVICE] : memory->regions[TD_REGION_DEVICE_KV].bytes);
    uint64_t host = td_scratch_bytes(memory, TD_TIER_HOST) + touched[TD_TIER_HOST];
    stats->device_bytes_peak = on_cpu ? device + host : device;
    stats->host_bytes_peak = on_cpu ? device + host : host;
}
