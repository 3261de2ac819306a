/* Filling the expert cache, without holding a step up.
 *
 * The CPU's weights are not pinned, so an expert passes through staging. This thread copies it
 * there in short bursts while it would otherwise wait for the GPU. The CPU's workers are idle then,
 * so the copies take no bandwidth from them, and the rate suits the machine with nothing to set.
 *
 * An expert loses its seat as soon as another is admitted to it, and that one counts as a miss
 * until its last upload is seen to have landed. So no kernel ever waits for an upload. */
#include "exec/internal.h"

/* Copied between two looks at what is being waited for, in some 10 microseconds. */
#define BURST_BYTES (128 * TD_KIB)

#define STILL_STAGING UINT64_MAX

static td_device *gpu_of(const td_exec *exec)
{
    return exec->memory->sites[TD_CACHE_SITE].device;
}

tandem_status td_expert_cache_init(td_exec *exec, tandem_error *err)
{
    const td_placement *placement = &exec->memory->placement;
    td_expert_cache *cache = &exec->experts;
    if (td_cached_layers(placement) == 0)
        return TANDEM_OK;
    TD_TRY(td_seats_create(placement, &cache->seats, err));
    exec->programs.seats = cache->seats;
    cache->table.words = td_zalloc(exec->memory->experts.table_up.size);
    cache->pick_seats = td_calloc(td_most_picks(placement), sizeof(uint32_t));
    cache->layers = td_calloc(td_cached_layers(placement), sizeof(td_cached_layer));
    if (!cache->table.words || !cache->pick_seats || !cache->layers)
        return td_fail_no_memory(err);

    cache->layer_count = td_cached_layers(placement);
    for (uint32_t i = 0; i < cache->layer_count; i++) {
        td_cached_layer *layer = &cache->layers[i];
        uint32_t experts = exec->spec->layers[i].ffn.experts.count;
        layer->arrivals = td_calloc(experts, sizeof(uint64_t));
        if (!layer->arrivals || !td_recency_init(&layer->recency, experts))
            return td_fail_no_memory(err);
    }
    return TANDEM_OK;
}

void td_expert_cache_destroy(td_expert_cache *cache)
{
    for (uint32_t i = 0; i < cache->layer_count; i++) {
        td_recency_destroy(&cache->layers[i].recency);
        td_free(cache->layers[i].arrivals);
    }
    td_free(cache->layers);
    td_free(cache->pick_seats);
    td_free(cache->table.words);
    td_weights_destroy(cache->seats);
    td_bytes_free(&cache->parts.list);
    td_bytes_free(&cache->staged.list);
}

/* Empties the cache, and lays it out in the loan. The GPU must be idle. */
static void move_seats(td_exec *exec)
{
    td_expert_cache *cache = &exec->experts;
    td_programs_forget(&exec->programs, TD_PROGRAM_HITS);
    exec->counters.expert_seats = td_seats_lay_out(cache->seats, exec->memory, &cache->loan);
    cache->parts.list.size = cache->staged.list.size = 0;
    cache->next_part = cache->staged_bytes = 0;
    for (uint32_t i = 0; i < cache->layer_count; i++) {
        td_cached_layer *layer = &cache->layers[i];
        td_recency_reset(&layer->recency, td_seats_of(cache->seats, i));
        layer->readers = td_device_latest(gpu_of(exec), TD_QUEUE_COMPUTE);
        layer->is_blank = true;
    }
}

void td_exec_borrow_pools(td_exec *exec, const td_kv *kv)
{
    if (exec->experts.layer_count == 0)
        return;
    exec->experts.kv = kv;
    exec->experts.loan = td_largest_loan(&exec->memory->placement, kv);
    move_seats(exec);
}

static td_expert_upload *upload_of(td_expert_cache *cache, uint64_t number)
{
    return &cache->uploads[number % TD_EXPERT_UPLOADS];
}

/* They land in order, so the latest is asked first. */
tandem_status td_poll_expert_uploads(td_exec *exec, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    for (uint64_t count = cache->sent; count > cache->landed; count--) {
        const td_expert_upload *upload = upload_of(cache, count - 1);
        tandem_status status =
            td_timeline_wait(&exec->timelines[TD_TIMELINE_BUS], upload->serial, false, err);
        if (status == TANDEM_E_TIMEOUT)
            continue;
        TD_TRY(status);
        cache->landed = count;
        cache->last_landed = upload->ticket;
    }
    return TANDEM_OK;
}

tandem_status td_expert_cache_renew_loan(td_exec *exec, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    if (!cache->kv || !td_loan_renew(&cache->loan, &exec->memory->placement, cache->kv))
        return TANDEM_OK;
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_DEVICE], err));
    TD_TRY(td_timeline_drain(&exec->timelines[TD_TIMELINE_BUS], err));
    td_follow_transfers(exec, TD_CACHE_SITE); /* pages may take an expert's place */
    move_seats(exec);
    return TANDEM_OK;
}

tandem_status td_expert_cache_begin(td_exec *exec, const td_plan *plan, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    if (!cache->kv)
        return TANDEM_OK;
    cache->counts_picks = true;
    for (uint32_t i = 0; i < plan->entry_count; i++)
        cache->counts_picks &= plan->entries[i].is_decode;
    TD_TRY(td_expert_cache_renew_loan(exec, err));
    return td_poll_expert_uploads(exec, err);
}

uint32_t td_pick_expert(td_expert_cache *cache, uint32_t layer, uint32_t expert)
{
    uint32_t seat = td_recency_pick(&cache->layers[layer].recency, expert);
    return cache->layers[layer].arrivals[expert] <= cache->landed ? seat : TD_NONE;
}

/* From a tile to the end of its slice. */
static td_span tiles_from(const td_matrix *matrix, uint32_t tile)
{
    td_span slice = matrix->slices[tile / matrix->tiles_per_slice];
    uint64_t before = td_layout_book_bytes(&matrix->layout) +
                      tile % matrix->tiles_per_slice * td_matrix_tile_bytes(matrix);
    return td_subspan(slice, before, slice.size - before);
}

static void add_tiles(td_copies *parts, const td_matrix *from, uint32_t expert, const td_matrix *to,
                      uint32_t seat)
{
    uint32_t tiles = td_matrix_tiles(from);
    uint64_t tile_bytes = td_matrix_tile_bytes(from);
    for (uint32_t done = 0; done < tiles;) {
        td_span source = tiles_from(from, expert * tiles + done);
        td_span target = tiles_from(to, seat * tiles + done);
        source.size = TD_MIN(TD_MIN(source.size, target.size), (tiles - done) * tile_bytes);
        td_copies_add(parts, source, target);
        done += (uint32_t)(source.size / tile_bytes);
    }
}

/* Lists the copies that the expert that was admitted last needs. */
static void list_parts(td_exec *exec)
{
    td_expert_cache *cache = &exec->experts;
    td_cached_layer *layer = &cache->layers[cache->layer];
    uint32_t seat = layer->recency.seat_of[cache->expert];
    for (td_role role = TD_ROLE_EXPERT_GATE; role <= TD_ROLE_EXPERT_DOWN; role++) {
        const td_weight *from =
            td_weights_find(exec->memory->sites[TD_CPU_SITE].weights, role, cache->layer);
        const td_weight *to = td_weights_find(cache->seats, role, cache->layer);
        td_span book =
            td_subspan(from->matrix.slices[0], 0, td_layout_book_bytes(&from->matrix.layout));
        for (uint32_t i = 0; layer->is_blank && book.size && i < td_matrix_slices(&to->matrix); i++)
            td_copies_add(&cache->parts, book, to->matrix.slices[i]);
        add_tiles(&cache->parts, &from->matrix, cache->expert, &to->matrix, seat);

        uint64_t bias_bytes = from->matrix.rows * sizeof(float);
        if (from->vector.size)
            td_copies_add(&cache->parts,
                          td_subspan(from->vector, cache->expert * bias_bytes, bias_bytes),
                          td_subspan(to->vector, seat * bias_bytes, bias_bytes));
    }
    layer->is_blank = false;
    layer->arrivals[cache->expert] = STILL_STAGING;
}

/* The layers take turns. False if none wants an expert. */
static bool admit(td_exec *exec)
{
    td_expert_cache *cache = &exec->experts;
    for (uint32_t i = 0; i < cache->layer_count; i++) {
        cache->layer = (cache->layer + 1) % cache->layer_count;
        cache->expert = td_recency_admit(&cache->layers[cache->layer].recency);
        if (cache->expert != TD_NONE) {
            list_parts(exec);
            return true;
        }
    }
    return false;
}

static tandem_status send(td_exec *exec, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    td_timeline *bus = &exec->timelines[TD_TIMELINE_BUS];
    td_label label = {"expert", td_copy_track(TD_CACHE_SITE), .stage = cache->layer};
    TD_TRY(td_timeline_copy(bus, gpu_of(exec), &cache->staged, cache->layers[cache->layer].readers,
                            label, err));
    *upload_of(cache, cache->sent++) =
        (td_expert_upload){bus->issued, td_device_latest(gpu_of(exec), TD_QUEUE_TRANSFER)};
    cache->staged_bytes = 0;
    return TANDEM_OK;
}

/* Stages up to *allowed bytes of the next part, and counts them off. Sends the staging if it is
 * full, or has the end of the expert. */
static tandem_status stage(td_exec *exec, uint64_t *allowed, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    td_span staging = exec->memory->experts.uploads[cache->sent % TD_EXPERT_UPLOADS];
    td_copy *part = (td_copy *)cache->parts.list.data + cache->next_part;
    uint64_t bytes = TD_MIN(TD_MIN(part->size, *allowed), staging.size - cache->staged_bytes);
    td_span staged = td_subspan(staging, cache->staged_bytes, bytes);
    memcpy(td_span_mapped(staged), (const char *)part->from->mapped + part->from_offset, bytes);
    td_copies_add(&cache->staged, staged, (td_span){part->to, part->to_offset, bytes});
    part->from_offset += bytes;
    part->to_offset += bytes;
    part->size -= bytes;
    cache->staged_bytes += bytes;
    *allowed -= bytes;

    if (part->size == 0)
        cache->next_part++;
    if (cache->next_part < cache->parts.list.size / sizeof(td_copy))
        return cache->staged_bytes == staging.size ? send(exec, err) : TANDEM_OK;
    cache->parts.list.size = cache->next_part = 0;
    cache->layers[cache->layer].arrivals[cache->expert] = cache->sent + 1;
    return send(exec, err);
}

/* Leaves *has_more false if it ran out of experts, or of staging. */
static tandem_status upload_burst(td_exec *exec, bool *has_more, tandem_error *err)
{
    td_expert_cache *cache = &exec->experts;
    uint64_t allowed = BURST_BYTES;
    while (allowed) {
        if (cache->sent - cache->landed == TD_EXPERT_UPLOADS)
            TD_TRY(td_poll_expert_uploads(exec, err));
        if (cache->sent - cache->landed == TD_EXPERT_UPLOADS ||
            (cache->parts.list.size == 0 && !admit(exec)))
            break;
        if (cache->parts.failed)
            return td_fail_no_memory(err);
        TD_TRY(stage(exec, &allowed, err));
    }
    *has_more = allowed == 0;
    return TANDEM_OK;
}

tandem_status td_upload_while_waiting(td_exec *exec, uint64_t serial, bool is_eager,
                                      tandem_error *err)
{
    tandem_status status;
    bool goes_on;
    do {
        TD_TRY(upload_burst(exec, &goes_on, err));
        goes_on &= is_eager;
        status = td_timeline_wait(&exec->timelines[TD_TIMELINE_DEVICE], serial, !goes_on, err);
    } while (goes_on && status == TANDEM_E_TIMEOUT);
    return status;
}
