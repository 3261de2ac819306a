/* Copying KV pages and snapshots. Between tiers they pass through staging, a whole step's worth in
 * one submission on the device's transfer queue, beside the step's kernels. */
#include "exec/internal.h"
#include "os/thread.h"

/* What one worker copies at a time. */
#define WORKER_BYTES (256 * TD_KIB)

td_span td_span_in_pool(const td_pages *pool, uint32_t number, uint64_t bytes)
{
    return td_subspan(pool->banks[number / pool->pages_per_bank],
                      number % pool->pages_per_bank * bytes, bytes);
}

td_span td_page_span(const td_exec_memory *memory, uint32_t layer, td_page page)
{
    return td_span_in_pool(&memory->pools[page.tier][layer], page.number,
                           td_pool_item_bytes(memory->spec, layer));
}

tandem_status td_copy_on_host(td_exec *exec, const char *name, tandem_error *err)
{
    return td_timeline_copy(&exec->timelines[TD_TIMELINE_HOST_COPY],
                            exec->memory->sites[TD_CPU_SITE].device, &exec->copies, (td_ticket){0},
                            (td_label){name, .track = TD_TRACE_HOST_COPIES}, err);
}

/* The CPU's compute queue deals copies to its workers whole, so these are cut up, and never joined.
 */
void td_add_for_workers(td_exec *exec, td_span from, td_span to)
{
    for (uint64_t at = 0; at < from.size; at += WORKER_BYTES) {
        td_copy copy = {from.buffer, to.buffer, from.offset + at, to.offset + at,
                        TD_MIN(from.size - at, WORKER_BYTES)};
        if (!td_bytes_append(&exec->for_workers.list, &copy, sizeof(copy)))
            exec->for_workers.failed = true;
    }
}

tandem_status td_copy_with_workers(td_exec *exec, tandem_error *err)
{
    td_device *cpu = exec->memory->sites[TD_CPU_SITE].device;
    td_bytes *list = &exec->for_workers.list;
    size_t count = list->size / sizeof(td_copy);
    list->size = 0;
    if (exec->for_workers.failed)
        return td_fail_no_memory(err);
    if (count == 0)
        return TANDEM_OK;
    td_ticket done;
    TD_TRY(td_device_copy(cpu, TD_QUEUE_COMPUTE, (const td_copy *)list->data, count, (td_ticket){0},
                          &done, err));
    return td_device_wait(cpu, done, TD_FOREVER, err);
}

/* The copies between `side`'s pool and the site's staging. Both halves of a migration list its
 * pages in the same order, and so agree on their places there. */
static void add_migrations(td_exec *exec, const td_plan *plan, const td_site *site, td_tier side,
                           td_tier to)
{
    td_span staging = (to == TD_TIER_HOST ? site->pages_down : site->pages_up).on[side];
    uint64_t used = 0;
    for (uint32_t layer = site->share->first_layer; layer < site->share->end_layer; layer++) {
        uint64_t bytes = td_pool_item_bytes(exec->spec, layer);
        for (uint32_t i = 0; bytes && i < plan->migration_count; i++) {
            const td_page_move *move = &plan->migrations[i].move;
            if (move->group != td_pool_group(exec->spec, layer) || move->to.tier != to)
                continue;
            td_span staged = td_subspan(staging, used, bytes);
            used += bytes;
            if (side == to)
                td_copies_add(&exec->copies, staged, td_page_span(exec->memory, layer, move->to));
            else
                td_copies_add(&exec->copies, td_page_span(exec->memory, layer, move->from), staged);
        }
    }
}

void td_follow_transfers(td_exec *exec, uint32_t site)
{
    td_site_state *state = &exec->sites[site];
    state->latest_move = td_device_latest(exec->memory->sites[site].device, TD_QUEUE_TRANSFER);
    state->earlier_moves = state->latest_move;
}

tandem_status td_migrate(td_exec *exec, const td_plan *plan, td_tier side, td_tier to,
                         tandem_error *err)
{
    const char *name = to == TD_TIER_HOST ? "pages to host" : "pages to device";
    for (uint32_t i = 0; i < exec->memory->placement.site_count; i++) {
        const td_site *site = &exec->memory->sites[i];
        add_migrations(exec, plan, site, side, to);
        if (side == TD_TIER_HOST)
            continue;
        bool has_copies = exec->copies.list.size > 0;
        TD_TRY(td_timeline_copy(&exec->timelines[TD_TIMELINE_BUS], site->device, &exec->copies,
                                exec->sites[i].earlier_steps,
                                (td_label){name, .track = td_copy_track(i)}, err));
        if (has_copies)
            exec->sites[i].latest_move = td_device_latest(site->device, TD_QUEUE_TRANSFER);
    }
    return td_copy_on_host(exec, name, err);
}
