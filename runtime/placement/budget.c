/* The search for a fit: the step's size and the weights' places first, then the pools. */
#include "layout/experts.h"
#include "placement/estimate.h"
#include "placement/fitter.h"

#define MIN_ROWS 16U

/* Steps shrink this far before any weight leaves a GPU. */
#define FAIR_ROWS 64U

#define DEFAULT_RUNNING 256U

/* Each request takes a row of logits, and the CPU is bound by arithmetic well before this many. */
#define DEFAULT_RUNNING_ON_CPU 64U

/* Weights leave a GPU until it has room for this much KV. */
#define FAIR_KV_TOKENS 2048U

/* Scratch under this share of a room is not worth smaller steps. */
#define SMALL_SCRATCH_SHARE 16U

/* The weights that a row meets in the stage that has the most. */
static uint64_t largest_stage_weights(const td_spec *spec)
{
    uint64_t largest = 0, stage = 0;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_weight_counts counts = td_layer_weights(spec, layer);
        if (td_attends(&spec->layers[layer])) {
            largest = TD_MAX(largest, stage + counts.qkv);
            stage = counts.per_row - counts.qkv;
        } else {
            stage += counts.per_row;
        }
    }
    return TD_MAX(largest, stage);
}

/* Neither a stage nor the head is ever submitted in parts, so on an integrated GPU each takes only
 * the rows that end before the watchdog does. A card is far within that with any step. */
static uint64_t rows_within_watchdog(const td_fitter *f, uint64_t weights_per_row)
{
    const td_device_list *devices = f->in->devices;
    uint64_t rows = UINT32_MAX;
    for (const td_device_info *info = devices->of; info < devices->of + devices->count; info++) {
        if (info->kind == TD_DEVICE_INTEGRATED && info->max_submission_macs)
            rows = TD_MIN(rows, info->max_submission_macs / TD_MAX(weights_per_row, 1));
    }
    return rows > MIN_ROWS ? rows / MIN_ROWS * MIN_ROWS : TD_MAX(rows, 1);
}

static uint32_t most_outputs(const td_fitter *f, uint32_t rows)
{
    const td_device_list *devices = f->in->devices;
    uint64_t logit_rows = devices->of[devices->count - 1].max_binding_bytes /
                          (TD_ROUND_UP(f->spec->vocab, 4) * sizeof(float));
    logit_rows =
        TD_MIN(logit_rows, rows_within_watchdog(f, (uint64_t)f->spec->vocab * f->spec->width));
    return (uint32_t)TD_MIN(rows, TD_MAX(logit_rows, 1));
}

static uint32_t running_for(const td_fitter *f, td_attempt a)
{
    const td_device_list *devices = f->in->devices;
    bool cpu_runs = devices->count == 1 || devices->names_cpu || a.level > 0 || a.head_on_cpu;
    uint32_t usual = cpu_runs ? DEFAULT_RUNNING_ON_CPU : DEFAULT_RUNNING;
    uint32_t running = f->in->params->max_running ? f->in->params->max_running : usual;
    return TD_MIN(running, most_outputs(f, a.rows));
}

uint32_t td_extra_outputs(const td_fitter *f, const td_exec_shape *shape)
{
    uint32_t most = f->in->verifies_drafts ? most_outputs(f, shape->max_rows) : 0;
    return TD_SUB_OR_ZERO(TD_MIN(td_outputs_for_drafts(shape->max_running), most),
                          shape->max_running);
}

/* Only while experts alone have left a lone card. An integrated GPU reads the same RAM as the CPU,
 * so a copy there would only take more of it. */
static bool has_expert_cache(const td_fitter *f, td_attempt a)
{
    const td_device_list *devices = f->in->devices;
    return a.caches && devices->count == 2 && !devices->names_cpu && a.level > 0 &&
           a.level <= td_expert_levels(f) &&
           devices->of[TD_CACHE_SITE].kind != TD_DEVICE_INTEGRATED;
}

void td_fitter_set(td_fitter *f, td_attempt a)
{
    uint64_t safe_rows = rows_within_watchdog(f, largest_stage_weights(f->spec));
    a.rows = (uint32_t)TD_MIN(a.rows, safe_rows);
    f->fit.placement.shape = (td_exec_shape){
        .max_rows = a.rows, .max_running = running_for(f, a), .context = f->fit.wanted_context};
    f->fit.placement.shape.extra_outputs = td_extra_outputs(f, &f->fit.placement.shape);
    uint64_t asked = f->asked_pages[TD_TIER_DEVICE];
    td_set_pools(f, TD_TIER_DEVICE,
                 asked ? asked : td_pages_for(TD_MIN(a.kv_tokens, f->fit.wanted_context)));
    if (f->has_host_pool)
        td_set_pools(f, TD_TIER_HOST, TD_MAX(f->asked_pages[TD_TIER_HOST], 1));
    td_set_shares(f, a.level, a.head_on_cpu);
    uint32_t stream_rows =
        a.streams && f->fit.is_short ? td_estimate_stream_rows(&f->fit.placement) : 0;
    f->fit.placement.shape.stream_rows = stream_rows <= a.rows ? stream_rows : 0;
    f->fit.placement.shape.cache_rows = has_expert_cache(f, a) ? TD_MIN(a.rows, TD_USUAL_ROWS) : 0;
}

tandem_status td_fitter_try(td_fitter *f, td_attempt a)
{
    td_fitter_set(f, a);
    return td_fitter_measure(f);
}

/* Sets and tries the lowest level at which the GPUs have room, or else the last. */
static tandem_status bisect_levels(td_fitter *f, td_attempt *a)
{
    uint32_t low = 0, high = td_last_level(f);
    for (a->level = 0; low < high; a->level = (low + high) / 2) {
        TD_TRY(td_fitter_try(f, *a));
        if (td_gpus_fit(f))
            high = a->level;
        else
            low = a->level + 1;
    }
    return td_fitter_try(f, *a);
}

/* The output goes to the CPU only if no level fits without that. */
static tandem_status try_levels(td_fitter *f, td_attempt *a)
{
    a->head_on_cpu = false;
    TD_TRY(bisect_levels(f, a));
    if (td_gpus_fit(f) || td_last_level(f) == 0)
        return TANDEM_OK;
    a->head_on_cpu = true;
    return bisect_levels(f, a);
}

/* Whether smaller steps would give little more to the pools or, where they are short of it, to the
 * weights. */
static bool scratch_is_modest(const td_fitter *f)
{
    for (uint32_t site = 0; site < f->fit.placement.site_count; site++) {
        const td_room *room = &f->fit.rooms[site];
        bool is_short = site != TD_CPU_SITE && f->fit.is_short;
        if (f->scratch[site] > room->bytes / SMALL_SCRATCH_SHARE &&
            (is_short || td_room_left(room) < 2 * f->scratch[site]))
            return false;
    }
    return true;
}

/* Sets and tries the attempt that keeps the most weights on the GPUs. */
static tandem_status fit_weights(td_fitter *f, td_attempt *a)
{
    const uint32_t most_rows = TD_MAX(TD_USUAL_ROWS, f->in->params->max_running);
    bool sizes_pools =
        !f->asked_pages[TD_TIER_DEVICE] || (f->has_host_pool && !f->asked_pages[TD_TIER_HOST]);
    *a = (td_attempt){.kv_tokens = FAIR_KV_TOKENS};
    for (a->rows = most_rows; a->rows >= FAIR_ROWS; a->rows /= 2) {
        TD_TRY(td_fitter_try(f, *a));
        if (td_all_fits(f) && (!sizes_pools || scratch_is_modest(f) || a->rows / 2 < FAIR_ROWS))
            return TANDEM_OK;
    }
    for (a->rows = most_rows; a->rows >= MIN_ROWS; a->rows /= 2) {
        TD_TRY(try_levels(f, a));
        if (td_all_fits(f) && (scratch_is_modest(f) || a->rows / 2 < MIN_ROWS))
            return TANDEM_OK;
    }
    *a = (td_attempt){.rows = MIN_ROWS, .kv_tokens = 1};
    TD_TRY(try_levels(f, a));
    return td_all_fits(f) ? TANDEM_OK : td_fitter_refuse(f);
}

/* Gives the attempt an expert cache, if the experts that are left can make room for its buffers. */
static tandem_status add_expert_cache(td_fitter *f, td_attempt *a)
{
    td_attempt with = *a;
    with.caches = true;
    for (; has_expert_cache(f, with); with.level++) {
        TD_TRY(td_fitter_try(f, with));
        if (td_all_fits(f)) {
            *a = with;
            return TANDEM_OK;
        }
    }
    return with.level == a->level ? TANDEM_OK : td_fitter_try(f, *a);
}

/* It gets the room that the pools have left, besides what they lend it. */
static tandem_status grow_expert_cache(td_fitter *f)
{
    td_placement *placement = &f->fit.placement;
    if (!placement->shape.cache_rows)
        return TANDEM_OK;
    uint64_t bytes = td_room_left(&f->fit.rooms[TD_CACHE_SITE]);
    if (placement->devices[TD_CACHE_SITE].kind != TD_DEVICE_DISCRETE)
        bytes = TD_MIN(bytes, td_host_share(f));
    placement->shape.cache_bytes = bytes - bytes % TD_SPAN_ALIGN;
    return td_fitter_measure(f);
}

static tandem_status fit(td_fitter *f, bool has_host_pool, td_pool_limit *limit)
{
    f->has_host_pool = has_host_pool;
    f->device_states = f->in->states;
    td_attempt fullest;
    TD_TRY(fit_weights(f, &fullest));
    TD_TRY(add_expert_cache(f, &fullest));
    TD_TRY(td_tune_fit(f, fullest));
    TD_TRY(td_grow_pools(f, limit));
    return grow_expert_cache(f);
}

/* The staging for a host pool takes device memory too. That may push weights out only if the pool
 * is what lets a request reach its context. */
static tandem_status add_host_pool(td_fitter *f, td_fit *out)
{
    tandem_error *err = f->err;
    bool is_asked = f->asked_pages[TD_TIER_HOST] > 0;
    td_pool_limit limit;
    f->err = is_asked ? err : NULL;
    tandem_status status = fit(f, true, &limit);
    if (status && is_asked)
        return status;
    bool is_longer = f->fit.placement.shape.context > out->placement.shape.context;
    bool pushes_weights_out = f->fit.is_short && !f->fit.favours_kv && !out->is_short;
    if (status || (!is_asked && !is_longer && pushes_weights_out)) {
        out->host_pool_why = "there is no room for one";
        return TANDEM_OK;
    }
    *out = f->fit;
    out->host_pool_why = "requests can fill the device's";
    return TANDEM_OK;
}

tandem_status td_budget_fit(const td_budget_input *in, td_fit *out, tandem_error *err)
{
    const td_spec *spec = &in->model->spec;
    td_fitter f = {
        .in = in,
        .spec = spec,
        .asked_pages = {TD_DIV_UP(in->params->device_kv_tokens, TD_PAGE_TOKENS),
                        TD_DIV_UP(in->params->host_kv_tokens, TD_PAGE_TOKENS)},
        .err = err,
        .fit = {.placement = {.model = in->model, .site_count = in->devices->count},
                .wanted_context = in->params->context ? in->params->context : spec->context},
    };
    uint32_t listed = in->devices->count - !in->devices->names_cpu;
    if (listed > spec->layer_count)
        return td_fail(err, TANDEM_E_INVALID,
                       "the model's %u layers cannot be spread over %u devices; list fewer",
                       spec->layer_count, listed);
    if (listed > td_layer_parts(spec))
        return td_fail(err, TANDEM_E_INVALID,
                       "the model's layers from %u on share their KV, so it cannot be spread over "
                       "%u devices; list at most %u",
                       td_layer_parts(spec) - 1, listed, td_layer_parts(spec));
    memcpy(f.fit.placement.devices, in->devices->of, sizeof(in->devices->of));
    td_find_rooms(in, f.fit.rooms);
    TD_TRY(td_check_asked_pools(&f));

    td_pool_limit limit;
    TD_TRY(fit(&f, in->host_pool == TD_HOST_POOL_ALWAYS, &limit));
    *out = f.fit;
    if (in->host_pool == TD_HOST_POOL_ALWAYS)
        out->host_pool_why = "the schedule needs one";
    else if (in->host_pool == TD_HOST_POOL_NEVER)
        out->host_pool_why =
            in->devices->count == 1 ? "the CPU has one pool" : "the schedule is device-only";
    else if (limit == TD_POOL_IS_AMPLE)
        out->host_pool_why = "the device's holds every request at its full context";
    else if (limit == TD_POOL_FILLS_HOST && !f.asked_pages[TD_TIER_HOST])
        out->host_pool_why = "the device's is in the same RAM, so there is nothing to gain";
    else
        return add_host_pool(&f, out);
    return TANDEM_OK;
}
