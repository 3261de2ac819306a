#include "engine/sources.h"

#include "base/log.h"
#include "draft/drafter.h"
#include "draft/lookup.h"
#include "engine/forced.h"

/* It shares the runner's devices, and adds any that the model does not use. */
static tandem_status load_drafter(td_runner *runner, td_draft_source *out, tandem_error *err)
{
    const td_exec_memory *model = runner->memory;
    td_loaded_drafter *drafter = &runner->drafter;
    TD_TRY(
        td_drafter_memory_plan(&runner->setup.drafter, &model->placement, &drafter->memory, err));
    const td_placement *placement = &drafter->memory->placement;
    for (uint32_t site = 0; site < placement->site_count; site++) {
        if (td_site_is_used(placement, site) && !runner->devices[site])
            TD_TRY(td_hardware_open(runner->setup.params.hardware, &placement->devices[site],
                                    &runner->devices[site], err));
        if (td_is_mtp_head(drafter->memory->spec))
            drafter->memory->sites[site].weights->lender = model->sites[site].weights;
    }
    TD_TRY(td_exec_memory_allocate(drafter->memory, runner->devices, &(td_progress){0}, err));

    /* It has no costs, verifies nothing, and has no reader who waits between its tokens. */
    const td_setup plain = {.params.max_token_gap_ms = TANDEM_NO_GAP_LIMIT, .draft = TD_DRAFT_NONE};
    if (!td_sched_init_for(&drafter->sched, &plain, placement))
        return td_fail_no_memory(err);
    td_drafter_parts parts = {drafter->memory, &drafter->sched, &model->placement, runner->exec};
    return td_drafter_create(&parts, out, err);
}

void td_unload_drafter(td_runner *runner)
{
    td_sched_destroy(&runner->drafter.sched);
    td_exec_memory_destroy(runner->drafter.memory);
    runner->drafter = (td_loaded_drafter){0};
}

/* A head that nobody asked for is done without, if it cannot be loaded. */
static tandem_status open_model_source(td_runner *runner, td_draft_source *out, tandem_error *err)
{
    const td_setup *setup = &runner->setup;
    tandem_error why;
    tandem_status status = load_drafter(runner, out, &why);
    if (!status) {
        td_log(&setup->params, TANDEM_LOG_INFO, "drafts come from %s",
               td_drafter_describe(&runner->drafter.memory->placement).text);
        return TANDEM_OK;
    }
    if (setup->draft != TD_DRAFT_AUTO)
        return td_fail(err, status, "with drafts from %s: %s", setup->params.draft, why.message);
    td_log(&setup->params, TANDEM_LOG_WARNING, "the MTP head is not used: %s", why.message);
    td_unload_drafter(runner);
    return TANDEM_OK;
}

tandem_status td_open_sources(td_runner *runner, const td_override *override, tandem_error *err)
{
    td_drafting *drafting = &runner->drafting;
    td_draft_source *sources = drafting->sources;
    if (runner->setup.draft == TD_DRAFT_NONE)
        return TANDEM_OK;
    drafting->trace = runner->trace;
    drafting->jobs = td_calloc(runner->memory->placement.shape.max_running, sizeof(td_draft_job));
    if (!drafting->jobs)
        return td_fail_no_memory(err);
    if (override && override->drafter) {
        sources[TD_SOURCE_MODEL] = *override->drafter;
        return TANDEM_OK;
    }
    sources[TD_SOURCE_GRAMMAR] = td_forced_source();
    sources[TD_SOURCE_LOOKUP] = td_lookup_source();
    if (!runner->setup.drafter.model)
        return TANDEM_OK;
    return open_model_source(runner, &sources[TD_SOURCE_MODEL], err);
}
