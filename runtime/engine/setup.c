#include "engine/setup.h"

#include <strings.h>

#include "engine/sharing.h"
#include "placement/model.h"

#define MAX_THREADS 1024U

static tandem_status check_params(const tandem_engine_params *params, tandem_error *err)
{
    if (params->threads > MAX_THREADS)
        return td_fail(err, TANDEM_E_INVALID, "%u threads are too many; use at most %u",
                       params->threads, MAX_THREADS);
    if (params->context == 1 || params->context > TD_MAX_CONTEXT)
        return td_fail(err, TANDEM_E_INVALID, "a context of %u is out of range; use 2 to %u",
                       params->context, TD_MAX_CONTEXT);
    if (params->max_running > TD_MAX_RUNNING)
        return td_fail(err, TANDEM_E_INVALID, "%u requests at once are too many; use at most %u",
                       params->max_running, TD_MAX_RUNNING);
    return TANDEM_OK;
}

static tandem_status parse_kv_type(const char *name, uint32_t *out, tandem_error *err)
{
    *out = name && strcasecmp(name, "q8_0") == 0 ? TD_KV_Q8_0 : TD_KV_F16;
    if (name && *out == TD_KV_F16 && strcasecmp(name, "f16") != 0)
        return td_fail(err, TANDEM_E_INVALID,
                       "the KV type \"%s\" is not available; use f16 or q8_0", name);
    return TANDEM_OK;
}

td_draft_mode td_draft_mode_of(const char *name)
{
    static const char *const names[TD_DRAFT_MODEL] = {"auto", "none", "lookup", "mtp"};
    td_draft_mode mode = TD_DRAFT_AUTO;
    while (name && mode < TD_DRAFT_MODEL && strcmp(name, names[mode]) != 0)
        mode++;
    return mode;
}

tandem_status td_setup_init_any(td_setup *setup, const td_model *model,
                                const tandem_engine_params *params, td_profiling profiling,
                                tandem_error *err)
{
    *setup = (td_setup){.params = *params,
                        .profiling = profiling,
                        .given_model = model,
                        .draft = td_draft_mode_of(params->draft)};
    uint32_t kv_type;
    TD_TRY(td_hardware_adopt(&setup->params, err));
    TD_TRY(check_params(&setup->params, err));
    TD_TRY(td_schedule_parse(params->schedule, &setup->schedule, &setup->stride, err));
    TD_TRY(td_quantize_format(params->quantize, &setup->quantize, err));
    TD_TRY(parse_kv_type(params->kv_type, &kv_type, err));
    setup->model = td_model_with_kv_type(model, kv_type);
    return setup->model ? TANDEM_OK : td_fail_no_memory(err);
}

tandem_status td_setup_init(td_setup *setup, const td_model *model,
                            const tandem_engine_params *params, td_profiling profiling,
                            tandem_error *err)
{
    TD_TRY(td_setup_init_any(setup, model, params, profiling, err));
    if (model->spec.lacks_output)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: this model %s, and does not generate text; use it with `tandem %s` or "
                       "tandem_embedder_create()",
                       model->path, model->spec.encoder.has_classifier ? "reranks" : "embeds",
                       model->spec.encoder.has_classifier ? "serve" : "embed");
    return TANDEM_OK;
}

void td_setup_destroy(td_setup *setup)
{
    td_setup_drop_drafter(setup);
    td_holds_release(&setup->holds, NULL, 0);
    td_free(setup->model);
}

td_subject td_setup_subject(const td_setup *setup, uint32_t site)
{
    return (td_subject){setup->model, setup->quantize, &setup->devices.of[site],
                        &setup->devices.of[TD_CPU_SITE], &setup->params};
}

td_budget_input td_setup_budget(const td_setup *setup)
{
    bool has_one_pool = setup->devices.count == 1 || setup->schedule == TD_SCHEDULE_DEVICE_ONLY;
    td_budget_input in = {
        .model = setup->model,
        .quantize = setup->quantize,
        .devices = &setup->devices,
        .host = setup->imagined_host.free_bytes ? setup->imagined_host : td_host_memory_free(""),
        .params = &setup->params,
        .drafter = setup->drafter.model ? &setup->drafter : NULL,
        .verifies_drafts = setup->draft != TD_DRAFT_NONE,
        .host_pool = has_one_pool                          ? TD_HOST_POOL_NEVER
                     : setup->schedule == TD_SCHEDULE_AUTO ? TD_HOST_POOL_IF_USEFUL
                                                           : TD_HOST_POOL_ALWAYS,
    };
    in.host.free_bytes = td_hardware_capacity(setup->params.hardware,
                                              &setup->devices.of[TD_CPU_SITE], in.host.free_bytes);
    return in;
}

tandem_status td_setup_fit(const td_setup *setup, td_fit *out, tandem_error *err)
{
    if (setup->params.hardware)
        return td_sharing_fit(setup, out, err);
    td_budget_input in = td_setup_budget(setup);
    return td_budget_fit(&in, out, err);
}

bool td_setup_predict(const td_setup *setup, const td_placement *placement, td_speed *out)
{
    for (uint32_t site = 0; site < placement->site_count; site++) {
        if (td_share_computes(&placement->shares[site]) && !setup->has_costs[site])
            return false;
    }
    *out = td_predict_speed(placement, setup->costs);
    return true;
}
