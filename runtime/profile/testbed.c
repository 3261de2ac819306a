#include "profile/testbed.h"

#include "os/thread.h"
#include "placement/budget.h"
#include "placement/model.h"

/* Weights, and each pool, of more than a cache holds. A software driver is far from being bound by
 * memory, and would take minutes over that much. */
#define SAMPLE_BYTES (256 * TD_MIB)
#define SOFTWARE_SAMPLE_BYTES (16 * TD_MIB)

#define MIN_POOL_TOKENS 256U
#define MAX_POOL_TOKENS 32768U

/* A small positive number in every type that a page holds. */
#define PAGE_FILL 0x2c

static const td_machine *const machine = &td_exec_machine;

static tandem_status fit(td_testbed *bed, const td_subject *subject, td_fit *out, tandem_error *err)
{
    td_free(bed->model);
    bed->model = td_model_sample(subject->model, bed->sampled);
    if (!bed->model)
        return td_fail_no_memory(err);
    bed->layers = bed->model->graph.attention_count;
    td_device_list devices = {
        subject->device->kind == TD_DEVICE_CPU ? 1 : 2, {*subject->cpu, *subject->device}, false};
    tandem_engine_params params = {
        .context = bed->pool_tokens,
        .device_memory_bytes = subject->params->device_memory_bytes,
        .host_memory_bytes = subject->params->host_memory_bytes,
        .device_kv_tokens = bed->pool_tokens,
        .host_kv_tokens = bed->pool_tokens,
    };
    td_budget_input in = {bed->model, subject->quantize,   &devices, td_host_memory_free(""),
                          &params,    TD_HOST_POOL_ALWAYS, true,     .states = TD_TESTBED_STATES};
    return td_budget_fit(&in, out, err);
}

/* Takes less, first of KV and then of layers, until it is within the budgets. */
static tandem_status size(td_testbed *bed, const td_subject *subject, td_fit *out,
                          tandem_error *err)
{
    const td_spec *spec = &subject->model->spec;
    uint64_t bytes =
        subject->device->kind == TD_DEVICE_SOFTWARE ? SOFTWARE_SAMPLE_BYTES : SAMPLE_BYTES;
    td_share first = {.end_layer = 1, .end_expert_layer = 1, .quantize = subject->quantize};
    uint64_t layer_bytes = td_share_bytes(subject->model, &first);
    uint32_t least = td_first_attending(spec) + 1;
    bed->sampled =
        (uint32_t)TD_MIN(TD_MAX(TD_DIV_UP(bytes, layer_bytes), least), spec->layer_count);
    uint64_t tokens = bytes / td_layers_page_bytes(spec, 0, bed->sampled) * TD_PAGE_TOKENS;
    bed->pool_tokens = MAX_POOL_TOKENS;
    while (bed->pool_tokens > tokens && bed->pool_tokens > 8 * MIN_POOL_TOKENS)
        bed->pool_tokens /= 2;
    for (;;) {
        tandem_status status = fit(bed, subject, out, err);
        if (status != TANDEM_E_NO_MEMORY ||
            (bed->sampled == least && bed->pool_tokens == MIN_POOL_TOKENS))
            return status;
        if (bed->pool_tokens > MIN_POOL_TOKENS)
            bed->pool_tokens /= 2;
        else
            bed->sampled = TD_MAX(bed->sampled / 2, least);
    }
}

static bool make_requests(td_testbed *bed)
{
    uint32_t pages = td_pages_for(bed->pool_tokens);
    bed->sequences = td_calloc(bed->max_running, sizeof(td_sequence));
    bed->tokens = td_calloc(bed->pool_tokens + bed->max_running, sizeof(int32_t));
    bed->plan.entries = td_calloc(bed->max_running, sizeof(td_entry));
    bed->plan.migrations =
        td_calloc(bed->memory->placement.shape.max_migrations, sizeof(td_migration));
    for (uint32_t i = 0; bed->tokens && i < bed->pool_tokens + bed->max_running; i++)
        bed->tokens[i] = (int32_t)(td_mix_u64(i) % bed->model->spec.vocab);
    for (td_tier tier = 0; tier < TD_TIERS; tier++) {
        bed->pages[tier] = td_calloc(pages, sizeof(td_page));
        for (uint32_t i = 0; bed->pages[tier] && i < pages; i++)
            bed->pages[tier][i] = (td_page){i, tier};
    }
    return bed->sequences && bed->tokens && bed->plan.entries && bed->plan.migrations &&
           bed->pages[TD_TIER_DEVICE] && bed->pages[TD_TIER_HOST];
}

static void plan_requests(td_testbed *bed, td_trial trial, td_tier tier)
{
    uint32_t pages = td_pages_for(trial.context);
    bed->plan.is_whole = trial.kind == TD_TRIAL_WHOLE;
    bed->plan.entry_count = trial.requests;
    for (uint32_t i = 0; i < trial.requests; i++) {
        td_sequence *sequence = &bed->sequences[i];
        *sequence = (td_sequence){
            .request = {.sequence = sequence,
                        .known = trial.context,
                        .limit = trial.context,
                        .slot = i},
            .tokens = bed->tokens + i,
        };
        sequence->request.kv.tables[0] =
            (td_page_table){.pages = bed->pages[tier] + (size_t)i * pages,
                            .end = pages,
                            .on_host = tier == TD_TIER_HOST ? pages : 0};
        sequence->request.origin = sequence->request.kv.state =
            (td_state){{i % TD_TESTBED_STATES, TD_TIER_DEVICE}, trial.context};
        bed->plan.entries[i] = (td_entry){
            .request = &sequence->request,
            .position = trial.context - trial.rows,
            .count = trial.rows,
            .resume_layer = TD_NO_LAYER,
            .park_layer = TD_NO_LAYER,
        };
        if (trial.kind == TD_TRIAL_HEAD)
            bed->plan.entries[i].output_count = bed->plan.entries[i].new_tokens = 1;
    }
}

/* Queues one half of a step's worth of migrations, from page `first` on. */
static tandem_status move(td_testbed *bed, uint32_t first, td_tier side, td_tier to, td_mark *out,
                          tandem_error *err)
{
    uint32_t pages = td_pages_for(bed->pool_tokens);
    td_tier from = td_other_tier(to);
    bed->plan.migration_count = TD_MIN(bed->memory->placement.shape.max_migrations, pages / 2);
    for (uint32_t i = 0; i < bed->plan.migration_count; i++) {
        uint32_t page = (first + i) % pages;
        bed->plan.migrations[i].move = (td_page_move){.from = {page, from}, .to = {page, to}};
    }
    out->timeline = side == TD_TIER_HOST ? TD_TIMELINE_HOST_COPY : TD_TIMELINE_BUS;
    return machine->move(bed->exec, &bed->plan, side, to, &out->serial, err);
}

static tandem_status await(td_testbed *bed, td_mark mark, tandem_error *err)
{
    return machine->wait(bed->exec, mark, true, NULL, err);
}

/* Untouched memory would all be one cached page of zeros. */
static tandem_status fill_pools(td_testbed *bed, tandem_error *err)
{
    for (uint32_t layer = 0; layer < bed->sampled; layer++) {
        td_span bank = bed->memory->pools[TD_TIER_HOST][layer].banks[0];
        if (bank.buffer)
            memset(td_span_mapped(bank), PAGE_FILL, bank.size);
    }
    td_mark mark;
    TD_TRY(move(bed, 0, TD_TIER_HOST, TD_TIER_DEVICE, &mark, err));
    TD_TRY(await(bed, mark, err));
    for (uint32_t page = 0; page < td_pages_for(bed->pool_tokens);
         page += bed->plan.migration_count) {
        TD_TRY(move(bed, page, TD_TIER_DEVICE, TD_TIER_DEVICE, &mark, err));
        TD_TRY(await(bed, mark, err));
    }
    return TANDEM_OK;
}

tandem_status td_testbed_open(td_testbed *bed, const td_subject *subject, tandem_error *err)
{
    *bed = (td_testbed){0};
    td_fit sized;
    TD_TRY(size(bed, subject, &sized, err));
    bed->max_rows = TD_MIN(sized.placement.shape.max_rows, bed->pool_tokens);
    bed->max_running = TD_MIN(sized.placement.shape.max_running, td_pages_for(bed->pool_tokens));
    for (uint32_t site = 0; site < sized.placement.site_count; site++)
        TD_TRY(td_device_open(&sized.placement.devices[site], &bed->devices[site], err));
    TD_TRY(td_exec_memory_plan(&sized.placement, &bed->memory, err));
    TD_TRY(td_exec_memory_allocate(bed->memory, bed->devices, &(td_progress){0}, err));
    TD_TRY(td_exec_create(bed->memory, NULL, &bed->exec, err));
    return make_requests(bed) ? fill_pools(bed, err) : td_fail_no_memory(err);
}

void td_testbed_close(td_testbed *bed)
{
    for (size_t site = 0; site < TD_MAX_SITES; site++)
        td_device_drain(bed->devices[site]);
    td_exec_destroy(bed->exec);
    td_exec_memory_destroy(bed->memory);
    for (size_t site = 0; site < TD_MAX_SITES; site++)
        td_device_close(bed->devices[site]);
    td_free(bed->model);
    td_free(bed->sequences);
    td_free(bed->tokens);
    td_free(bed->plan.entries);
    td_free(bed->plan.migrations);
    td_free(bed->pages[TD_TIER_DEVICE]);
    td_free(bed->pages[TD_TIER_HOST]);
}

/* The head of a step that has no outputs does nothing but give a mark. */
static tandem_status await_device(td_testbed *bed, tandem_error *err)
{
    td_mark mark = {.timeline = TD_TIMELINE_DEVICE};
    TD_TRY(machine->head(bed->exec, &bed->plan, &mark.serial, err));
    return await(bed, mark, err);
}

static tandem_status queue_dense(td_testbed *bed, uint32_t stage, tandem_error *err)
{
    uint64_t serial;
    td_stage_batch batch = {.step = &bed->plan, .stage = stage, .has_main = true};
    return machine->dense(bed->exec, &batch, &serial, err);
}

static tandem_status queue_layers(td_testbed *bed, td_trial_kind kind, tandem_error *err)
{
    for (uint32_t layer = 0; layer < bed->layers; layer++) {
        if (kind == TD_TRIAL_CUT)
            TD_TRY(queue_dense(bed, layer, err));
        TD_TRY(machine->attend(bed->exec, &bed->plan, layer, err));
        if (kind == TD_TRIAL_PING)
            TD_TRY(await_device(bed, err));
    }
    return kind == TD_TRIAL_CUT ? queue_dense(bed, bed->layers, err) : TANDEM_OK;
}

static tandem_status run_on_device(td_testbed *bed, td_trial trial, double *ns, tandem_error *err)
{
    uint64_t serial;
    plan_requests(bed, trial, TD_TIER_DEVICE);
    TD_TRY(machine->begin(bed->exec, &bed->plan, err));
    uint64_t start_ns = td_now_ns();
    if (trial.kind == TD_TRIAL_WHOLE)
        TD_TRY(machine->whole(bed->exec, &bed->plan, &serial, err));
    else if (trial.kind != TD_TRIAL_HEAD)
        TD_TRY(queue_layers(bed, trial.kind, err));
    TD_TRY(await_device(bed, err));
    *ns = (double)(td_now_ns() - start_ns);
    return TANDEM_OK;
}

/* The rows that the CPU reads come from a real stage. Beside it the device runs a step of its
 * own, and the bus reads pages. */
static tandem_status run_on_host(td_testbed *bed, td_trial trial, double *ns, tandem_error *err)
{
    td_mark bus = {0};
    plan_requests(bed, trial, TD_TIER_HOST);
    TD_TRY(machine->begin(bed->exec, &bed->plan, err));
    TD_TRY(queue_dense(bed, 0, err));
    TD_TRY(await_device(bed, err));
    if (trial.kind == TD_TRIAL_HOST && bed->devices[1]) {
        plan_requests(bed, (td_trial){TD_TRIAL_WHOLE, 1, 1, 1}, TD_TIER_DEVICE);
        TD_TRY(machine->begin(bed->exec, &bed->plan, err));
        TD_TRY(
            move(bed, td_pages_for(bed->pool_tokens) / 2, TD_TIER_DEVICE, TD_TIER_HOST, &bus, err));
        TD_TRY(machine->whole(bed->exec, &bed->plan, &(uint64_t){0}, err));
        plan_requests(bed, trial, TD_TIER_HOST);
        TD_TRY(machine->begin(bed->exec, &bed->plan, err));
    }
    uint64_t start_ns = td_now_ns(), busy_ns = 0;
    for (uint32_t layer = 0; layer < bed->layers; layer++) {
        td_stage_batch batch = {.step = &bed->plan, .stage = layer, .has_main = true};
        td_mark mark = {.timeline = TD_TIMELINE_HOST};
        uint64_t job_ns = 0;
        TD_TRY(machine->host_attend(bed->exec, &batch, &mark.serial, err));
        TD_TRY(machine->wait(bed->exec, mark, true, &job_ns, err));
        busy_ns += job_ns;
    }
    *ns = (double)(trial.kind == TD_TRIAL_HOST ? busy_ns : td_now_ns() - start_ns - busy_ns);
    TD_TRY(await(bed, bus, err));
    return await_device(bed, err);
}

static tandem_status run_moves(td_testbed *bed, td_tier side, double *ns, tandem_error *err)
{
    uint64_t start_ns = td_now_ns();
    for (td_tier to = 0; to < TD_TIERS; to++) {
        td_mark mark;
        TD_TRY(move(bed, bed->next_page, side, to, &mark, err));
        TD_TRY(await(bed, mark, err));
        bed->next_page += bed->plan.migration_count;
    }
    *ns = (double)(td_now_ns() - start_ns) / TD_TIERS / bed->plan.migration_count;
    return TANDEM_OK;
}

tandem_status td_testbed_run(td_testbed *bed, td_trial trial, double *ns, tandem_error *err)
{
    if (trial.kind == TD_TRIAL_BUS || trial.kind == TD_TRIAL_STAGING)
        return run_moves(bed, trial.kind == TD_TRIAL_BUS ? TD_TIER_DEVICE : TD_TIER_HOST, ns, err);
    if (trial.kind == TD_TRIAL_HOST || trial.kind == TD_TRIAL_HOST_PING)
        return run_on_host(bed, trial, ns, err);
    return run_on_device(bed, trial, ns, err);
}
