#include "engine/sharing.h"

#include <string.h>

#include "base/sized.h"
#include "engine/drafter_files.h"
#include "engine/embedder.h"
#include "engine/model.h"

/* A need has KV for one request of this length, unless the parameters give a context or a pool; and
 * with recurrent layers, states for a few requests. */
#define NEEDED_KV_TOKENS 4096U
#define NEEDED_STATES 8U

/* A model that would fill a GPU, and spill over, leaves up to this share of it to others. That
 * slows it a little, where taking turns with a small model would load it again and again. */
#define YIELDED_GPU_SHARE 8U

static tandem_status fit_smallest_pools(td_budget_input in, td_fit *out)
{
    tandem_engine_params params = *in.params;
    uint32_t tokens =
        params.context ? params.context : TD_MIN(in.model->spec.context, NEEDED_KV_TOKENS);
    if (!params.device_kv_tokens)
        params.device_kv_tokens = tokens;
    if (!params.host_kv_tokens && in.host_pool == TD_HOST_POOL_ALWAYS)
        params.host_kv_tokens = tokens;
    else if (!params.host_kv_tokens)
        in.host_pool = TD_HOST_POOL_NEVER;
    in.params = &params;
    in.states = NEEDED_STATES;
    return td_budget_fit(&in, out, NULL);
}

/* A model that has no room for those pools even alone needs all that there is. */
static tandem_status find_need(const td_budget_input *in, td_demand *out, tandem_error *err)
{
    td_fit fit;
    if (fit_smallest_pools(*in, &fit))
        TD_TRY(td_budget_fit(in, &fit, err));
    out->devices = in->devices;
    memcpy(out->rooms, fit.rooms, sizeof(out->rooms));
    for (uint32_t site = 1; fit.is_short && site < in->devices->count; site++) {
        td_room *gpu = &out->rooms[site];
        uint64_t yielded = TD_SUB_OR_ZERO(gpu->used, gpu->bytes - gpu->bytes / YIELDED_GPU_SHARE);
        gpu->used -= yielded;
        out->rooms[TD_CPU_SITE].used += yielded;
    }
    return TANDEM_OK;
}

tandem_status td_sharing_fit(const td_setup *setup, td_fit *out, tandem_error *err)
{
    td_budget_input in = td_setup_budget(setup);
    td_demand demand;
    TD_TRY(find_need(&in, &demand, err));
    td_hardware_allot(setup->params.hardware, setup->given_model, &demand);
    td_budget_input allotted = in;
    allotted.rooms = demand.rooms;
    return td_budget_fit(&allotted, out, NULL) ? td_budget_fit(&in, out, err) : TANDEM_OK;
}

static tandem_status grant_fit(const td_setup *setup, td_demand need, const td_fit *fit,
                               td_grant *out, tandem_error *err)
{
    uint64_t resident_bytes = TD_MIN(need.rooms[TD_CPU_SITE].used, fit->rooms[TD_CPU_SITE].used);
    for (uint32_t site = 0; site < need.devices->count; site++)
        need.rooms[site].used = fit->rooms[site].used;
    return td_hardware_grant(setup->params.hardware, &need, resident_bytes, out, err);
}

tandem_status td_sharing_grant(const td_setup *setup, td_fit *fit, td_grant *out, tandem_error *err)
{
    if (!setup->params.hardware)
        return TANDEM_OK;
    td_budget_input in = td_setup_budget(setup);
    td_demand need;
    TD_TRY(find_need(&in, &need, err));

    /* Free memory may have changed a little since the fit was made. */
    for (uint32_t site = 0; site < in.devices->count; site++)
        need.rooms[site].bytes = TD_MAX(need.rooms[site].bytes, fit->rooms[site].bytes);
    if (!grant_fit(setup, need, fit, out, NULL))
        return TANDEM_OK;
    TD_TRY(td_progress_report(setup->progress, 0, err));
    td_demand left = need;
    td_hardware_leftover(setup->params.hardware, &left);
    in.rooms = left.rooms;
    TD_TRY(td_budget_fit(&in, fit, err));
    return grant_fit(setup, need, fit, out, err);
}

static tandem_status expect_engine(td_setup *setup, uint32_t *out_context, tandem_error *err)
{
    TD_TRY(td_setup_choose(setup, err));
    TD_TRY(td_setup_choose_drafter(setup, err));
    td_budget_input in = td_setup_budget(setup);
    td_demand need;
    td_fit fit;
    TD_TRY(find_need(&in, &need, err));
    TD_TRY(td_sharing_fit(setup, &fit, err));
    *out_context = fit.placement.shape.context;
    return td_hardware_expect(setup->params.hardware, setup->given_model, &need, true, err);
}

tandem_status tandem_model_expect(const tandem_model *model, const tandem_engine_params *given,
                                  uint32_t *out_context, tandem_error *err)
{
    tandem_engine_params params;
    uint32_t unwanted;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_engine_params", err));
    if (!params.hardware)
        return td_fail(err, TANDEM_E_INVALID, "set " TD_PARAM(hardware) " to expect a model there");
    if (!model->network)
        return td_fail(
            err, TANDEM_E_INVALID,
            "the model was opened with tandem_model_open_text(); use tandem_model_open()");
    if (!out_context)
        out_context = &unwanted;
    if (tandem_model_task(model) != TANDEM_TASK_GENERATE)
        return td_embedder_expect(model, &params, out_context, err);
    TD_TRY(td_check_draft_vocabulary(model, &params, err));
    td_setup *setup = td_zalloc(sizeof(*setup));
    if (!setup)
        return td_fail_no_memory(err);
    td_progress progress = {.report = params.progress, .user = params.progress_user};
    tandem_status status = td_setup_init(setup, model->network, &params, TD_PROFILING_QUICK, err);
    setup->progress = &progress;
    if (!status)
        status = expect_engine(setup, out_context, err);
    td_setup_destroy(setup);
    td_free(setup);
    return status;
}
