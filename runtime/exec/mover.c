#include "exec/mover.h"

/* A page, or a place in staging. */
typedef struct place {
    td_buffer *buffer;
    uint64_t offset;
} place;

static place page_place(const td_exec_memory *memory, uint32_t layer, td_page page)
{
    const td_pages *pool = &memory->pools[page.tier][layer];
    td_span bank = pool->banks[page.number / pool->pages_per_bank];
    return (place){bank.buffer, bank.offset + page.number % pool->pages_per_bank *
                                                  td_page_bytes(memory->spec->heads)};
}

/* Where the step's index-th migration passes through, as `side` sees it. */
static place staging_place(const td_exec_memory *memory, const td_plan *step, uint32_t index,
                           uint32_t layer, td_tier side)
{
    bool goes_down = step->migrations[index].move.to.tier == TD_TIER_HOST;
    td_span ring = (goes_down ? memory->pages_down : memory->pages_up).on[side];
    uint64_t slot = (uint64_t)layer * step->migration_count + index;
    return (place){ring.buffer, ring.offset + slot * td_page_bytes(memory->spec->heads)};
}

/* Pages that are neighbours at both ends become one copy. */
static bool add_copy(td_mover *mover, place from, place to)
{
    td_copy copy = {from.buffer, to.buffer, from.offset, to.offset,
                    td_page_bytes(mover->memory->spec->heads)};
    td_copy *last =
        mover->copies.size ? (td_copy *)(mover->copies.data + mover->copies.size) - 1 : NULL;
    if (last && last->from == copy.from && last->to == copy.to &&
        last->from_offset + last->size == copy.from_offset &&
        last->to_offset + last->size == copy.to_offset) {
        last->size += copy.size;
        return true;
    }
    return td_bytes_append(&mover->copies, &copy, sizeof(copy));
}

static tandem_status submit(td_mover *mover, td_tier side, td_queue queue, tandem_error *err)
{
    size_t count = mover->copies.size / sizeof(td_copy);
    mover->copies.size = 0;
    if (count == 0)
        return TANDEM_OK;
    td_device *dev = mover->devices[side];
    td_ticket ticket;
    return td_device_copy(dev, queue, (const td_copy *)mover->copies.data, count,
                          td_device_latest(dev, TD_QUEUE_COMPUTE), &ticket, err);
}

static tandem_status copy_on_write(td_mover *mover, const td_plan *step, td_tier tier,
                                   tandem_error *err)
{
    const td_exec_memory *memory = mover->memory;
    for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++) {
        for (const td_page_move *move = step->copies; move < step->copies + step->copy_count;
             move++) {
            if (move->group == memory->spec->layers[layer].group && move->to.tier == tier &&
                !add_copy(mover, page_place(memory, layer, move->from),
                          page_place(memory, layer, move->to)))
                return td_fail_no_memory(err);
        }
    }
    return submit(mover, tier, TD_QUEUE_COMPUTE, err);
}

/* Queues one side's half of the migrations that go to tier `to`. */
static tandem_status migrate(td_mover *mover, const td_plan *step, td_tier side, td_tier to,
                             tandem_error *err)
{
    const td_exec_memory *memory = mover->memory;
    for (uint32_t layer = 0; layer < memory->spec->layer_count; layer++) {
        for (uint32_t i = 0; i < step->migration_count; i++) {
            const td_page_move *move = &step->migrations[i].move;
            if (move->group != memory->spec->layers[layer].group || move->to.tier != to)
                continue;
            place staged = staging_place(memory, step, i, layer, side);
            bool stored = side == to
                              ? add_copy(mover, staged, page_place(memory, layer, move->to))
                              : add_copy(mover, page_place(memory, layer, move->from), staged);
            if (!stored)
                return td_fail_no_memory(err);
        }
    }
    return submit(mover, side, TD_QUEUE_TRANSFER, err);
}

static tandem_status wait_for(td_mover *mover, td_tier side, tandem_error *err)
{
    td_device *dev = mover->devices[side];
    return td_device_wait(dev, td_device_latest(dev, TD_QUEUE_TRANSFER), UINT64_MAX, err);
}

tandem_status td_mover_begin(td_mover *mover, const td_plan *step, tandem_error *err)
{
    for (td_tier tier = 0; step->copy_count && tier < TD_TIERS; tier++)
        TD_TRY(copy_on_write(mover, step, tier, err));
    if (step->migration_count == 0)
        return TANDEM_OK;
    TD_TRY(migrate(mover, step, TD_TIER_DEVICE, TD_TIER_HOST, err));
    TD_TRY(migrate(mover, step, TD_TIER_HOST, TD_TIER_DEVICE, err));
    TD_TRY(wait_for(mover, TD_TIER_HOST, err));
    return migrate(mover, step, TD_TIER_DEVICE, TD_TIER_DEVICE, err);
}

tandem_status td_mover_finish(td_mover *mover, const td_plan *step, tandem_error *err)
{
    if (step->migration_count == 0)
        return TANDEM_OK;
    TD_TRY(wait_for(mover, TD_TIER_DEVICE, err));
    TD_TRY(migrate(mover, step, TD_TIER_HOST, TD_TIER_HOST, err));
    return wait_for(mover, TD_TIER_HOST, err);
}
