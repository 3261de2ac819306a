#include "layout/memory.h"

#include "layout/seats.h"
#include "layout/table.h"

/* A place in a table is named in 32 bits. */
#define MAX_TABLE_BYTES ((uint64_t)UINT32_MAX * sizeof(uint32_t))

/* Streamed weights cross the bus in pieces, long enough that a submission's own cost is lost in
 * them. Small slots take this many between them, so that the staging stays in proportion. */
#define MOST_PIECE_BYTES (32 * TD_MIB)
#define LEAST_PIECES 8U

/* For a span that is only copied. */
static void reserve_unbound(td_site *site, td_region region, td_span *span, uint64_t bytes)
{
    td_arena_reserve(&site->regions[region], span, bytes);
}

static void reserve(td_site *site, td_region region, td_span *span, uint64_t bytes)
{
    reserve_unbound(site, region, span, bytes);
    if (bytes > TD_MIN(site->info->max_binding_bytes, MAX_TABLE_BYTES))
        site->fits_bindings = false;
}

static uint64_t row_bytes(const td_site *site, td_activation activation)
{
    return site->at.rows[activation].stride * sizeof(float);
}

/* For `count` rows like those of an activation. */
static void reserve_rows(td_site *site, td_region region, td_rows *rows, uint64_t count,
                         td_activation like)
{
    rows->stride = site->at.rows[like].stride;
    reserve(site, region, &rows->span, count * row_bytes(site, like));
}

static void plan_activations(const td_exec_memory *memory, uint32_t index, td_site *site)
{
    const td_exec_shape *shape = &memory->placement.shape;
    for (uint32_t i = 0; i < memory->graph->segment_count; i++) {
        if (td_site_of(&memory->placement, i) == index ||
            td_site_of(&memory->streaming, i) == index)
            td_activations_fit(&site->at, memory->spec, &memory->graph->segments[i],
                               shape->max_rows, td_max_outputs(shape));
    }
    if (shape->cache_rows) { /* each pick is then an input of its own */
        uint32_t picks = td_most_picks(&memory->placement);
        uint64_t bytes =
            td_matmul_scratch_bytes(picks, memory->spec->width) + td_matmul_sort_bytes(picks);
        site->at.scratch.size = TD_MAX(site->at.scratch.size, bytes);
    }
    td_span *spans[TD_ACTIVATION_SPANS];
    for (size_t i = 0, count = td_activations_spans(&site->at, spans); i < count; i++)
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
    const td_placement *placement = &memory->placement;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < memory->graph->segment_count; i++) {
        td_activation_set crossing =
            td_crossing_inputs(placement, i) | td_crossing_inputs(&memory->streaming, i);
        bytes = TD_MAX(bytes, td_packed_bytes(&site->at, crossing, placement->shape.max_rows));
    }
    reserve_unbound(site, TD_REGION_UPLOAD, &site->inbox, bytes);
    reserve_unbound(site, TD_REGION_READBACK, &site->outbox, bytes);
}

static void plan_head(const td_exec_memory *memory, td_site *site)
{
    uint64_t outputs = td_max_outputs(&memory->placement.shape);
    for (size_t turn = 0; turn < TD_COUNT(site->sampled); turn++)
        reserve(site, TD_REGION_SAMPLES, &site->sampled[turn], outputs * sizeof(uint32_t));
    if (site->info->kind != TD_DEVICE_CPU)
        reserve_rows(site, TD_REGION_READBACK, &site->host_logits, outputs, TD_ACT_LOGITS);
    if (td_is_multi_device(&memory->placement)) /* it never has two steps in flight */
        return;
    uint64_t bytes = td_draw_table_bytes(memory->spec, &memory->placement.shape);
    reserve(site, TD_REGION_SCRATCH, &site->draw_table, bytes);
    reserve_unbound(site, TD_REGION_UPLOAD, &site->draw_upload, bytes);
}

static td_activation_set live_after_attention(const td_graph *graph)
{
    td_activation_set live = 0;
    for (uint32_t i = 0; i < graph->attention_count; i++)
        live |= graph->segments[graph->attentions[i]].live_after;
    return live;
}

static void plan_pause(const td_exec_memory *memory, td_site *site)
{
    td_activation_set live = live_after_attention(memory->graph);
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (site->at.rows[a].span.size)
            site->pausing |= live & td_activation_bit(a);
    }
    reserve_unbound(
        site, TD_REGION_SCRATCH, &site->aside,
        td_packed_bytes(&site->at, site->pausing, td_pause_rows(&memory->placement.shape)));
}

static void plan_hidden_rows(const td_exec_memory *memory, td_site *site)
{
    uint32_t rows = memory->placement.shape.max_rows;
    reserve_rows(site, TD_REGION_UPLOAD, &site->given_up, rows, TD_ACT_GIVEN);
    if (site->info->kind != TD_DEVICE_CPU)
        reserve_rows(site, TD_REGION_READBACK, &site->hidden_down, rows, TD_ACT_NORMED);
}

/* A side batch runs just after the main rows' attention, so it needs its own buffer for whatever is
 * live there. It shares the others; allocate_site() fills those in. */
static void plan_visitors(const td_exec_memory *memory, td_site *site)
{
    const td_graph *graph = memory->graph;
    uint32_t slots = memory->placement.shape.max_running;
    td_activation_set live = live_after_attention(graph);
    for (uint32_t i = 0; i < graph->attention_count; i++)
        site->bypassing |= td_rows_bypassing(&graph->segments[graph->attentions[i]]);
    reserve(site, TD_REGION_SCRATCH, &site->parked,
            td_packed_bytes(&site->at, site->bypassing, slots));
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (live & td_activation_bit(a))
            reserve_rows(site, TD_REGION_SCRATCH, &site->side.rows[a], slots, a);
    }
}

static void plan_host_traffic(const td_exec_memory *memory, td_site *site)
{
    const td_spec *spec = memory->spec;
    const td_exec_shape *shape = &memory->placement.shape;
    const td_tier own = TD_TIER_DEVICE;
    uint64_t rows = shape->max_rows + shape->max_running;
    reserve(site, TD_REGION_READBACK, &site->qkv_down.on[own], rows * row_bytes(site, TD_ACT_QKV));
    reserve(site, TD_REGION_UPLOAD, &site->partials_up.on[own],
            rows * row_bytes(site, TD_ACT_ATTENDED));
    reserve_rows(site, TD_REGION_SCRATCH, &site->spare_partials, shape->max_rows, TD_ACT_ATTENDED);

    uint32_t first = site->share->first_layer, end = site->share->end_layer;
    uint64_t moved_bytes = shape->max_migrations * td_layers_page_bytes(spec, first, end);
    if (shape->pages[TD_STATE_GROUP][TD_TIER_HOST])
        moved_bytes += td_layers_state_bytes(spec, first, end);
    reserve_unbound(site, TD_REGION_READBACK, &site->pages_down.on[own], moved_bytes);
    reserve_unbound(site, TD_REGION_UPLOAD, &site->pages_up.on[own], moved_bytes);
    uint64_t ring_bytes =
        td_ring_table_bytes(shape) + shape->ring_pages * td_largest_page_bytes(spec);
    for (size_t half = 0; half < TD_COUNT(site->rings); half++) {
        reserve_unbound(site, TD_REGION_UPLOAD, &site->ring_uploads[half].on[own], ring_bytes);
        reserve_unbound(site, TD_REGION_SCRATCH, &site->rings[half], ring_bytes);
    }
}

/* Q, K and V, and the result, are in the staging of whichever site has the layer. */
static void plan_host_attention(td_exec_memory *memory)
{
    const td_spec *spec = memory->spec;
    const td_exec_shape *shape = &memory->placement.shape;
    td_site *cpu = &memory->sites[TD_CPU_SITE];
    uint64_t scratch_bytes = 0;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_heads heads = spec->layers[layer].attention.heads;
        if (td_attends(&spec->layers[layer]))
            scratch_bytes =
                TD_MAX(scratch_bytes, td_attention_scratch_bytes(shape->max_rows, heads));
    }
    memory->host = td_activations_of(spec);
    reserve_rows(cpu, TD_REGION_SCRATCH, &memory->host.rows[TD_ACT_QUERIES],
                 shape->max_rows + shape->max_running, TD_ACT_QUERIES);
    reserve(cpu, TD_REGION_SCRATCH, &memory->host.scratch, scratch_bytes);
    reserve(cpu, TD_REGION_UPLOAD, &memory->job_table, td_job_table_bytes(spec, shape));
}

static tandem_status plan_weight_traffic(td_exec_memory *memory, tandem_error *err)
{
    const td_tier own = TD_TIER_DEVICE;
    td_site *site = &memory->sites[TD_STREAM_SITE];
    td_arena *scratch = &site->regions[TD_REGION_SCRATCH];
    uint64_t before = scratch->bytes;
    TD_TRY(td_weight_slots_plan(&memory->placement, scratch, &memory->slots, err));

    uint64_t piece = TD_ROUND_UP((scratch->bytes - before) / LEAST_PIECES, TD_SPAN_ALIGN);
    piece = TD_MIN(piece, TD_MIN(MOST_PIECE_BYTES, site->info->max_buffer_bytes));
    for (size_t turn = 0; turn < TD_COUNT(site->slot_uploads); turn++)
        reserve_unbound(site, TD_REGION_UPLOAD, &site->slot_uploads[turn].on[own], piece);
    if (memory->slots->share.end_layer)
        reserve_unbound(site, TD_REGION_READBACK, &site->slot_readback.on[own], piece);
    return TANDEM_OK;
}

static bool plan_pools(td_exec_memory *memory, td_tier tier)
{
    const td_spec *spec = memory->spec;
    const td_graph *graph = memory->graph;
    memory->pools[tier] = td_calloc(spec->layer_count, sizeof(td_pages));
    if (!memory->pools[tier])
        return false;
    for (uint32_t i = 0; i < graph->segment_count; i++) {
        td_segment_kind kind = graph->segments[i].kind;
        uint32_t layer = graph->segments[i].layer;
        uint64_t bytes = td_pool_item_bytes(spec, layer);
        if ((kind != TD_SEGMENT_ATTENTION && kind != TD_SEGMENT_RECURRENT) || bytes == 0)
            continue;
        td_site *site = &memory->sites[TD_CPU_SITE];
        td_region region = TD_REGION_HOST_KV;
        if (tier == TD_TIER_DEVICE) {
            site = &memory->sites[td_site_of(&memory->placement, i)];
            region = kind == TD_SEGMENT_ATTENTION ? TD_REGION_KV : TD_REGION_STATES;
        }
        td_arena_reserve_pages(&site->regions[region], site->info, &memory->pools[tier][layer],
                               memory->placement.shape.pages[td_pool_group(spec, layer)][tier],
                               bytes);
    }
    return true;
}

static tandem_status plan_site(td_exec_memory *memory, uint32_t index, tandem_error *err)
{
    td_placement *placement = &memory->placement;
    bool has_host_pool = td_has_host_pool(&placement->shape);
    td_site *site = &memory->sites[index];
    site->info = &placement->devices[index];
    site->share = &placement->shares[index];
    site->fits_bindings = true;
    site->at = td_activations_of(memory->spec);
    site->is_direct = site->info->kind == TD_DEVICE_CPU ||
                      (site->info->variants & TD_VARIANT_BIT(TD_VARIANT_DIRECT));
    placement->shares[index].attends = index == TD_CPU_SITE && has_host_pool;
    TD_TRY(td_weights_plan(placement->model, site->info, site->share, &site->weights, err));
    if (!td_share_runs(site->share))
        return TANDEM_OK;

    plan_activations(memory, index, site);
    plan_pause(memory, site);
    if (td_is_multi_device(placement))
        plan_mailboxes(memory, site);
    if (site->share->head)
        plan_head(memory, site);
    if (site->share->head && td_is_mtp_head(memory->spec))
        plan_hidden_rows(memory, site);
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
    if (memory->placement.shape.stream_rows)
        TD_TRY(plan_weight_traffic(memory, err));
    if (memory->placement.shape.cache_rows)
        td_expert_buffers_plan(memory);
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
    memory->streaming = td_while_streaming(placement);
    memory->spec = &placement->model->spec;
    memory->graph = &placement->model->graph;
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
            &(site)->ring_uploads[0], &(site)->ring_uploads[1], &(site)->missed_up,      \
            &(site)->slot_uploads[0], &(site)->slot_uploads[1], &(site)->slot_readback   \
    }

static tandem_status allocate_site(td_site *site, td_device *cpu, tandem_error *err)
{
    static const td_memory kinds[TD_REGIONS] = {
        [TD_REGION_SCRATCH] = TD_MEMORY_DEVICE,    [TD_REGION_KV] = TD_MEMORY_DEVICE,
        [TD_REGION_STATES] = TD_MEMORY_DEVICE,     [TD_REGION_UPLOAD] = TD_MEMORY_UPLOAD,
        [TD_REGION_READBACK] = TD_MEMORY_READBACK, [TD_REGION_SAMPLES] = TD_MEMORY_READBACK,
        [TD_REGION_HOST_KV] = TD_MEMORY_DEVICE,    [TD_REGION_EXPERTS] = TD_MEMORY_DEVICE,
    };
    for (td_region region = 0; region < TD_REGIONS; region++)
        TD_TRY(td_arena_commit(&site->regions[region], site->device, kinds[region], err));

    td_staging *stagings[] = STAGINGS(site);
    for (size_t i = 0; i < TD_COUNT(stagings); i++) {
        td_span *on = stagings[i]->on;
        if (!on[TD_TIER_DEVICE].buffer)
            continue;
        on[TD_TIER_HOST].size = on[TD_TIER_DEVICE].size;
        TD_TRY(td_buffer_borrow(cpu, on[TD_TIER_DEVICE], &on[TD_TIER_HOST].buffer, err));
    }
    td_activations own = site->side;
    site->side = site->at;
    for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
        if (own.rows[a].span.size)
            site->side.rows[a] = own.rows[a];
    }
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
    if (memory->slots)
        td_weight_slots_bind(memory->slots);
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
    td_weight_slots_destroy(memory->slots);
    td_free(memory->pools[TD_TIER_DEVICE]);
    td_free(memory->pools[TD_TIER_HOST]);
    td_free(memory);
}

td_site_bytes td_site_bytes_of(const td_site *site)
{
    const td_arena *regions = site->regions;
    uint64_t samples = regions[TD_REGION_SAMPLES].bytes;
    return (td_site_bytes){
        .weights = site->weights->arena.bytes + regions[TD_REGION_EXPERTS].bytes,
        .kv = regions[TD_REGION_KV].bytes,
        .states = regions[TD_REGION_STATES].bytes,
        .scratch = regions[TD_REGION_SCRATCH].bytes,
        .backend =
            site->info->kind == TD_DEVICE_CPU ? 0 : td_variant_overhead_bytes(site->info, samples),
        .staging = regions[TD_REGION_UPLOAD].bytes + regions[TD_REGION_READBACK].bytes + samples,
        .host_kv = regions[TD_REGION_HOST_KV].bytes,
    };
}
