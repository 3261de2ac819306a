#include "engine/sources.h"

#include "draft/lookup.h"
#include "engine/forced.h"

/* Leaves `out` as it is if "auto" finds no MTP head. */
static tandem_status open_model_source(td_runner *runner, td_draft_source *out, tandem_error *err)
{
    (void)out;
    if (runner->setup.draft == TD_DRAFT_AUTO)
        return TANDEM_OK;
    return td_fail(
        err, TANDEM_E_INVALID,
        "drafts cannot come from \"%s\"; set " TD_PARAM(draft) " to auto, none or lookup",
        runner->setup.params.draft);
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
    if (runner->setup.draft == TD_DRAFT_LOOKUP)
        return TANDEM_OK;
    return open_model_source(runner, &sources[TD_SOURCE_MODEL], err);
}
