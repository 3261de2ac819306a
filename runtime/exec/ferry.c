/* The room is laid out by layer and then by page, so that pages with consecutive numbers cross the
 * bus in one copy for each layer. */
#include "exec/ferry.h"

#include "exec/internal.h"

/* One layer of a page on board. */
typedef struct piece {
    uint32_t site;
    td_span in_pool;
    uint64_t in_room; /* its offset there */
} piece;

static uint32_t site_of_pool(const td_exec_memory *memory, uint32_t layer, td_tier tier)
{
    for (uint32_t site = 0; tier == TD_TIER_DEVICE && site < memory->placement.site_count; site++) {
        const td_share *share = memory->sites[site].share;
        if (layer >= share->first_layer && layer < share->end_layer)
            return site;
    }
    return TD_CPU_SITE;
}

/* Steps through the layers that the part has. */
typedef struct walk {
    uint32_t layer;
    uint64_t at, bytes; /* in the part: where the layer starts, and its size */
} walk;

static bool finds_layer(const td_ferry *ferry, walk *w)
{
    const td_spec *spec = ferry->exec->spec;
    for (w->at += w->bytes; w->layer < ferry->part->end_layer; w->layer++) {
        w->bytes = td_pool_item_bytes(spec, w->layer);
        if (w->bytes && td_pool_group(spec, w->layer) == ferry->part->group)
            return true;
    }
    return false;
}

static walk start_walk(const td_ferry *ferry)
{
    return (walk){.layer = ferry->part->first_layer};
}

static piece piece_of(const td_ferry *ferry, walk w, uint32_t index)
{
    const td_exec_memory *memory = ferry->exec->memory;
    td_page page = ferry->pages[index];
    return (piece){.site = site_of_pool(memory, w.layer, page.tier),
                   .in_pool = td_page_span(memory, w.layer, page),
                   .in_room = w.at * ferry->capacity + index * w.bytes};
}

static char *on_board(const td_ferry *ferry, piece p)
{
    char *room = p.site == TD_CPU_SITE ? ferry->from_ram : ferry->staging[p.site]->mapped;
    return room + p.in_room;
}

tandem_status td_ferry_init(td_ferry *ferry, td_exec *exec, td_ferry_way way, uint64_t bytes,
                            tandem_error *err)
{
    *ferry = (td_ferry){.exec = exec, .way = way, .bytes = bytes};
    td_memory kind = way == TD_FERRY_OUTWARDS ? TD_MEMORY_READBACK : TD_MEMORY_UPLOAD;
    for (uint32_t i = TD_CPU_SITE + 1; i < exec->memory->placement.site_count; i++) {
        const td_site *site = &exec->memory->sites[i];
        if (td_share_layers(site->share))
            TD_TRY(td_buffer_create(site->device, kind, bytes, &ferry->staging[i], err));
    }
    if (way == TD_FERRY_INWARDS)
        return TANDEM_OK;
    ferry->from_ram = td_zalloc(bytes);
    return ferry->from_ram ? TANDEM_OK : td_fail_no_memory(err);
}

void td_ferry_destroy(td_ferry *ferry)
{
    for (uint32_t site = 0; site < TD_MAX_SITES; site++) {
        if (ferry->staging[site])
            td_device_drain(ferry->staging[site]->device);
        td_buffer_destroy(ferry->staging[site]);
    }
    td_free(ferry->from_ram);
}

void td_ferry_begin(td_ferry *ferry, const td_part *part)
{
    ferry->part = part;
    ferry->count = 0;
    ferry->capacity = (uint32_t)TD_MIN(ferry->bytes / part->bytes, TD_FERRY_MOST_PAGES);
}

void td_ferry_add(td_ferry *ferry, td_page page)
{
    uint32_t index = ferry->count++;
    ferry->pages[index] = page;
    for (walk w = start_walk(ferry); finds_layer(ferry, &w); w.layer++) {
        piece p = piece_of(ferry, w, index);
        if (p.site == TD_CPU_SITE)
            memcpy(on_board(ferry, p), td_span_mapped(p.in_pool), w.bytes);
    }
}

void td_ferry_get(const td_ferry *ferry, uint32_t index, void *out)
{
    for (walk w = start_walk(ferry); finds_layer(ferry, &w); w.layer++)
        memcpy((char *)out + w.at, on_board(ferry, piece_of(ferry, w, index)), w.bytes);
}

void td_ferry_put(td_ferry *ferry, td_page page, const void *bytes)
{
    uint32_t index = ferry->count;
    ferry->pages[index] = page;
    for (walk w = start_walk(ferry); finds_layer(ferry, &w); w.layer++) {
        piece p = piece_of(ferry, w, index);
        const char *from = (const char *)bytes + w.at;
        if (p.site == TD_CPU_SITE) {
            memcpy(td_span_mapped(p.in_pool), from, w.bytes);
        } else {
            memcpy(on_board(ferry, p), from, w.bytes);
            ferry->count = index + 1;
        }
    }
}

static void add_copies(td_ferry *ferry, uint32_t site)
{
    for (walk w = start_walk(ferry); finds_layer(ferry, &w); w.layer++) {
        for (uint32_t index = 0; index < ferry->count; index++) {
            piece p = piece_of(ferry, w, index);
            if (p.site != site)
                continue;
            td_span staged = {ferry->staging[site], p.in_room, w.bytes};
            if (ferry->way == TD_FERRY_OUTWARDS)
                td_copies_add(&ferry->exec->copies, p.in_pool, staged);
            else
                td_copies_add(&ferry->exec->copies, staged, p.in_pool);
        }
    }
}

tandem_status td_ferry_send(td_ferry *ferry, tandem_error *err)
{
    td_exec *exec = ferry->exec;
    const td_timeline *timeline = &exec->timelines[TD_TIMELINE_DEVICE];
    bool is_inwards = ferry->way == TD_FERRY_INWARDS;
    if (is_inwards)
        TD_TRY(td_expert_cache_renew_loan(exec, err));
    uint64_t issued_before = timeline->issued;
    for (uint32_t site = 0; site < TD_MAX_SITES; site++) {
        if (!ferry->staging[site])
            continue;
        add_copies(ferry, site);
        exec->sites[site].earlier_moves = exec->sites[site].latest_move;
        TD_TRY(td_copy_on_site(exec, site, is_inwards ? "pages from disk" : "pages to disk", err));
    }
    ferry->serial = timeline->issued > issued_before ? timeline->issued : 0;
    return TANDEM_OK;
}

tandem_status td_ferry_wait(td_ferry *ferry, tandem_error *err)
{
    return td_timeline_wait(&ferry->exec->timelines[TD_TIMELINE_DEVICE], ferry->serial, true, err);
}
