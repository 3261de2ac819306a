/* Whether an engine has a drafter, and on which device. */
#include <string.h>

#include "base/log.h"
#include "engine/setup.h"

/* Where the context is cut to fit and the user has named none, a head that nobody asked for may cut
 * it further, down to this. */
#define AMPLE_CONTEXT 32768U

/* A drafter's matrices may all be quantised already, though the model's are not. */
static const td_format *quantize_for(const td_model *drafter, const td_format *quantize)
{
    td_share stored = td_share_all(&drafter->spec), converted = stored;
    converted.quantize = quantize;
    return td_share_bytes(drafter, &converted) < td_share_bytes(drafter, &stored) ? quantize : NULL;
}

static void adopt_files(td_setup *setup)
{
    td_model *network = setup->drafter_files.network;
    td_spec_set_kv_type(&network->spec, setup->model->spec.layers[0].attention.heads.kv_type);
    setup->drafter =
        (td_drafter_choice){.model = network, .quantize = quantize_for(network, setup->quantize)};
}

void td_setup_drop_drafter(td_setup *setup)
{
    td_drafter_files_close(&setup->drafter_files);
    setup->drafter = (td_drafter_choice){0};
}

/* What the model would lose to its head, or NULL. */
static const char *loss_to_head(const td_setup *setup, const td_fit *alone)
{
    td_fit fit;
    uint32_t context = alone->placement.shape.context;
    if (td_setup_fit(setup, &fit, NULL))
        return "there is no room for it";
    if (fit.is_short && !alone->is_short)
        return "it would push the model's weights off the GPU";
    if (fit.placement.shape.context <
        (setup->params.context ? context : TD_MIN(context, AMPLE_CONTEXT)))
        return "it would shorten the context";
    return NULL;
}

/* Only the model's own failure to fit is an error. */
static tandem_status try_head(td_setup *setup, tandem_error *err)
{
    tandem_error why;
    if (td_open_mtp_head(setup->model, &setup->drafter_files, &why)) {
        td_log(&setup->params, TANDEM_LOG_WARNING, "the MTP head is not used: %s", why.message);
        td_setup_drop_drafter(setup);
    }
    if (!setup->drafter_files.network)
        return TANDEM_OK;
    td_fit alone;
    TD_TRY(td_setup_fit(setup, &alone, err));
    adopt_files(setup);
    const char *loss = loss_to_head(setup, &alone);
    if (loss) {
        td_log(&setup->params, TANDEM_LOG_WARNING,
               "the MTP head is not used, since %s; " TD_PARAM(draft) " = mtp insists on it", loss);
        td_setup_drop_drafter(setup);
    }
    return TANDEM_OK;
}

/* The device that an engine for the draft model alone would choose, for the name given. */
static tandem_status choose_alone(const td_setup *setup, const char *name, td_device_info *out,
                                  tandem_error *err)
{
    const tandem_engine_params *given = &setup->params;
    tandem_engine_params params = {.size = sizeof(params),
                                   .device = name,
                                   .schedule = "device-only",
                                   .threads = given->threads,
                                   .log = given->log,
                                   .log_user = given->log_user,
                                   .kv_type = given->kv_type,
                                   .quantize = setup->drafter.quantize ? given->quantize : NULL,
                                   .draft = "none"};
    td_setup *own = td_zalloc(sizeof(*own));
    if (!own)
        return td_fail_no_memory(err);
    tandem_status status = td_setup_init(own, setup->drafter.model, &params, setup->profiling, err);
    if (!status)
        status = td_setup_choose(own, err);
    if (!status)
        *out = own->devices.of[own->devices.count - 1];
    td_setup_destroy(own);
    td_free(own);
    return status;
}

/* The fit has no room for a GPU that only the drafter uses. */
static tandem_status check_own_gpu(const td_setup *setup, const td_fit *fit, tandem_error *err)
{
    const td_device_info *gpu = &setup->drafter.device;
    uint32_t site = fit->placement.site_count;
    td_exec_memory *memory;
    TD_TRY(td_drafter_memory_plan(&setup->drafter, &fit->placement, &memory, err));
    bool has_own = memory->placement.site_count > site;
    uint64_t bytes = has_own ? td_own_bytes(td_drafter_bytes(memory, &fit->placement, site)) : 0;
    td_exec_memory_destroy(memory);
    if (has_own && setup->params.hardware)
        return td_fail(err, TANDEM_E_INVALID,
                       "beside other models, a draft model must be on a device that its model "
                       "uses, which %s is not; change " TD_PARAM(draft_device),
                       td_device_id_of(gpu).text);
    td_room room = td_gpu_room(gpu, &setup->params);
    if (bytes <= room.bytes)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_NO_MEMORY, "%s allows %s on %s, but the draft model needs %s",
                   room.limited_by, td_size(room.bytes).text, td_device_id_of(gpu).text,
                   td_size(bytes).text);
}

static tandem_status check_fit(td_setup *setup, tandem_error *err)
{
    td_fit fit;
    TD_TRY(td_setup_fit_at_all(setup, &fit, err));
    return check_own_gpu(setup, &fit, err);
}

/* Beside a GPU it goes there, even if as many bytes of the model must then go to the CPU: those are
 * read once a step, and its own once for every draft. */
static tandem_status place_draft_model(td_setup *setup, tandem_error *err)
{
    const td_device_list *list = &setup->devices;
    const char *name = setup->params.draft_device;
    td_device_info *device = &setup->drafter.device;
    if (name && strcmp(name, "auto") != 0) {
        if (strchr(name, ',') || list->count == TD_MAX_SITES)
            return td_fail(err, TANDEM_E_INVALID,
                           TD_PARAM(draft_device) " takes one device, beside fewer than %u GPUs",
                           TD_MAX_GPUS);
        TD_TRY(choose_alone(setup, name, device, err));
        return check_fit(setup, err);
    }
    *device = list->of[list->count - 1];
    if (list->count == 1 && td_setup_is_auto(setup) && setup->profiling != TD_PROFILING_NONE)
        TD_TRY(choose_alone(setup, "auto", device, err));
    if (device->kind != TD_DEVICE_CPU && !check_fit(setup, NULL))
        return TANDEM_OK;
    *device = list->of[TD_CPU_SITE];
    return check_fit(setup, err);
}

tandem_status td_setup_choose_drafter(td_setup *setup, tandem_error *err)
{
    td_setup_drop_drafter(setup);
    if (setup->draft == TD_DRAFT_AUTO)
        return try_head(setup, err);
    if (setup->draft == TD_DRAFT_MTP)
        TD_TRY(td_open_mtp_head(setup->model, &setup->drafter_files, err));
    else if (setup->draft == TD_DRAFT_MODEL)
        TD_TRY(td_open_drafter(setup->params.draft, setup->model, &setup->drafter_files, err));
    else
        return TANDEM_OK;
    if (!setup->drafter_files.network)
        return td_fail(
            err, TANDEM_E_INVALID,
            "%s has no MTP head, and there is no mtp- file for it beside it; "
            "set " TD_PARAM(draft) " to auto, or to the path of a head or a smaller model",
            setup->model->path);
    adopt_files(setup);
    tandem_status status = td_is_mtp_head(&setup->drafter.model->spec)
                               ? check_fit(setup, err)
                               : place_draft_model(setup, err);
    return status ? td_context(err, status, "with drafts from %s", setup->params.draft) : TANDEM_OK;
}
