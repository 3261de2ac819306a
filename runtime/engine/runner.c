#include "engine/runner.h"

#include "placement/blend.h"

#include "engine/sharing.h"
#include "engine/sources.h"
#include "exec/hidden.h"
#include "layout/experts.h"

#define DEFAULT_GAP_MS 500U

/* The prefix index has the tokens and the page tables of each text that it keeps. They may take
 * this much, or this share of a budget for host memory. */
#define MAX_INDEX_BYTES (256 * TD_MIB)
#define INDEX_BUDGET_SHARE 64U

/* Prefill's rows x context in a layer, where no GPU's watchdog bounds it. The CPU reads nothing
 * again for each chunk that would not be lost in so much attention. */
#define MAX_ATTENDED_ON_CPU ((uint64_t)512 * 4096)

/* A GPU whose profile shows it to be fast may attend for this long, far within any watchdog. */
#define SAFE_SUBMISSION_NS 200e6

/* The costs of the GPU with the most layers stand for all GPUs, and observed times correct them.
 * NULL if those of a device that computes are not known. */
static const td_costs *costs_for(const td_setup *setup, const td_placement *placement,
                                 td_costs *blend)
{
    uint32_t site = placement->site_count - 1;
    for (uint32_t gpu = site; gpu > TD_CPU_SITE; gpu--) {
        if (td_share_layers(&placement->shares[gpu]) > td_share_layers(&placement->shares[site]))
            site = gpu;
    }
    if (!setup->has_costs[site])
        return NULL;
    if (site == TD_CPU_SITE || !td_share_computes(&placement->shares[TD_CPU_SITE]))
        return &setup->costs[site];
    if (!setup->has_costs[TD_CPU_SITE])
        return NULL;
    *blend = td_blend_costs(placement, &setup->costs[TD_CPU_SITE], &setup->costs[site]);
    return blend;
}

static uint64_t max_attended(const td_setup *setup, const td_placement *placement)
{
    if (placement->site_count == 1)
        return MAX_ATTENDED_ON_CPU;
    uint64_t sure = td_max_attended(placement);
    if (placement->site_count > 2 || !setup->has_costs[1] || sure == UINT64_MAX)
        return sure;
    double ns = td_curve_at(&setup->costs[1].prefill, (double)sure);
    return ns > 0 ? (uint64_t)((double)sure * TD_MAX(SAFE_SUBMISSION_NS / ns, 1)) : sure;
}

static uint64_t max_index_bytes(const tandem_engine_params *params)
{
    uint64_t share = params->host_memory_bytes / INDEX_BUDGET_SHARE;
    return share ? TD_MIN(share, MAX_INDEX_BYTES) : MAX_INDEX_BYTES;
}

static double tokens_per_row(const td_spec *spec)
{
    uint64_t none[TD_MAX_GROUPS] = {0}, one[TD_MAX_GROUPS];
    for (uint32_t group = 0; group < TD_MAX_GROUPS; group++)
        one[group] = 1;
    return (double)td_step_macs(spec, 1, 0, none) /
           (double)TD_MAX(td_step_macs(spec, 0, 0, one), 1);
}

/* A tail that has an attention takes only the outputs (exec/step.h), so it needs no pause. */
static uint32_t stages_without_outputs(const td_graph *graph)
{
    bool narrows = graph->tail_stage < graph->attention_count;
    return narrows ? graph->tail_stage : graph->attention_count + 1;
}

bool td_sched_init_for(td_sched *sched, const td_setup *setup, const td_placement *placement)
{
    const td_spec *spec = &placement->model->spec;
    const td_exec_shape *shape = &placement->shape;
    uint32_t asked_ms = setup->params.max_token_gap_ms;
    uint64_t gap_ms = asked_ms == TANDEM_NO_GAP_LIMIT ? 0 : asked_ms ? asked_ms : DEFAULT_GAP_MS;
    td_costs blend;
    td_sched_limits limits = {
        .schedule = td_has_host_pool(shape) ? setup->schedule : TD_SCHEDULE_DEVICE_ONLY,
        .max_running = shape->max_running,
        .max_rows = shape->max_rows,
        .max_attended = max_attended(setup, placement),
        .max_migrations = shape->max_migrations,
        .stride = setup->stride,
        .max_gap_ns = gap_ms * 1000000,
        .layer_count = placement->model->graph.attention_count,
        .short_context = spec->short_context,
        .streams_prefill = shape->ring_pages > 0,
        .never_plans_ahead = td_is_multi_device(placement),
        .max_index_bytes = max_index_bytes(&setup->params),
        .tokens_per_row = tokens_per_row(spec),
        .max_outputs = setup->draft == TD_DRAFT_NONE ? 0 : td_max_outputs(shape),
        .pause_rows = td_pause_rows(shape),
        .pause_stages = stages_without_outputs(&placement->model->graph),
        .stream_rows = shape->stream_rows,
        .states = {shape->pages[TD_STATE_GROUP][TD_TIER_DEVICE],
                   shape->pages[TD_STATE_GROUP][TD_TIER_HOST]},
        .state_bytes = td_layers_state_bytes(spec, 0, spec->layer_count),
        .costs = costs_for(setup, placement, &blend),
    };
    td_kv_group groups[TD_MAX_GROUPS];
    for (uint32_t i = 0; i < spec->group_count; i++)
        groups[i] = (td_kv_group){spec->groups[i].window,
                                  {shape->pages[i][TD_TIER_DEVICE], shape->pages[i][TD_TIER_HOST]},
                                  spec->groups[i].page_bytes};
    if (!td_sched_init(sched, &limits, groups, spec->group_count))
        return false;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) /* see layout/experts.h */
        sched->kv.pools[group][TD_TIER_DEVICE].is_lent = shape->cache_rows > 0;
    return true;
}

static tandem_status init_scheduler(td_runner *runner, const td_override *override,
                                    tandem_error *err)
{
    const td_machine *machine = &td_exec_machine;
    void *self = runner->exec;
    if (override && override->wrap)
        override->wrap(override->user, &runner->memory->placement, &runner->sched.kv, &machine,
                       &self);
    if (td_sched_init_for(&runner->sched, &runner->setup, &runner->memory->placement))
        runner->order = td_order_create(&runner->sched, machine, self);
    if (!runner->order)
        return td_fail_no_memory(err);
    td_exec_borrow_pools(runner->exec, &runner->sched.kv);

    const td_draft_source *drafter = &runner->drafting.sources[TD_SOURCE_MODEL];
    td_order_set_drafter(runner->order, td_drafting_write, &runner->drafting, drafter->cost_share);
    if (drafter->reads_hidden_rows) {
        runner->sched.limits.never_plans_ahead = true;
        td_keep_hidden_rows(runner->exec);
    }
    runner->sched.limits.verifies_all = override && override->verifies_all;
    return TANDEM_OK;
}

static uint64_t free_ram(void)
{
    return td_host_ram_free("").free_bytes;
}

static void init_memory(td_runner *runner, const td_override *override, const td_fit *fit)
{
    const tandem_engine_params *params = &runner->setup.params;
    const td_room *host = &fit->rooms[TD_CPU_SITE];
    bool is_on_cpu = fit->placement.site_count == 1;
    bool is_sized =
        host->is_budget || (is_on_cpu ? params->device_kv_tokens : params->host_kv_tokens);
    td_ram_keeper_init(&runner->ram, &runner->sched, runner->memory, is_sized,
                       override && override->free_ram ? override->free_ram : free_ram);

    /* The other half of what a budget sets aside is for the tokenizer and the code. */
    runner->request_bytes = host->is_budget ? host->set_aside / 2 : (host->bytes - host->used) / 4;
}

static tandem_status load(td_runner *runner, const td_override *override, td_fit *fit,
                          tandem_error *err)
{
    TD_TRY(td_progress_report(runner->setup.progress, 0, err));

    /* Free memory is read once the drivers have taken their own. */
    const td_device_list *list = &runner->setup.devices;
    tandem_hardware *hardware = runner->setup.params.hardware;
    for (uint32_t site = 1; site < list->count; site++)
        TD_TRY(td_hardware_open(hardware, &list->of[site], &runner->devices[site], err));
    TD_TRY(td_setup_choose_drafter(&runner->setup, err));
    TD_TRY(td_setup_fit(&runner->setup, fit, err));
    TD_TRY(td_sharing_grant(&runner->setup, fit, &runner->grant, err));
    if (override && override->rearrange)
        override->rearrange(override->user, &fit->placement);
    if (td_site_is_used(&fit->placement, TD_CPU_SITE))
        TD_TRY(
            td_hardware_open(hardware, &list->of[TD_CPU_SITE], &runner->devices[TD_CPU_SITE], err));

    TD_TRY(td_exec_memory_plan(&fit->placement, &runner->memory, err));
    TD_TRY(td_exec_memory_allocate(runner->memory, runner->devices, runner->setup.progress, err));
    runner->main = &runner->memory->sites[td_main_site(&fit->placement)];
    runner->device_ids = td_placement_ids(&fit->placement);
    return td_exec_create(runner->memory, runner->trace, &runner->exec, err);
}

static void unload(td_runner *runner)
{
    for (size_t site = 0; site < TD_MAX_SITES; site++)
        td_device_drain(runner->devices[site]);
    td_drafting_destroy(&runner->drafting);
    td_unload_drafter(runner);
    td_setup_drop_drafter(&runner->setup);
    td_order_destroy(runner->order);
    td_sched_destroy(&runner->sched);
    td_exec_destroy(runner->exec);
    td_exec_memory_destroy(runner->memory);
    for (size_t site = 0; site < TD_MAX_SITES; site++)
        td_device_close(runner->devices[site]);
    td_grant_release(&runner->grant);
    *runner = (td_runner){.setup = runner->setup, .trace = runner->trace};
}

static tandem_status start(td_runner *runner, const td_override *override, td_fit *fit,
                           tandem_error *err)
{
    td_setup *setup = &runner->setup;
    if (setup->params.trace_path)
        TD_TRY(td_trace_open(setup->params.trace_path, &runner->trace, err));
    tandem_error why;
    tandem_status status =
        override ? td_setup_use(setup, &override->devices, &why) : td_setup_choose(setup, &why);
    if (override && override->costs) {
        setup->costs[override->devices.count - 1] = *override->costs;
        setup->has_costs[override->devices.count - 1] = true;
    }
    if (override && override->cpu_costs) {
        setup->costs[TD_CPU_SITE] = *override->cpu_costs;
        setup->has_costs[TD_CPU_SITE] = true;
    }
    if (!status)
        status = load(runner, override, fit, &why);
    bool is_the_gpus_fault =
        status == TANDEM_E_NO_MEMORY || status == TANDEM_E_DEVICE || status == TANDEM_E_DEVICE_LOST;
    if (!is_the_gpus_fault || !td_setup_is_auto(setup) || setup->devices.count <= 1)
        return status ? td_fail(err, status, "%s", why.message) : TANDEM_OK;
    unload(runner);
    TD_TRY(td_setup_fall_back(setup, &why, err));
    return load(runner, override, fit, err);
}

tandem_status td_runner_create(const td_model *model, const tandem_engine_params *params,
                               const td_override *override, td_runner **out, tandem_error *err)
{
    *out = NULL;
    td_runner *runner = td_zalloc(sizeof(*runner));
    if (!runner)
        return td_fail_no_memory(err);
    td_fit fit;
    tandem_status status = td_setup_init(&runner->setup, model, params,
                                         override ? TD_PROFILING_NONE : TD_PROFILING_QUICK, err);
    td_progress progress = {.report = params->progress, .user = params->progress_user};
    runner->setup.progress = &progress;
    if (!status)
        status = start(runner, override, &fit, err);
    if (!status)
        status = td_open_sources(runner, override, err);
    runner->setup.progress = NULL;
    if (!status)
        status = init_scheduler(runner, override, err);
    if (status) {
        td_runner_destroy(runner);
        return status;
    }
    init_memory(runner, override, &fit);
    td_report_fit(&runner->setup, &fit, runner->memory);
    if (override && override->inspect)
        override->inspect(override->user, runner);
    *out = runner;
    return TANDEM_OK;
}

void td_runner_destroy(td_runner *runner)
{
    if (!runner)
        return;
    unload(runner);
    td_trace_close(runner->trace);
    td_setup_destroy(&runner->setup);
    td_free(runner);
}

tandem_status td_runner_advance(td_runner *runner, const td_plan **out, tandem_error *err)
{
    TD_TRY(td_order_advance(runner->order, out, err));
    if (!*out)
        return TANDEM_OK;
    if ((*out)->entry_count > 0)
        runner->steps[(*out)->schedule]++;
    for (td_tier tier = 0; tier < TD_TIERS; tier++)
        runner->decode_reads[tier] += (*out)->result.kv_reads[tier];
    return TANDEM_OK;
}

static double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* A pool in the CPU's memory is committed as it is used. */
static uint64_t touched_bytes(const td_runner *runner, const td_share *layers, td_tier tier)
{
    const td_spec *spec = runner->memory->spec;
    uint64_t bytes = 0;
    for (uint32_t layer = layers->first_layer; layer < layers->end_layer; layer++)
        bytes += runner->sched.kv.pools[td_pool_group(spec, layer)][tier].touched *
                 td_pool_item_bytes(spec, layer);
    return bytes;
}

static void count_bytes(const td_runner *runner, tandem_stats *stats)
{
    const td_exec_memory *memory = runner->memory;
    uint64_t device = 0, host = 0;
    for (uint32_t i = 0; i < memory->placement.site_count; i++) {
        const td_site *site = &memory->sites[i];
        td_site_bytes bytes = td_site_bytes_of(site);
        if (i == TD_CPU_SITE) {
            bytes.kv = touched_bytes(runner, site->share, TD_TIER_DEVICE);
            bytes.states = 0; /* they are counted with the pages */
            host += td_own_bytes(bytes);
        } else {
            device += td_own_bytes(bytes);
        }
        host += bytes.staging + touched_bytes(runner, site->share, TD_TIER_HOST);
    }
    if (runner->drafter.memory) {
        td_drafter_total drafter = td_drafter_total_of(runner->drafter.memory, &memory->placement);
        device += drafter.on_gpus;
        host += drafter.on_host;
    }
    stats->device_bytes_peak = memory->placement.site_count > 1 ? device : host;
    stats->host_bytes_peak = host;
}

static void count_pages(const td_pool *pool, tandem_pool_stats *stats)
{
    stats->capacity += pool->capacity;
    stats->in_use += pool->in_use - pool->idle;
    stats->cached += pool->idle;
}

void td_runner_stats(const td_runner *runner, tandem_stats *stats)
{
    const td_exec_counters *counters = td_exec_counters_of(runner->exec);
    const double *reads = runner->decode_reads;
    const td_kv *kv = &runner->sched.kv;
    stats->device = runner->device_ids.text;
    stats->context_tokens = runner->memory->placement.shape.context;
    stats->host_attention_share =
        share(reads[TD_TIER_HOST], reads[TD_TIER_DEVICE] + reads[TD_TIER_HOST]);
    stats->host_overlap_share =
        share((double)counters->overlapped_jobs, (double)counters->host_jobs);
    stats->expert_hit_share =
        td_cached_layers(&runner->memory->placement)
            ? share((double)counters->expert_hits, (double)counters->expert_picks)
            : -1;
    stats->device_only_steps = runner->steps[TD_SCHEDULE_DEVICE_ONLY];
    stats->split_steps = runner->steps[TD_SCHEDULE_SPLIT];
    stats->pipeline_steps = runner->steps[TD_SCHEDULE_PIPELINE];
    stats->stride_steps = runner->steps[TD_SCHEDULE_STRIDE];
    stats->overlap_steps = runner->steps[TD_SCHEDULE_OVERLAP];
    stats->pages_to_host = counters->pages_moved_to[TD_TIER_HOST];
    stats->pages_to_device = counters->pages_moved_to[TD_TIER_DEVICE];
    stats->streamed_weight_bytes = counters->streamed_weight_bytes;
    stats->streamed_kv_bytes = counters->streamed_kv_bytes;
    stats->reused_prompt_tokens = runner->sched.reused_tokens;
    stats->prompt_cache_unwritten_prefixes = runner->sched.prefixes.unsaved_count;
    stats->drafted_tokens = runner->sched.drafts.drafted;
    stats->accepted_tokens = runner->sched.drafts.accepted;
    stats->device_pool = stats->host_pool = (tandem_pool_stats){0};
    for (uint32_t group = 0; group < kv->group_count; group++) {
        count_pages(&kv->pools[group][TD_TIER_DEVICE], &stats->device_pool);
        count_pages(&kv->pools[group][TD_TIER_HOST], &stats->host_pool);
    }
    stats->pages_in_use = stats->device_pool.in_use + stats->host_pool.in_use;
    stats->waiting_requests = runner->sched.waiting_count;
    count_bytes(runner, stats);
}
