#include "exec/memory.h"

#include "exec/table.h"

static void reserve(td_exec_memory *memory, td_region region, td_span *span, uint64_t bytes)
{
    td_arena_reserve(&memory->regions[region], span, bytes);
    if (region != TD_REGION_HOST_SCRATCH)
        memory->largest_binding = TD_MAX(memory->largest_binding, bytes);
}

static void reserve_rows(td_exec_memory *memory, td_region region, td_rows *rows, uint64_t count,
                         uint32_t width)
{
    rows->stride = TD_ROUND_UP(width, 4);
    reserve(memory, region, &rows->span, count * rows->stride * sizeof(float));
}

static void plan_device(td_exec_memory *memory, const td_device_info *device)
{
    const td_spec *spec = memory->spec;
    const td_region scratch = TD_REGION_DEVICE_SCRATCH;
    uint32_t rows = memory->shape.max_rows, slots = memory->shape.max_running;
    td_span *spans[TD_MAX_ACTIVATIONS];
    size_t count =
        td_activations_list(spec, TD_DUTY_ALL, rows, slots, &memory->at[TD_TIER_DEVICE], spans);
    for (size_t i = 0; i < count; i++)
        reserve(memory, scratch, spans[i], spans[i]->size);

    uint64_t table_bytes = td_table_words(spec, &memory->shape) * sizeof(uint32_t);
    reserve(memory, scratch, &memory->tables[TD_TIER_DEVICE], table_bytes);
    for (size_t turn = 0; turn < 2; turn++) {
        reserve(memory, TD_REGION_UPLOAD, &memory->table_uploads[turn], table_bytes);
        reserve(memory, TD_REGION_READBACK, &memory->sampled[turn], slots * sizeof(uint32_t));
    }
    if (device->kind != TD_DEVICE_CPU)
        reserve_rows(memory, TD_REGION_READBACK, &memory->host_logits, slots, spec->vocab);
}

static void plan_host(td_exec_memory *memory)
{
    const td_spec *spec = memory->spec;
    const td_exec_shape *shape = &memory->shape;
    uint64_t rows = shape->max_rows + shape->max_running;
    td_activations *at = &memory->at[TD_TIER_HOST];
    at->qkv.stride = memory->at[TD_TIER_DEVICE].qkv.stride;
    at->attended.stride = memory->at[TD_TIER_DEVICE].attended.stride;
    reserve(memory, TD_REGION_READBACK, &memory->qkv_down.on[TD_TIER_DEVICE],
            rows * at->qkv.stride * sizeof(float));
    reserve(memory, TD_REGION_UPLOAD, &memory->parts_up.on[TD_TIER_DEVICE],
            rows * at->attended.stride * sizeof(float));
    reserve_rows(memory, TD_REGION_DEVICE_SCRATCH, &memory->parked, shape->max_running,
                 spec->width);

    reserve_rows(memory, TD_REGION_HOST_SCRATCH, &at->queries, rows,
                 spec->heads.count * spec->heads.dim);
    reserve(memory, TD_REGION_HOST_SCRATCH, &at->scratch,
            td_attention_scratch_bytes(shape->max_rows, spec->heads));
    reserve(memory, TD_REGION_HOST_SCRATCH, &memory->tables[TD_TIER_HOST],
            memory->tables[TD_TIER_DEVICE].size);

    /* These are only copied, never bound. */
    uint64_t ring_bytes = shape->max_migrations * td_model_page_bytes(spec);
    td_arena_reserve(&memory->regions[TD_REGION_READBACK], &memory->pages_down.on[TD_TIER_DEVICE],
                     ring_bytes);
    td_arena_reserve(&memory->regions[TD_REGION_UPLOAD], &memory->pages_up.on[TD_TIER_DEVICE],
                     ring_bytes);
}

static bool plan_pool(td_exec_memory *memory, td_tier tier, const td_device_info *info)
{
    td_arena *region =
        &memory->regions[tier == TD_TIER_HOST ? TD_REGION_HOST_KV : TD_REGION_DEVICE_KV];
    memory->pools[tier] = td_calloc(memory->spec->layer_count, sizeof(td_pages));
    for (uint32_t layer = 0; memory->pools[tier] && layer < memory->spec->layer_count; layer++)
        td_arena_reserve_pages(region, info, &memory->pools[tier][layer], memory->shape.pages[tier],
                               td_page_bytes(memory->spec->heads));
    return memory->pools[tier] != NULL;
}

tandem_status td_exec_memory_plan(const td_spec *spec, const td_exec_shape *shape,
                                  const td_device_info *device, const td_device_info *cpu,
                                  td_exec_memory **out, tandem_error *err)
{
    *out = NULL;
    td_exec_memory *memory = td_zalloc(sizeof(*memory));
    if (!memory)
        return td_fail_no_memory(err);
    memory->spec = spec;
    memory->shape = *shape;
    plan_device(memory, device);
    if (shape->pages[TD_TIER_HOST])
        plan_host(memory);
    if (!plan_pool(memory, TD_TIER_DEVICE, device) || !plan_pool(memory, TD_TIER_HOST, cpu)) {
        td_exec_memory_destroy(memory);
        return td_fail_no_memory(err);
    }
    *out = memory;
    return TANDEM_OK;
}

static tandem_status show_to_cpu(td_staging *staging, td_device *cpu, tandem_error *err)
{
    staging->on[TD_TIER_HOST].size = staging->on[TD_TIER_DEVICE].size;
    return td_buffer_borrow(cpu, staging->on[TD_TIER_DEVICE], &staging->on[TD_TIER_HOST].buffer,
                            err);
}

tandem_status td_exec_memory_allocate(td_exec_memory *memory, td_device *device, td_device *cpu,
                                      tandem_error *err)
{
    td_arena *regions = memory->regions;
    TD_TRY(td_arena_commit(&regions[TD_REGION_DEVICE_SCRATCH], device, TD_MEMORY_DEVICE, err));
    TD_TRY(td_arena_commit(&regions[TD_REGION_DEVICE_KV], device, TD_MEMORY_DEVICE, err));
    TD_TRY(td_arena_commit(&regions[TD_REGION_UPLOAD], device, TD_MEMORY_UPLOAD, err));
    TD_TRY(td_arena_commit(&regions[TD_REGION_READBACK], device, TD_MEMORY_READBACK, err));
    if (!cpu)
        return TANDEM_OK;

    TD_TRY(td_arena_commit(&regions[TD_REGION_HOST_SCRATCH], cpu, TD_MEMORY_UPLOAD, err));
    TD_TRY(td_arena_commit(&regions[TD_REGION_HOST_KV], cpu, TD_MEMORY_DEVICE, err));
    TD_TRY(show_to_cpu(&memory->qkv_down, cpu, err));
    TD_TRY(show_to_cpu(&memory->parts_up, cpu, err));
    TD_TRY(show_to_cpu(&memory->pages_down, cpu, err));
    TD_TRY(show_to_cpu(&memory->pages_up, cpu, err));
    memory->at[TD_TIER_HOST].qkv.span = memory->qkv_down.on[TD_TIER_HOST];
    memory->at[TD_TIER_HOST].attended.span = memory->parts_up.on[TD_TIER_HOST];
    return TANDEM_OK;
}

void td_exec_memory_destroy(td_exec_memory *memory)
{
    if (!memory)
        return;
    td_buffer_destroy(memory->qkv_down.on[TD_TIER_HOST].buffer);
    td_buffer_destroy(memory->parts_up.on[TD_TIER_HOST].buffer);
    td_buffer_destroy(memory->pages_down.on[TD_TIER_HOST].buffer);
    td_buffer_destroy(memory->pages_up.on[TD_TIER_HOST].buffer);
    for (td_region region = 0; region < TD_REGIONS; region++)
        td_arena_destroy(&memory->regions[region]);
    td_free(memory->pools[TD_TIER_DEVICE]);
    td_free(memory->pools[TD_TIER_HOST]);
    td_free(memory);
}
