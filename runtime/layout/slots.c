#include "layout/slots.h"

/* Does something to a layer's span, given the span of the slot where it will lie. */
typedef void span_fn(td_span *own, td_span *in_slot);

static void for_each_span(td_weight_slots *slots, span_fn *visit)
{
    for (uint32_t layer = 0; layer < slots->share.end_expert_layer; layer++) {
        td_weight_slot *slot = &slots->of[layer % TD_WEIGHT_SLOTS];
        for (td_role role = 0; role < td_streamed_roles(layer); role++) {
            td_weight *weight = &slots->weights->of[td_role_index(role, layer)];
            visit(&weight->vector, &slot->of[role].vector);
            for (uint32_t i = 0; weight->format && i < td_matrix_slices(&weight->matrix); i++)
                visit(&weight->matrix.slices[i], &slot->of[role].matrix.slices[i]);
        }
        for (uint32_t i = 0; i < TD_MAX_BANKS; i++)
            visit(&slots->pools[layer].banks[i], &slot->pool.banks[i]);
    }
}

static void widen(td_span *own, td_span *in_slot)
{
    in_slot->size = TD_MAX(in_slot->size, own->size);
}

static void bind(td_span *own, td_span *in_slot)
{
    if (own->size)
        *own = td_subspan(*in_slot, 0, own->size);
}

static void reserve_slot(td_arena *arena, td_weight_slot *slot)
{
    for (td_weight *weight = slot->of; weight < slot->of + TD_ROLES; weight++) {
        td_arena_reserve(arena, &weight->vector, weight->vector.size);
        for (uint32_t i = 0; i < TD_MAX_SLICES; i++)
            td_arena_reserve(arena, &weight->matrix.slices[i], weight->matrix.slices[i].size);
    }
    for (uint32_t i = 0; i < TD_MAX_BANKS; i++)
        td_arena_reserve(arena, &slot->pool.banks[i], slot->pool.banks[i].size);
}

tandem_status td_weight_slots_plan(const td_placement *placement, td_arena *arena,
                                   td_weight_slots **out, tandem_error *err)
{
    const td_spec *spec = &placement->model->spec;
    const td_device_info *gpu = &placement->devices[TD_STREAM_SITE];
    td_weight_slots *slots = *out = td_zalloc(sizeof(*slots));
    if (!slots)
        return td_fail_no_memory(err);
    slots->share = td_streamed_share(placement);
    slots->pools = td_calloc(spec->layer_count, sizeof(td_pages));
    if (!slots->pools)
        return td_fail_no_memory(err);

    /* The weights' own arena only gives their spans a size, and is never committed. */
    TD_TRY(td_weights_plan(placement->model, gpu, &slots->share, &slots->weights, err));
    for (uint32_t layer = 0; layer < slots->share.end_layer; layer++)
        td_arena_reserve_pages(&slots->weights->arena, gpu, &slots->pools[layer],
                               placement->shape.pages[td_pool_group(spec, layer)][TD_TIER_DEVICE],
                               td_pool_item_bytes(spec, layer));
    for_each_span(slots, widen);
    for (uint32_t i = 0; i < TD_WEIGHT_SLOTS; i++)
        reserve_slot(arena, &slots->of[i]);
    return TANDEM_OK;
}

void td_weight_slots_bind(td_weight_slots *slots)
{
    for_each_span(slots, bind);
}

void td_weight_slots_destroy(td_weight_slots *slots)
{
    if (!slots)
        return;
    td_weights_destroy(slots->weights);
    td_free(slots->pools);
    td_free(slots);
}
