#include "placement/drafter.h"

#include <string.h>

/* The requests that it drafts for at once; a larger batch seldom has rows to spare. With recurrent
 * layers each takes two states, which are large. */
#define MOST_REQUESTS 16U
#define MOST_RECURRENT_REQUESTS 4U
#define SNAPSHOT_STATES 2U

#define MOST_ROWS 256U

/* Its pool takes a share of the bytes of the model's, up to a limit. But it holds FAIR_TOKENS if
 * the model's does. A longer text is drafted from its end alone. */
#define POOL_SHARE 4U
#define MOST_POOL_BYTES (512 * TD_MIB)
#define FAIR_TOKENS 2048U

/* A draft model must read this much before its first draft, and attends to it in every layer. */
#define MOST_DRAFT_MODEL_CONTEXT 8192U

static bool is_same_device(const td_device_info *a, const td_device_info *b)
{
    return a->backend == b->backend && a->index == b->index;
}

static void place_draft_model(const td_drafter_choice *drafter, td_placement *out)
{
    uint32_t site = 0;
    while (site < out->site_count && !is_same_device(&out->devices[site], &drafter->device))
        site++;
    if (site == out->site_count)
        out->devices[out->site_count++] = drafter->device;
    out->shares[site] = td_share_all(&drafter->model->spec);
    out->shares[site].table = false;
    out->shares[TD_CPU_SITE].table = drafter->model->spec.table_width > 0;
}

/* It uses the model's embedding and output where they are. Its experts are the first to leave. */
static void place_head(const td_placement *beside, td_placement *out)
{
    uint32_t own = td_site_of(beside, td_head_segment(&beside->model->graph));
    bool cpu_has_experts = td_spec_experts(&beside->model->spec).count &&
                           beside->shares[TD_CPU_SITE].end_expert_layer > 0;
    out->shares[own] = (td_share){.end_layer = 1, .head = true};
    out->shares[cpu_has_experts ? TD_CPU_SITE : own].end_expert_layer = 1;
    for (uint32_t site = 0; site < beside->site_count; site++)
        out->shares[site].embedding = beside->shares[site].embedding;
}

static uint32_t context_for(const td_spec *spec, const td_placement *beside)
{
    uint32_t context = beside->shape.context;
    if (td_is_mtp_head(spec))
        return context;
    context = TD_MIN(context, TD_MIN(spec->context, MOST_DRAFT_MODEL_CONTEXT));
    return spec->short_context ? TD_MIN(context, spec->short_context) : context;
}

static uint64_t pool_pages(const td_spec *spec, const td_placement *beside)
{
    const td_spec *model = &beside->model->spec;
    uint64_t model_pages = 0, model_bytes = 0;
    for (uint32_t group = 0; group < model->group_count; group++) {
        uint64_t pages = beside->shape.pages[group][TD_TIER_DEVICE];
        model_pages = TD_MAX(model_pages, pages);
        model_bytes += pages * model->groups[group].page_bytes;
    }
    uint64_t pages = TD_MIN(model_bytes / POOL_SHARE, MOST_POOL_BYTES) /
                     td_layers_page_bytes(spec, 0, spec->layer_count);
    return TD_MIN(TD_MAX(pages, td_pages_for(FAIR_TOKENS)), model_pages);
}

/* Layers with a window get as many pages as the others, so one count says what there is room for.
 * The scheduler admits a request only with a page to spare for each that runs. */
static td_exec_shape shape_for(const td_placement *own, const td_placement *beside)
{
    const td_spec *spec = &own->model->spec;
    bool has_states = td_layers_state_bytes(spec, 0, spec->layer_count) > 0;
    uint32_t running =
        TD_MIN(beside->shape.max_running, has_states ? MOST_RECURRENT_REQUESTS : MOST_REQUESTS);
    uint32_t context = context_for(spec, beside);
    uint64_t pages = TD_MIN(pool_pages(spec, beside), (uint64_t)running * td_pages_for(context));
    uint32_t most =
        td_max_pool_pages(&own->devices[td_main_site(own)], td_largest_page_bytes(spec));
    td_exec_shape shape = {.max_rows = TD_MIN(beside->shape.max_rows, MOST_ROWS),
                           .max_running = running,
                           .context = (uint32_t)TD_MIN(context, pages * TD_PAGE_TOKENS)};
    for (uint32_t group = 0; group < spec->group_count; group++)
        shape.pages[group][TD_TIER_DEVICE] = (uint32_t)TD_MIN(pages + running, most);
    if (has_states)
        shape.pages[TD_STATE_GROUP][TD_TIER_DEVICE] = 2 * running + SNAPSHOT_STATES;
    return shape;
}

tandem_status td_drafter_memory_plan(const td_drafter_choice *drafter, const td_placement *beside,
                                     td_exec_memory **out, tandem_error *err)
{
    td_placement own = {.model = drafter->model, .site_count = beside->site_count};
    memcpy(own.devices, beside->devices, sizeof(own.devices));
    if (td_is_mtp_head(&drafter->model->spec))
        place_head(beside, &own);
    else
        place_draft_model(drafter, &own);
    for (uint32_t site = 0; site < own.site_count; site++)
        own.shares[site].quantize = drafter->quantize;
    own.shape = shape_for(&own, beside);
    return td_exec_memory_plan(&own, out, err);
}

td_site_bytes td_drafter_bytes(const td_exec_memory *drafter, const td_placement *beside,
                               uint32_t site)
{
    td_site_bytes bytes = td_site_bytes_of(&drafter->sites[site]);
    if (site < beside->site_count) /* the backend is there already */
        bytes.backend = 0;
    if (site == TD_CPU_SITE && td_is_mtp_head(drafter->spec))
        bytes.staging += (uint64_t)drafter->placement.shape.max_running * TD_WAITING_HIDDEN_ROWS *
                         drafter->spec->width * sizeof(float);
    return bytes;
}

td_drafter_total td_drafter_total_of(const td_exec_memory *drafter, const td_placement *beside)
{
    td_drafter_total total = {0};
    for (uint32_t site = 0; site < drafter->placement.site_count; site++) {
        td_site_bytes bytes = td_drafter_bytes(drafter, beside, site);
        total.parts.weights += bytes.weights;
        total.parts.kv += bytes.kv;
        total.parts.states += bytes.states;
        total.parts.scratch += bytes.scratch + bytes.backend;
        total.parts.staging += bytes.staging;
        total.on_host += bytes.staging;
        if (site == TD_CPU_SITE)
            total.on_host += td_own_bytes(bytes);
        else if (site < beside->site_count)
            total.on_gpus += td_own_bytes(bytes);
    }
    return total;
}
