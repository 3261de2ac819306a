/* An engine's own setup and fit, without the allocation, as the public API describes them. */
#include "engine/plan.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "engine/devices.h"
#include "engine/model.h"
#include "engine/report.h"
#include "layout/seats.h"

typedef struct shown_site {
    tandem_plan_device shown;
    td_shown_device device;
    td_share_text runs;
} shown_site;

/* All that a plan points to, but for literals. */
typedef struct shown_plan {
    tandem_plan shown; /* first, so that it has the allocation's address */
    td_ids_text ids, drafter_ids;
    td_share_text drafter_description;
    char why_device[sizeof(((td_setup *)NULL)->why)];
    shown_site sites[TD_MAX_SITES];
    const tandem_plan_device *site_pointers[TD_MAX_SITES];
    tandem_plan_group groups[TD_MAX_GROUPS];
    const tandem_plan_group *group_pointers[TD_MAX_GROUPS];
    tandem_plan_states states;
    tandem_plan_expert_cache expert_cache;
    tandem_plan_drafter drafter;
    tandem_plan_speed speed;
} shown_plan;

typedef struct source {
    const td_setup *setup;
    const td_fit *fit;
    const td_placement *placement;
    td_exec_memory *memory;
    td_exec_memory *drafter; /* may be NULL */
    td_drafter_total drafter_total;
} source;

/* Why the CPU has weights beside a GPU, or NULL. */
static const char *why_shared(const source *s)
{
    if (s->placement->site_count == 1 || !td_share_computes(&s->placement->shares[TD_CPU_SITE]))
        return NULL;
    if (!s->fit->is_short)
        return TD_PARAM(device) " lists it";
    if (s->fit->favours_kv)
        return "a token reads few of those weights but all of its KV, which needs the room";
    return td_spec_experts(s->memory->spec).count
               ? "the weights do not fit; experts go first, since a token reads few of them"
               : "the weights do not fit";
}

/* What the drafter adds to a site's total. */
static uint64_t drafter_bytes_on(const source *s, uint32_t site)
{
    if (!s->drafter || site == TD_CPU_SITE)
        return s->drafter_total.on_host;
    return td_own_bytes(td_drafter_bytes(s->drafter, s->placement, site));
}

static const tandem_plan_device *show_site(const source *s, uint32_t index, shown_site *storage)
{
    const td_site *site = &s->memory->sites[index];
    const td_share *share = site->share;
    const td_room *room = &s->fit->rooms[index];
    td_site_bytes bytes = td_site_bytes_of(site);
    bool has_experts = td_spec_experts(s->memory->spec).count > 0;
    storage->runs = td_share_describe(s->memory->spec, share);
    storage->shown = (tandem_plan_device){
        .device = td_show_device(site->info, &storage->device),
        .runs = storage->runs.text,
        .is_idle = !td_share_runs(share),
        .first_layer = share->first_layer,
        .layers = td_share_layers(share),
        .expert_layers = has_experts ? share->end_expert_layer - share->first_expert_layer : 0,
        .has_embedding = share->embedding,
        .has_output = share->head,
        .weight_bytes = bytes.weights,
        .kv_bytes = bytes.kv,
        .state_bytes = bytes.states,
        .scratch_bytes = bytes.scratch + bytes.backend,
        .drafter_bytes = drafter_bytes_on(s, index),
        .total_bytes = room->used,
        .limit_bytes = room->bytes,
        .limited_by = room->limited_by,
    };
    return &storage->shown;
}

static void show_sites(const source *s, shown_plan *p)
{
    tandem_plan *plan = &p->shown;
    uint32_t count = s->placement->site_count;
    uint64_t on_gpus = s->drafter_total.on_gpus, on_cpu = s->drafter_total.on_host;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t site = (i + 1) % count; /* the CPU is the first site, and is shown last */
        td_site_bytes bytes = td_site_bytes_of(&s->memory->sites[site]);
        p->site_pointers[i] = show_site(s, site, &p->sites[i]);
        if (site == TD_CPU_SITE)
            on_cpu += td_own_bytes(bytes);
        else
            on_gpus += td_own_bytes(bytes);
        plan->staging_bytes += bytes.staging;
        plan->host_kv_bytes += bytes.host_kv;
    }
    plan->devices = p->site_pointers;
    plan->device_count = count;
    plan->host_bytes = on_cpu + plan->staging_bytes + plan->host_kv_bytes;
    plan->device_bytes = count > 1 ? on_gpus : plan->host_bytes;
}

static void show_pools(const source *s, shown_plan *p)
{
    const td_spec *spec = s->memory->spec;
    for (uint32_t group = 0; group < spec->group_count; group++) {
        const uint32_t *pages = s->placement->shape.pages[group];
        p->groups[group] =
            (tandem_plan_group){.layers = spec->groups[group].layer_count,
                                .window = spec->groups[group].window,
                                .device_kv_tokens = pages[TD_TIER_DEVICE] * TD_PAGE_TOKENS,
                                .host_kv_tokens = pages[TD_TIER_HOST] * TD_PAGE_TOKENS};
        p->group_pointers[group] = &p->groups[group];
    }
    p->shown.groups = p->group_pointers;
    p->shown.group_count = spec->group_count;

    const uint32_t *states = s->placement->shape.pages[TD_STATE_GROUP];
    if (states[TD_TIER_DEVICE] == 0)
        return;
    p->states =
        (tandem_plan_states){.layers = spec->layer_count - td_attention_count(spec),
                             .bytes_each = td_layers_state_bytes(spec, 0, spec->layer_count),
                             .on_device = states[TD_TIER_DEVICE],
                             .on_host = states[TD_TIER_HOST]};
    p->shown.states = &p->states;
}

static void show_drafter(const source *s, shown_plan *p)
{
    if (!s->drafter)
        return;
    const td_placement *own = &s->drafter->placement;
    td_site_bytes bytes = s->drafter_total.parts;
    p->drafter_description = td_drafter_describe(own);
    p->drafter_ids = td_placement_ids(own);
    p->drafter = (tandem_plan_drafter){.description = p->drafter_description.text,
                                       .device = p->drafter_ids.text,
                                       .is_mtp_head = td_is_mtp_head(s->drafter->spec),
                                       .weight_bytes = bytes.weights,
                                       .kv_bytes = bytes.kv,
                                       .state_bytes = bytes.states,
                                       .scratch_bytes = bytes.scratch,
                                       .staging_bytes = bytes.staging,
                                       .kv_tokens = td_pool_tokens(own, TD_TIER_DEVICE),
                                       .context = own->shape.context,
                                       .max_running = own->shape.max_running};
    p->shown.drafter = &p->drafter;
}

static void show_speed(const source *s, shown_plan *p)
{
    td_speed speed;
    if (!td_setup_predict(s->setup, s->placement, &speed))
        return;
    p->speed = (tandem_plan_speed){.prefill_tokens_per_s = speed.prefill_tokens_per_s,
                                   .decode_tokens_per_s = speed.decode_tokens_per_s,
                                   .hybrid_bound = speed.hybrid_bound};
    p->shown.speed = &p->speed;
}

/* At its largest, with all that empty pools can lend it. */
static tandem_status show_expert_cache(const source *s, shown_plan *p, tandem_error *err)
{
    const td_placement *placement = s->placement;
    if (!td_cached_layers(placement))
        return TANDEM_OK;
    td_weights *seats;
    TD_TRY(td_seats_create(placement, &seats, err));
    td_loan loan = td_largest_loan(placement, NULL);
    uint32_t experts = td_seats_lay_out(seats, s->memory, &loan);
    td_weights_destroy(seats);
    double share = td_cached_share(placement, &loan);
    p->expert_cache = (tandem_plan_expert_cache){.layers = td_cached_layers(placement),
                                                 .experts = experts,
                                                 .bytes = td_cache_bytes(placement, &loan),
                                                 .least_bytes = placement->shape.cache_bytes,
                                                 .cached_share = share,
                                                 .hit_share = td_expected_hits(share)};
    p->shown.expert_cache = &p->expert_cache;
    return TANDEM_OK;
}

static tandem_status show(const source *s, shown_plan *p, tandem_error *err)
{
    const td_exec_shape *shape = &s->placement->shape;
    p->ids = td_placement_ids(s->placement);
    snprintf(p->why_device, sizeof(p->why_device), "%s", s->setup->why);
    p->shown = (tandem_plan){
        .device = p->ids.text,
        .why_device = p->why_device,
        .why_host_pool = s->fit->host_pool_why,
        .why_cpu_weights = why_shared(s),
        .kv_type = td_spec_kv_type_name(s->memory->spec),
        .device_kv_tokens = td_pool_tokens(s->placement, TD_TIER_DEVICE),
        .host_kv_tokens = td_pool_tokens(s->placement, TD_TIER_HOST),
        .has_host_pool = td_has_host_pool(shape),
        .context = shape->context,
        .max_running = shape->max_running,
        .max_rows = shape->max_rows,
        .stream_rows = shape->stream_rows,
        .streamed_bytes = shape->stream_rows ? td_streamed_bytes(s->placement) : 0,
    };
    show_sites(s, p);
    show_pools(s, p);
    show_drafter(s, p);
    show_speed(s, p);
    return show_expert_cache(s, p, err);
}

static tandem_status lay_out(source *s, tandem_error *err)
{
    TD_TRY(td_exec_memory_plan(s->placement, &s->memory, err));
    if (!s->setup->drafter.model)
        return TANDEM_OK;
    TD_TRY(td_drafter_memory_plan(&s->setup->drafter, s->placement, &s->drafter, err));
    s->drafter_total = td_drafter_total_of(s->drafter, s->placement);
    return TANDEM_OK;
}

tandem_status td_plan_begin(td_setup *setup, const tandem_model *model,
                            const tandem_engine_params *params, tandem_error *err)
{
    if (!model->network)
        return td_fail(
            err, TANDEM_E_INVALID,
            "the model was opened with tandem_model_open_text(); use tandem_model_open()");
    tandem_engine_params own;
    TD_TRY(td_copy_sized(&own, sizeof(own), params, "tandem_engine_params", err));
    TD_TRY(td_check_draft_vocabulary(model, &own, err));
    return td_setup_init(setup, model->network, &own, TD_PROFILING_STORED, err);
}

tandem_status td_plan_finish(td_setup *setup, td_fit *fit, tandem_plan **out, tandem_error *err)
{
    *out = NULL;
    TD_TRY(td_setup_choose_drafter(setup, err));
    TD_TRY(td_setup_fit(setup, fit, err));
    shown_plan *plan = td_zalloc(sizeof(*plan));
    if (!plan)
        return td_fail_no_memory(err);
    source s = {.setup = setup, .fit = fit, .placement = &fit->placement};
    tandem_status status = lay_out(&s, err);
    if (!status)
        status = show(&s, plan, err);
    td_exec_memory_destroy(s.drafter);
    td_exec_memory_destroy(s.memory);
    if (status) {
        td_free(plan);
        return status;
    }
    td_report_warnings(setup, fit);
    *out = &plan->shown;
    return TANDEM_OK;
}

tandem_status tandem_plan_create(const tandem_model *model, const tandem_engine_params *params,
                                 tandem_plan **out, tandem_error *err)
{
    *out = NULL;
    struct { /* too large for the stack of just any thread */
        td_setup setup;
        td_fit fit;
    } *work = td_zalloc(sizeof(*work));
    if (!work)
        return td_fail_no_memory(err);
    tandem_status status = td_plan_begin(&work->setup, model, params, err);
    if (!status)
        status = td_setup_choose(&work->setup, err);
    if (!status)
        status = td_plan_finish(&work->setup, &work->fit, out, err);
    td_setup_destroy(&work->setup);
    td_free(work);
    return status;
}

void tandem_plan_destroy(tandem_plan *plan)
{
    td_free(plan);
}
