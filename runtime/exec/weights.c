/* Streaming the CPU's weights to a GPU, for a step with so many rows that the bus is faster than
 * the CPU's arithmetic. They go a layer at a time into one of two slots (layout/slots.h):
 *
 *   GPU       |  layer l, in one slot           |  layer l + 1, in the other  |
 *   transfer  | l - 1's new pages | layer l + 1 | l's new pages | layer l + 2 |
 *
 * A slot is filled just before its layer is submitted. This thread runs ahead of the GPU, so that
 * is while the layer before is computed. The CPU's workers, which are idle, copy each piece into
 * pinned staging while the bus takes the piece before: one thread would be slower than the bus.
 *
 * A whole layer's pool stays on the CPU, where decode needs it. The pages and states that the step
 * reads go up with the weights, and those that it writes come back before the slot is used again.
 * No other step is in flight, and no migration of this one writes a page that it uses. */
#include <assert.h>

#include "exec/internal.h"

/* Copies between the CPU's memory and a slot, which are submitted whenever the staging is full. */
typedef struct transfer {
    td_exec *exec;
    uint32_t layer;
    bool is_upload;
    uint64_t staged; /* bytes */
} transfer;

bool td_uploader_init(td_uploader *uploader, const td_exec_memory *memory)
{
    if (!memory->slots)
        return true;
    uint32_t most = 0;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++)
        most = TD_MAX(most, memory->placement.shape.pages[group][TD_TIER_DEVICE]);
    uploader->is_listed = td_calloc(most, sizeof(bool));
    return uploader->is_listed != NULL;
}

void td_uploader_destroy(td_uploader *uploader)
{
    td_free(uploader->is_listed);
}

static td_slot_state *slot_of(td_exec *exec, uint32_t layer)
{
    return &exec->uploader.slots[layer % TD_WEIGHT_SLOTS];
}

static td_device *gpu_of(const td_exec *exec)
{
    return exec->memory->sites[TD_STREAM_SITE].device;
}

static tandem_status copy_on_bus(const transfer *t, const char *name, tandem_error *err)
{
    td_exec *exec = t->exec;
    td_label label = {name, td_copy_track(TD_STREAM_SITE), t->layer, exec->step.row_count};
    return td_timeline_copy(&exec->timelines[TD_TIMELINE_BUS], gpu_of(exec), &exec->copies,
                            slot_of(exec, t->layer)->users, label, err);
}

/* Copies the piece that is listed. An upload may still be on the bus afterwards. */
static tandem_status flush(transfer *t, tandem_error *err)
{
    td_uploader *uploader = &t->exec->uploader;
    td_timeline *bus = &t->exec->timelines[TD_TIMELINE_BUS];
    if (t->staged == 0)
        return TANDEM_OK;
    t->staged = 0;
    if (!t->is_upload) {
        TD_TRY(copy_on_bus(t, "new pages", err));
        TD_TRY(td_timeline_drain(bus, err));
        return td_copy_with_workers(t->exec, err);
    }
    TD_TRY(td_timeline_wait(bus, uploader->uploads_read[uploader->turn], true, err));
    TD_TRY(td_copy_with_workers(t->exec, err));
    TD_TRY(copy_on_bus(t, "weights", err));
    uploader->uploads_read[uploader->turn] = bus->issued;
    uploader->turn = 1 - uploader->turn;
    return TANDEM_OK;
}

/* Copies the size of `on_gpu`, in the transfer's direction. */
static tandem_status add(transfer *t, td_span on_cpu, td_span on_gpu, tandem_error *err)
{
    td_exec *exec = t->exec;
    td_uploader *uploader = &exec->uploader;
    const td_site *site = &exec->memory->sites[TD_STREAM_SITE];
    for (uint64_t done = 0; done < on_gpu.size;) {
        const td_span *staging =
            t->is_upload ? site->slot_uploads[uploader->turn].on : site->slot_readback.on;
        uint64_t bytes = TD_MIN(on_gpu.size - done, staging->size - t->staged);
        td_span cpu_end = td_subspan(on_cpu, done, bytes),
                gpu_end = td_subspan(on_gpu, done, bytes);
        td_span cpu_view = td_subspan(staging[TD_TIER_HOST], t->staged, bytes);
        td_span gpu_view = td_subspan(staging[TD_TIER_DEVICE], t->staged, bytes);
        if (t->is_upload) {
            td_add_for_workers(exec, cpu_end, cpu_view);
            td_copies_add(&exec->copies, gpu_view, gpu_end);
        } else {
            td_copies_add(&exec->copies, gpu_end, gpu_view);
            td_add_for_workers(exec, cpu_view, cpu_end);
        }
        done += bytes;
        t->staged += bytes;
        if (t->staged == staging->size)
            TD_TRY(flush(t, err));
    }
    return TANDEM_OK;
}

/* Both devices have the same tiles, but the GPU may have them in several slices, each of which
 * starts with the matrix's book. */
static tandem_status add_matrix(transfer *t, const td_matrix *on_cpu, const td_matrix *on_gpu,
                                tandem_error *err)
{
    assert(td_matrix_slices(on_cpu) == 1 && on_cpu->tile_rows == on_gpu->tile_rows);
    uint64_t book = td_layout_book_bytes(&on_cpu->layout), next = book;
    for (uint32_t i = 0; i < td_matrix_slices(on_gpu); i++) {
        td_span slice = on_gpu->slices[i];
        uint64_t tiles = slice.size - book;
        TD_TRY(add(t, on_cpu->slices[0], td_subspan(slice, 0, book), err));
        TD_TRY(add(t, td_subspan(on_cpu->slices[0], next, tiles), td_subspan(slice, book, tiles),
                   err));
        next += tiles;
        t->exec->counters.streamed_weight_bytes += slice.size;
    }
    return TANDEM_OK;
}

static tandem_status add_weights(transfer *t, tandem_error *err)
{
    const td_exec_memory *memory = t->exec->memory;
    for (td_role role = 0; role < td_streamed_roles(t->layer); role++) {
        size_t index = td_role_index(role, t->layer);
        const td_weight *on_cpu = &memory->sites[TD_CPU_SITE].weights->of[index];
        const td_weight *on_gpu = &memory->slots->weights->of[index];
        TD_TRY(add(t, on_cpu->vector, on_gpu->vector, err));
        t->exec->counters.streamed_weight_bytes += on_gpu->vector.size;
        if (on_gpu->format)
            TD_TRY(add_matrix(t, &on_cpu->matrix, &on_gpu->matrix, err));
    }
    return TANDEM_OK;
}

/* Lists what `count` rows of one request read of a device pool, or what they write. */
static void list_items(const td_row *row, uint32_t count, uint32_t group, bool reads,
                       bool *is_listed)
{
    if (group == TD_STATE_GROUP) {
        uint32_t state = reads ? row->from_state : row->to_state;
        if (state != TD_NONE)
            is_listed[state] = true;
        return;
    }
    const td_page_table *table = &row->sequence->request.kv.tables[group];
    uint32_t first = reads ? table->first : row->position / TD_PAGE_TOKENS;
    uint32_t end = td_pages_for(reads ? row->position : row->position + count);
    for (uint32_t i = first; i < end; i++) {
        if (table->pages[i].tier == TD_TIER_DEVICE)
            is_listed[table->pages[i].number] = true;
    }
}

/* The layer's pages or states. Each goes once, however many requests share it. */
static tandem_status add_items(transfer *t, tandem_error *err)
{
    td_exec *exec = t->exec;
    const td_exec_memory *memory = exec->memory;
    if (t->layer >= memory->slots->share.end_layer) /* only its experts stream */
        return TANDEM_OK;
    uint32_t group = td_pool_group(exec->spec, t->layer);
    uint32_t items = memory->placement.shape.pages[group][TD_TIER_DEVICE];
    bool *is_listed = exec->uploader.is_listed;
    memset(is_listed, 0, items * sizeof(bool));
    const td_row *row = exec->step.rows, *end = row + exec->step.row_count;
    for (uint32_t count; row < end; row += count) {
        count = td_rows_run(row, end);
        list_items(row, count, group, t->is_upload, is_listed);
    }

    uint64_t bytes = td_pool_item_bytes(exec->spec, t->layer);
    for (uint32_t number = 0; number < items; number++) {
        if (!is_listed[number])
            continue;
        TD_TRY(add(t, td_page_span(memory, t->layer, (td_page){number, TD_TIER_DEVICE}),
                   td_span_in_pool(&memory->slots->pools[t->layer], number, bytes), err));
        if (t->is_upload)
            exec->counters.streamed_kv_bytes += bytes;
    }
    return TANDEM_OK;
}

static tandem_status vacate(td_exec *exec, td_slot_state *slot, tandem_error *err)
{
    if (!slot->is_full)
        return TANDEM_OK;
    slot->is_full = false;
    transfer back = {.exec = exec, .layer = slot->layer, .is_upload = false};
    TD_TRY(add_items(&back, err));
    return flush(&back, err);
}

tandem_status td_fill_slot(td_exec *exec, uint32_t layer, tandem_error *err)
{
    td_slot_state *slot = slot_of(exec, layer);
    if (slot->is_full && slot->layer == layer)
        return TANDEM_OK;
    TD_TRY(vacate(exec, slot, err));
    transfer up = {.exec = exec, .layer = layer, .is_upload = true};
    TD_TRY(add_weights(&up, err));
    TD_TRY(add_items(&up, err));
    TD_TRY(flush(&up, err));
    slot->is_full = true;
    slot->layer = layer;
    td_follow_transfers(exec, TD_STREAM_SITE);
    return TANDEM_OK;
}

tandem_status td_fill_slots_from(td_exec *exec, uint32_t layer, tandem_error *err)
{
    uint32_t end = TD_MIN(layer + TD_WEIGHT_SLOTS, exec->memory->slots->share.end_expert_layer);
    for (; layer < end; layer++)
        TD_TRY(td_fill_slot(exec, layer, err));
    return TANDEM_OK;
}

void td_note_slot_use(td_exec *exec, uint32_t layer)
{
    slot_of(exec, layer)->users = td_device_latest(gpu_of(exec), TD_QUEUE_COMPUTE);
}

void td_abandon_slots(td_uploader *uploader)
{
    for (uint32_t i = 0; i < TD_WEIGHT_SLOTS; i++)
        uploader->slots[i].is_full = false;
}

tandem_status td_vacate_slots(td_exec *exec, tandem_error *err)
{
    if (!exec->step.streams_weights) /* what they hold is a paused chunk's */
        return TANDEM_OK;
    for (uint32_t i = 0; i < TD_WEIGHT_SLOTS; i++)
        TD_TRY(vacate(exec, &exec->uploader.slots[i], err));
    return TANDEM_OK;
}
