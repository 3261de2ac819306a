/* Keeping a paused chunk's rows while other steps run (sched/pause.c). A leg ends with an
 * attention, and what is live there stays in the activations, on whichever sites have it. The steps
 * in between use only the first td_pause_rows() of those buffers, so just these are set aside:
 *
 *   activations   | first rows | the other rows stay where they are |
 *                    |     ^
 *      after a leg   v     |   before the next
 *                 |   aside    |
 *
 * Those steps have too few rows to stream weights, so the slots keep their layers too. */
#include "exec/internal.h"

static tandem_status copy_rows(td_exec *exec, bool goes_aside, tandem_error *err)
{
    const td_placement *placement = &exec->memory->placement;
    uint32_t count = td_pause_rows(&placement->shape);
    for (uint32_t index = 0; index < placement->site_count; index++) {
        const td_site *site = &exec->memory->sites[index];
        if (!site->pausing)
            continue;
        for (td_activation a = 0; a < TD_ACTIVATIONS; a++) {
            if (!(site->pausing & td_activation_bit(a)))
                continue;
            td_span own = td_rows_range(site->at.rows[a], 0, count);
            td_span aside = td_packed_rows(&site->at, site->pausing, count, site->aside, a).span;
            if (goes_aside)
                td_copies_add(&exec->copies, own, aside);
            else
                td_copies_add(&exec->copies, aside, own);
        }
        TD_TRY(td_copy_on_site(exec, index, goes_aside ? "pause" : "resume", err));
    }
    return TANDEM_OK;
}

tandem_status td_pause_rows_after(td_exec *exec, uint32_t stage, tandem_error *err)
{
    TD_TRY(copy_rows(exec, true, err));

    /* The next layer crosses the bus during this one, as it would without a pause. */
    if (!td_stage_streams_weights(&exec->step, stage))
        return TANDEM_OK;
    return td_fill_slots_from(exec, td_layer_after_stage(exec->graph, stage), err);
}

tandem_status td_resume_rows(td_exec *exec, tandem_error *err)
{
    return copy_rows(exec, false, err);
}
