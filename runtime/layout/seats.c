#include "layout/seats.h"

#include "layout/table.h"

/* An upload is one expert, or this much of it. */
#define MOST_UPLOAD_BYTES (4 * TD_MIB)

/* Each slice costs a dispatch, so none is under this share of the mean extent. */
#define LEAST_SLICE_SHARE 8U

typedef struct extents {
    td_span free[TD_MAX_LAYERS * (TD_LOAN_PARTS / 2 + TD_MAX_BANKS) + TD_MAX_CACHE_SPANS];
    uint32_t count;
    uint64_t least_slice_bytes;
} extents;

uint32_t td_most_picks(const td_placement *placement)
{
    return placement->shape.cache_rows * td_spec_experts(&placement->model->spec).picks;
}

void td_expert_buffers_plan(td_exec_memory *memory)
{
    const td_placement *placement = &memory->placement;
    td_expert_buffers *buffers = &memory->experts;
    td_site *gpu = &memory->sites[TD_CACHE_SITE], *cpu = &memory->sites[TD_CPU_SITE];
    td_arena *scratch = &gpu->regions[TD_REGION_SCRATCH], *upload = &gpu->regions[TD_REGION_UPLOAD];
    uint64_t picks = td_most_picks(placement);

    uint64_t table_bytes = td_table_bytes(2 * picks * TD_MOVE_WORDS);
    td_arena_reserve(&cpu->regions[TD_REGION_SCRATCH], &buffers->tables[TD_TIER_HOST], table_bytes);
    td_arena_reserve(scratch, &buffers->tables[TD_TIER_DEVICE], table_bytes);
    td_arena_reserve(upload, &buffers->table_up, table_bytes);
    td_arena_reserve(upload, &buffers->map_up, picks * sizeof(uint32_t));
    td_arena_reserve(upload, &buffers->weights_up, picks * sizeof(float));

    buffers->results.stride = gpu->at.rows[TD_ACT_EXPERT_OUT].stride;
    uint64_t result_bytes = picks * buffers->results.stride * sizeof(float);
    td_arena_reserve(scratch, &buffers->results.span, result_bytes);
    td_arena_reserve(upload, &gpu->missed_up.on[TD_TIER_DEVICE], result_bytes);

    uint32_t experts = td_cached_layers(placement) * td_spec_experts(memory->spec).count;
    uint64_t mean_expert_bytes = td_cached_layers_bytes(placement) / TD_MAX(experts, 1);
    uint64_t upload_bytes = TD_MIN(2 * mean_expert_bytes, MOST_UPLOAD_BYTES);
    for (uint32_t i = 0; i < TD_EXPERT_UPLOADS; i++)
        td_arena_reserve(upload, &buffers->uploads[i], TD_ROUND_UP(upload_bytes, TD_SPAN_ALIGN));

    uint64_t left = placement->shape.cache_bytes;
    uint64_t most = TD_MIN(gpu->info->max_binding_bytes, TD_GIB) / TD_SPAN_ALIGN * TD_SPAN_ALIGN;
    for (td_span *span = buffers->own; span < buffers->own + TD_MAX_CACHE_SPANS; span++) {
        td_arena_reserve(&gpu->regions[TD_REGION_EXPERTS], span, TD_MIN(left, most));
        left -= span->size;
    }
}

tandem_status td_seats_create(const td_placement *placement, td_weights **out, tandem_error *err)
{
    td_share share = td_cached_experts(placement);
    return td_weights_plan(placement->model, &placement->devices[TD_CACHE_SITE], &share, out, err);
}

/* The aligned part of the bytes [first, end) of a span, which starts aligned. */
static void add_extent(extents *e, td_span span, uint64_t first, uint64_t end)
{
    first = TD_ROUND_UP(first, TD_SPAN_ALIGN);
    end -= end % TD_SPAN_ALIGN;
    if (first < end)
        e->free[e->count++] = td_subspan(span, first, end - first);
}

static void add_run(extents *e, const td_pages *pool, td_page_run run, uint64_t item_bytes)
{
    for (uint32_t bank = 0; bank < TD_MAX_BANKS; bank++) {
        uint32_t before = bank * pool->pages_per_bank;
        uint32_t end = TD_MIN(TD_SUB_OR_ZERO(run.end, before), pool->pages_per_bank);
        add_extent(e, pool->banks[bank], TD_SUB_OR_ZERO(run.first, before) * item_bytes,
                   end * item_bytes);
    }
}

static void find_extents(extents *e, const td_exec_memory *memory, const td_loan *loan)
{
    e->count = 0;
    for (uint32_t i = 0; i < TD_MAX_CACHE_SPANS; i++)
        add_extent(e, memory->experts.own[i], 0, memory->experts.own[i].size);
    for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++) {
        td_page_run runs[TD_LOAN_PARTS / 2];
        uint32_t count =
            td_lent_runs(&memory->placement, loan, td_pool_group(memory->spec, layer), runs);
        for (uint32_t i = 0; i < count; i++)
            add_run(e, &memory->pools[TD_TIER_DEVICE][layer], runs[i],
                    td_pool_item_bytes(memory->spec, layer));
    }
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < e->count; i++)
        bytes += e->free[i].size;
    e->least_slice_bytes = bytes / LEAST_SLICE_SHARE / TD_MAX(e->count, 1);
}

/* From the first extent that has room. */
static bool take(extents *e, uint64_t bytes, td_span *out)
{
    uint64_t aligned = TD_ROUND_UP(bytes, TD_SPAN_ALIGN);
    for (td_span *free = e->free; free < e->free + e->count; free++) {
        if (free->size < aligned)
            continue;
        *out = td_subspan(*free, 0, bytes);
        *free = td_subspan(*free, aligned, free->size - aligned);
        return true;
    }
    return false;
}

static uint64_t places_for(const extents *e, uint64_t bytes)
{
    uint64_t places = 0;
    for (uint32_t i = 0; i < e->count; i++)
        places += e->free[i].size / TD_ROUND_UP(bytes, TD_SPAN_ALIGN);
    return places;
}

/* In as few slices as can be. */
static bool place_matrix(extents *e, td_matrix *matrix)
{
    uint32_t tiles = td_matrix_tiles(matrix) * matrix->experts;
    for (uint32_t slices = 1; slices <= TD_MAX_SLICES; slices++) {
        matrix->tiles_per_slice = TD_DIV_UP(tiles, slices);
        uint64_t bytes = td_matrix_slice_bytes(matrix, 0);
        if (slices > 1 && bytes < e->least_slice_bytes)
            break;
        if (places_for(e, bytes) < td_matrix_slices(matrix))
            continue;
        for (uint32_t i = 0; i < td_matrix_slices(matrix); i++)
            take(e, td_matrix_slice_bytes(matrix, i), &matrix->slices[i]);
        return true;
    }
    return false;
}

static bool place_layer(extents *e, td_weights *seats, uint32_t layer, uint32_t count)
{
    for (td_role role = TD_ROLE_EXPERT_GATE; role <= TD_ROLE_EXPERT_DOWN; role++) {
        td_weight *weight = &seats->of[td_role_index(role, layer)];
        weight->matrix.experts = count;
        if (count == 0)
            continue;
        uint64_t bias_bytes = (uint64_t)count * weight->matrix.rows * sizeof(float);
        if (!place_matrix(e, &weight->matrix) ||
            (weight->vector.size && !take(e, bias_bytes, &weight->vector)))
            return false;
    }
    return true;
}

/* Deals `dealt` seats to the cached layers in turn. A dense layer lets its own lapse. */
static bool place_all(td_weights *seats, const td_exec_memory *memory, const td_loan *loan,
                      uint32_t dealt)
{
    extents e;
    find_extents(&e, memory, loan);
    uint32_t layers = td_cached_layers(&memory->placement);
    for (uint32_t layer = 0; layer < layers; layer++) {
        uint32_t due = (dealt + layers - 1 - layer) / layers;
        uint32_t experts = memory->spec->layers[layer].ffn.experts.count;
        if (!place_layer(&e, seats, layer, TD_MIN(due, experts)))
            return false;
    }
    return true;
}

uint32_t td_seats_lay_out(td_weights *seats, const td_exec_memory *memory, const td_loan *loan)
{
    uint32_t layers = td_cached_layers(&memory->placement);
    uint32_t fitting = 0, too_many = layers * td_spec_experts(memory->spec).count + 1;
    while (fitting + 1 < too_many) {
        uint32_t dealt = (fitting + too_many) / 2;
        if (place_all(seats, memory, loan, dealt))
            fitting = dealt;
        else
            too_many = dealt;
    }
    place_all(seats, memory, loan, fitting);

    uint32_t count = 0;
    for (uint32_t layer = 0; layer < layers; layer++)
        count += td_seats_of(seats, layer);
    return count;
}
