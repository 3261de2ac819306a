#include "layout/memory.h"

#include "layout/table.h"

/* A place in a table is named in 32 bits. */
#define MAX_TABLE_BYTES ((uint64_t)UINT32_MAX * sizeof(uint32_t))

/* For a span that is only copied. */
static void reserve_unbound(td_site *site, td_region region, td_span *span, uint64_t bytes)
{
    td_arena_reserve(&site->regions[region], span, bytes);
}

static void reserve(td_site *site, td_region region, td_span *span, uint64_t bytes)
{
    reserve_unbound(site, region, span, bytes);
    site->fits_bindings &= bytes <= TD_MIN(site->info->max_binding_bytes, MAX_TABLE_BYTES);
}

static uint64_t row_bytes(uint32_t width)
{
    return (uint64_t)TD_ROUND_UP(width, 4) * sizeof(float);
}

static void reserve_rows(td_site *site, td_region region, td_rows *rows, uint64_t count,
                         uint32_t width)
{
    rows->stride = TD_ROUND_UP(width, 4);
    reserve(site, region, &rows->span, count * row_bytes(width));
}

static void plan_activations(const td_exec_memory *memory, td_site *site)
{
    const td_exec_shape *shape = &memory->placement.shape;
    const td_share *share = site->share;
    unsigned duties = (td_share_layers(share) ? TD_DUTY_DENSE | TD_DUTY_ATTENTION : 0) |
                      (share->end_expert_layer > share->first_expert_layer ? TD_DUTY_EXPERTS : 0) |
                      (share->embedding ? TD_DUTY_DENSE : 0) |
                      (share->head ? TD_DUTY_DENSE | TD_DUTY_HEAD : 0);
    td_span *spans[TD_MAX_ACTIVATIONS];
    size_t count = td_activations_list(memory->spec, duties, shape->max_rows, shape->max_running,
                                       &site->at, spans);
    for (size_t i = 0; i < count; i++)
        reserve(site, TD_REGION_SCRATCH, spans[i], spans[i]->size);
}

static bool plan_tables(const td_exec_memory *memory, td_site *site)
{
    const td_placement *placement = &memory->placement;
    uint64_t step_bytes = td_step_table_bytes(memory->spec, &placement->shape);
    uint64_t stage_bytes = td_stage_table_bytes(&placement->shape);
    reserve(site, TD_REGION_SCRATCH, &site->step_table, step_bytes);
    reserve(site, TD_REGION_SCRATCH, &site->stage_table, stage_bytes);
    for (size_t turn = 0; turn < TD_COUNT(site->step_uploads); turn++)
        reserve(site, TD_REGION_UPLOAD, &site->step_uploads[turn], step_bytes);
    site->stage_uploads = td_calloc(td_stage_uploads(placement), sizeof(td_span));
    for (uint32_t i = 0; site->stage_uploads && i < td_stage_uploads(placement); i++)
        reserve(site, TD_REGION_UPLOAD, &site->stage_uploads[i], stage_bytes);
    return site->stage_uploads != NULL;
}

static void plan_mailboxes(const td_exec_memory *memory, td_site *site)
{
    const td_spec *spec = memory->spec;
    uint64_t bytes =
        memory->placement.shape.max_rows * row_bytes(TD_MAX(spec->width, spec->experts.count));
    for (size_t i = 0; i < TD_MAILBOXES; i++) {
        reserve_unbound(site, TD_REGION_UPLOAD, &site->inboxes[i], bytes);
        reserve_unbound(site, TD_REGION_READBACK, &site->outboxes[i], bytes);
    }
}

static void plan_head(const td_exec_memory *memory, td_site *site)
{
    uint64_t slots = memory->placement.shape.max_running;
    for (size_t turn = 0; turn < TD_COUNT(site->sampled); turn++)
        reserve(site, TD_REGION_SAMPLES, &site->sampled[turn], slots * sizeof(uint32_t));
    reserve(site, TD_REGION_SCRATCH, &site->spare_slots, slots * sizeof(uint32_t));
    if (site->info->kind != TD_DEVICE_CPU)
        reserve_rows(site, TD_REGION_READBACK, &site->host_logits, slots, memory->spec->vocab);
}

static void plan_visitors(const td_exec_memory *memory, td_site *site)
{
    const td_spec *spec = memory->spec;
    uint32_t slots = memory->placement.shape.max_running;
    reserve_rows(site, TD_REGION_SCRATCH, &site->parked, slots, spec->width);
    reserve_rows(site, TD_REGION_SCRATCH, &site->side.residual, slots, spec->width);
    reserve_rows(site, TD_REGION_SCRATCH, &site->side.attended, slots,
                 td_partial_floats(spec->heads));
}

static void plan_host_traffic(const td_exec_memory *memory, td_site *site)
{
    const td_spec *spec = memory->spec;
    const td_exec_shape *shape = &memory->placement.shape;
    const td_tier own = TD_TIER_DEVICE;
    uint64_t rows = shape->max_rows + shape->max_running, page_bytes = td_page_bytes(spec->heads);
    uint32_t partial_floats = td_partial_floats(spec->heads);
    reserve(site, TD_REGION_READBACK, &site->qkv_down.on[own],
            rows * row_bytes(td_qkv_floats(spec)));
    reserve(site, TD_REGION_UPLOAD, &site->partials_up.on[own], rows * row_bytes(partial_floats));
    reserve_rows(site, TD_REGION_SCRATCH, &site->spare_partials, shape->max_rows, partial_floats);

    uint64_t moved_bytes = page_bytes * shape->max_migrations * td_share_layers(site->share);
    reserve_unbound(site, TD_REGION_READBACK, &site->pages_down.on[own], moved_bytes);
    reserve_unbound(site, TD_REGION_UPLOAD, &site->pages_up.on[own], moved_bytes);
    uint64_t ring_bytes = td_ring_table_bytes(shape) + shape->ring_pages * page_bytes;
    for (size_t half = 0; half < TD_COUNT(site->rings); half++) {
        reserve_unbound(site, TD_REGION_UPLOAD, &site->ring_uploads[half].on[own], ring_bytes);
        reserve_unbound(site, TD_REGION_SCRATCH, &site->rings[half], ring_bytes);
    }
}

static void plan_host_attention(td_exec_memory *memory)
{
    const td_spec *spec = memory->spec;
    const td_exec_shape *shape = &memory->placement.shape;
    td_site *cpu = &memory->sites[TD_CPU_SITE];
    memory->host.qkv.stride = TD_ROUND_UP(td_qkv_floats(spec), 4);
    memory->host.attended.stride = td_partial_floats(spec->heads);
    reserve_rows(cpu, TD_REGION_SCRATCH, &memory->host.queries,
                 shape->max_rows + shape->max_running, spec->heads.count * spec->heads.dim);
    reserve(cpu, TD_REGION_SCRATCH, &memory->host.scratch,
            td_attention_scratch_bytes(shape->max_rows, spec->heads));
    reserve(cpu, TD_REGION_UPLOAD, &memory->job_table, td_job_table_bytes(spec, shape));
}

static bool plan_pools(td_exec_memory *memory, td_tier tier)
{
    const td_spec *spec = memory->spec;
    memory->pools[tier] = td_calloc(spec->layer_count, sizeof(td_pages));
    for (uint32_t layer = 0; memory->pools[tier] && layer < spec->layer_count; layer++) {
        bool is_host = tier == TD_TIER_HOST;
        td_site *site =
            &memory
                 ->sites[is_host ? TD_CPU_SITE
                                 : td_site_of(&memory->placement, td_part(layer, TD_PART_ATTEND))];
        td_arena_reserve_pages(&site->regions[is_host ? TD_REGION_HOST_KV : TD_REGION_KV],
                               site->info, &memory->pools[tier][layer],
                               memory->placement.shape.pages[spec->layers[layer].group][tier],
                               td_page_bytes(spec->heads));
    }
    return memory->pools[tier] != NULL;
}

static tandem_status plan_site(td_exec_memory *memory, uint32_t index, tandem_error *err)
{
    td_placement *placement = &memory->placement;
    bool has_host_pool = td_has_host_pool(&placement->shape);
    td_site *site = &memory->sites[index];
    site->info = &placement->devices[index];
    site->share = &placement->shares[index];
    site->fits_bindings = true;
    site->is_direct = site->info->kind == TD_DEVICE_CPU ||
                      (site->info->variants & TD_VARIANT_BIT(TD_VARIANT_DIRECT));
    placement->shares[index].attends = index == TD_CPU_SITE && has_host_pool;
    TD_TRY(td_weights_plan(placement->model, site->info, site->share, &site->weights, err));
    if (!td_share_runs(site->share))
        return TANDEM_OK;

    plan_activations(memory, site);
    if (td_is_multi_device(placement))
        plan_mailboxes(memory, site);
    if (site->share->head)
        plan_head(memory, site);
    if (has_host_pool)
        plan_visitors(memory, site);
    if (has_host_pool && td_share_layers(site->share))
        plan_host_traffic(memory, site);
    return plan_tables(memory, site) ? TANDEM_OK : td_fail_no_memory(err);
}

static tandem_status plan(td_exec_memory *memory, tandem_error *err)
{
    for (uint32_t site = 0; site < memory->placement.site_count; site++)
        TD_TRY(plan_site(memory, site, err));
    if (td_has_host_pool(&memory->placement.shape))
        plan_host_attention(memory);
    if (!plan_pools(memory, TD_TIER_DEVICE) || !plan_pools(memory, TD_TIER_HOST))
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

tandem_status td_exec_memory_plan(const td_placement *placement, td_exec_memory **out,
                                  tandem_error *err)
{
    *out = NULL;
    td_exec_memory *memory = td_zalloc(sizeof(*memory));
    if (!memory)
        return td_fail_no_memory(err);
    memory->placement = *placement;
    memory->spec = &placement->model->spec;
    tandem_status status = plan(memory, err);
    if (status) {
        td_exec_memory_destroy(memory);
        return status;
    }
    *out = memory;
    return TANDEM_OK;
}

bool td_site_is_used(const td_placement *placement, uint32_t site)
{
    return td_share_runs(&placement->shares[site]) ||
           (site == TD_CPU_SITE && td_has_host_pool(&placement->shape));
}

#define STAGINGS(site)                                                                   \
    {                                                                                    \
        &(site)->qkv_down, &(site)->partials_up, &(site)->pages_down, &(site)->pages_up, \
            &(site)->ring_uploads[0], &(site)->ring_uploads[1]                           \
    }

static tandem_status allocate_site(td_site *site, td_device *cpu, tandem_error *err)
{
    static const td_memory kinds[TD_REGIONS] = {
        [TD_REGION_SCRATCH] = TD_MEMORY_DEVICE,   [TD_REGION_KV] = TD_MEMORY_DEVICE,
        [TD_REGION_UPLOAD] = TD_MEMORY_UPLOAD,    [TD_REGION_READBACK] = TD_MEMORY_READBACK,
        [TD_REGION_SAMPLES] = TD_MEMORY_READBACK, [TD_REGION_HOST_KV] = TD_MEMORY_DEVICE,
    };
    for (td_region region = 0; region < TD_REGIONS; region++)
        TD_TRY(td_arena_commit(&site->regions[region], site->device, kinds[region], err));

    td_staging *stagings[] = STAGINGS(site);
    for (size_t i = 0; i < TD_COUNT(stagings) && stagings[i]->on[TD_TIER_DEVICE].buffer; i++) {
        td_span *on = stagings[i]->on;
        on[TD_TIER_HOST].size = on[TD_TIER_DEVICE].size;
        TD_TRY(td_buffer_borrow(cpu, on[TD_TIER_DEVICE], &on[TD_TIER_HOST].buffer, err));
    }
    td_activations own = site->side;
    site->side = site->at;
    site->side.residual = own.residual;
    site->side.attended = own.attended;
    return TANDEM_OK;
}

tandem_status td_exec_memory_allocate(td_exec_memory *memory, td_device *const *devices,
                                      td_progress *progress, tandem_error *err)
{
    /* Whatever may not fit fails before the slow part. */
    progress->done_bytes = progress->total_bytes = 0;
    for (uint32_t i = 0; i < memory->placement.site_count; i++) {
        td_site *site = &memory->sites[i];
        site->device = td_site_is_used(&memory->placement, i) ? devices[i] : NULL;
        if (!site->device)
            continue;
        TD_TRY(allocate_site(site, devices[TD_CPU_SITE], err));
        progress->total_bytes += site->weights->arena.bytes;
    }
    for (td_site *site = memory->sites; site < memory->sites + TD_MAX_SITES; site++) {
        if (!site->device)
            continue;
        TD_TRY(td_weights_load(site->weights, site->device, progress, err));
        progress->done_bytes += site->weights->arena.bytes;
    }
    return td_progress_report(progress, 0, err);
}

void td_exec_memory_destroy(td_exec_memory *memory)
{
    if (!memory)
        return;
    for (td_site *site = memory->sites; site < memory->sites + TD_MAX_SITES; site++) {
        td_staging *stagings[] = STAGINGS(site);
        for (size_t i = 0; i < TD_COUNT(stagings); i++)
            td_buffer_destroy(stagings[i]->on[TD_TIER_HOST].buffer);
        for (td_region region = 0; region < TD_REGIONS; region++)
            td_arena_destroy(&site->regions[region]);
        td_weights_destroy(site->weights);
        td_free(site->stage_uploads);
    }
    td_free(memory->pools[TD_TIER_DEVICE]);
    td_free(memory->pools[TD_TIER_HOST]);
    td_free(memory);
}

td_site_bytes td_site_bytes_of(const td_site *site)
{
    const td_arena *regions = site->regions;
    uint64_t samples = regions[TD_REGION_SAMPLES].bytes;
    return (td_site_bytes){
        .weights = site->weights->arena.bytes,
        .kv = regions[TD_REGION_KV].bytes,
        .scratch = regions[TD_REGION_SCRATCH].bytes,
        .backend =
            site->info->kind == TD_DEVICE_CPU ? 0 : td_variant_overhead_bytes(site->info, samples),
        .staging = regions[TD_REGION_UPLOAD].bytes + regions[TD_REGION_READBACK].bytes + samples,
        .host_kv = regions[TD_REGION_HOST_KV].bytes,
    };
}
