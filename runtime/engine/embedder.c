/* The calls of tandem/embed.h. An embedder has no thread: each caller tokenizes its own texts, and
 * then takes turns with the others at the pass, a pack at a time. */
#include "engine/embedder.h"

#include <math.h>

#include "base/log.h"
#include "base/sized.h"
#include "embed/pass.h"
#include "engine/hardware.h"
#include "engine/model.h"
#include "engine/setup.h"
#include "os/thread.h"

/* Memory for the longest text is taken at the start, and few texts are longer than this. */
#define DEFAULT_MAX_TOKENS 8192U

struct tandem_embedder {
    td_text_rules rules;
    bool is_only_expected; /* it is planned, and not loaded */
    td_grant grant;        /* on shared hardware */
    td_device *device;
    td_device_id device_id;
    td_pass *pass;

    td_monitor monitor; /* guards the rest */
    uint64_t turns_given, turns_done;
    tandem_embedder_info info;
    tandem_error failure; /* final, once its status is set */
};

static tandem_status check_room(const td_room *room, tandem_error *err)
{
    if (room->used <= room->bytes)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_NO_MEMORY,
                   "%s allows %s, but %s is needed; %s, or use a smaller or quantised model",
                   room->limited_by, td_size(room->bytes + room->set_aside).text,
                   td_size(room->used + room->set_aside).text, room->remedy);
}

/* Memory that a GPU shares with the host counts in both. */
static tandem_status count_bytes(tandem_embedder *embedder, const td_setup *setup, td_demand *out,
                                 tandem_error *err)
{
    const td_device_info *info = &setup->devices.of[setup->devices.count - 1];
    td_pass_bytes bytes = td_pass_bytes_of(embedder->pass);
    bool is_on_cpu = info->kind == TD_DEVICE_CPU;
    uint64_t own = bytes.weights + bytes.scratch;
    if (!is_on_cpu)
        own += td_variant_overhead_bytes(info, 0);
    embedder->info.device_bytes = is_on_cpu ? 0 : own;
    embedder->info.host_bytes = bytes.staging + (info->kind == TD_DEVICE_DISCRETE ? 0 : own);

    td_budget_input in = td_setup_budget(setup);
    *out = (td_demand){.devices = &setup->devices};
    td_find_rooms(&in, out->rooms);
    out->rooms[TD_CPU_SITE].used = embedder->info.host_bytes;
    out->rooms[1].used = embedder->info.device_bytes;
    TD_TRY(check_room(&out->rooms[1], err));
    return check_room(&out->rooms[TD_CPU_SITE], err);
}

/* Others may have to make room, and the caller may cancel meanwhile. */
static tandem_status take_memory(tandem_embedder *embedder, const td_setup *setup,
                                 const td_demand *demand, tandem_error *err)
{
    if (!setup->params.hardware)
        return TANDEM_OK;
    tandem_status status = td_hardware_grant(setup->params.hardware, demand,
                                             embedder->info.host_bytes, &embedder->grant, err);
    TD_TRY(td_progress_report(setup->progress, 0, err));
    return status;
}

static tandem_status load(tandem_embedder *embedder, const td_model *network, td_setup *setup,
                          td_device_info chosen, tandem_error *err)
{
    td_device_list list = td_device_list_of(&chosen);
    TD_TRY(td_setup_adopt(setup, &list, err));
    td_device_info *info = &setup->devices.of[list.count - 1];
    TD_TRY(td_pass_plan(network, setup->quantize, embedder->rules.recipe->pooling,
                        embedder->rules.max_tokens, info, &embedder->pass, err));
    td_demand demand;
    if (count_bytes(embedder, setup, &demand, NULL)) {
        td_variant_forgo_blas(info);
        TD_TRY(count_bytes(embedder, setup, &demand, err));
    }
    embedder->device_id = td_device_id_of(info);
    if (embedder->is_only_expected)
        return td_hardware_expect(setup->params.hardware, network, &demand, false, err);
    TD_TRY(take_memory(embedder, setup, &demand, err));
    TD_TRY(td_hardware_open(setup->params.hardware, info, &embedder->device, err));
    setup->progress->total_bytes = td_pass_bytes_of(embedder->pass).weights;
    return td_pass_load(embedder->pass, embedder->device, setup->progress, err);
}

static void unload(tandem_embedder *embedder)
{
    td_device_drain(embedder->device);
    td_pass_destroy(embedder->pass);
    td_device_close(embedder->device);
    td_grant_release(&embedder->grant);
    embedder->pass = NULL;
    embedder->device = NULL;
}

/* These models are small, so all of one goes on one device: the first GPU that is named; or under
 * "auto" a discrete card, and the CPU if there is none or it cannot be used. */
static tandem_status choose_and_load(tandem_embedder *embedder, const td_model *network,
                                     td_setup *setup, tandem_error *err)
{
    td_device_list list;
    TD_TRY(td_setup_list(setup, &list, err));
    if (list.count > 1 && !td_setup_is_auto(setup))
        return load(embedder, network, setup, list.of[1], err);
    for (uint32_t i = 1; i < list.count && list.of[i].kind == TD_DEVICE_DISCRETE; i++) {
        tandem_error why;
        tandem_status status = load(embedder, network, setup, list.of[i], &why);
        if (status != TANDEM_E_NO_MEMORY && status != TANDEM_E_DEVICE &&
            status != TANDEM_E_DEVICE_LOST)
            return status ? td_fail(err, status, "%s", why.message) : TANDEM_OK;
        td_log(&setup->params, TANDEM_LOG_WARNING, "%s cannot be used: %s",
               td_device_id_of(&list.of[i]).text, why.message);
        unload(embedder);
    }
    if (list.count > 1) /* that budget was meant for a GPU */
        setup->params.device_memory_bytes = 0;
    return load(embedder, network, setup, list.of[TD_CPU_SITE], err);
}

static tandem_status set_rules(const tandem_model *model, uint32_t context, td_text_rules *out,
                               tandem_error *err)
{
    const td_recipe *recipe = &model->recipe;
    if (!recipe->task)
        return td_fail(
            err, TANDEM_E_INVALID,
            "%s: the model's files do not say how to embed with it; use an embedding model",
            model->checkpoint->path.text);
    const td_spec *spec = &model->network->spec;
    const td_pair_form *pair = &model->tokenizer->pair;
    bool is_pair = recipe->task == TANDEM_TASK_RERANK;
    if (is_pair && (!pair->joint_count || pair->second_type >= spec->encoder.token_types))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "%s: the tokenizer has no form for a pair of texts that suits this model",
                       model->checkpoint->path.text);
    *out = (td_text_rules){model->tokenizer, recipe, spec->vocab,
                           TD_MIN(recipe->max_tokens, context ? context : DEFAULT_MAX_TOKENS)};
    if (out->max_tokens <= td_mark_count(model->tokenizer, is_pair))
        return td_fail(err, TANDEM_E_INVALID, "a limit of %u tokens leaves no room for text",
                       out->max_tokens);
    return TANDEM_OK;
}

static tandem_status start(tandem_embedder *embedder, const tandem_model *model,
                           const tandem_engine_params *given, tandem_error *err)
{
    tandem_engine_params params;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_engine_params", err));
    TD_TRY(set_rules(model, params.context, &embedder->rules, err));
    params.kv_type = NULL; /* the keys last only for a layer, so there is nothing to save */
    td_setup *setup = td_zalloc(sizeof(*setup));
    if (!setup)
        return td_fail_no_memory(err);
    td_progress progress = {.report = params.progress, .user = params.progress_user};
    tandem_status status =
        td_setup_init_any(setup, model->network, &params, TD_PROFILING_QUICK, err);
    setup->progress = &progress;
    if (!status)
        status = choose_and_load(embedder, model->network, setup, err);
    td_setup_destroy(setup);
    td_free(setup);
    TD_TRY(status);

    embedder->info.device = embedder->device_id.text;
    embedder->info.dimensions = model->recipe.dimensions;
    embedder->info.max_tokens = embedder->rules.max_tokens;
    if (embedder->is_only_expected)
        return TANDEM_OK;
    td_log(&params, TANDEM_LOG_INFO, "%s %s texts of up to %u tokens, in %s", embedder->info.device,
           model->recipe.task == TANDEM_TASK_EMBED ? "embeds" : "reranks",
           embedder->info.max_tokens,
           td_size(TD_MAX(embedder->info.device_bytes, embedder->info.host_bytes)).text);
    return TANDEM_OK;
}

tandem_status tandem_embedder_create(const tandem_model *model, const tandem_engine_params *params,
                                     tandem_embedder **out, tandem_error *err)
{
    *out = NULL;
    if (!model->network)
        return td_fail(
            err, TANDEM_E_INVALID,
            "the model was opened with tandem_model_open_text(); use tandem_model_open()");
    tandem_embedder *embedder = td_zalloc(sizeof(*embedder));
    if (!embedder)
        return td_fail_no_memory(err);
    td_monitor_init(&embedder->monitor);
    tandem_status status = start(embedder, model, params, err);
    if (status) {
        tandem_embedder_destroy(embedder);
        return status;
    }
    *out = embedder;
    return TANDEM_OK;
}

tandem_status td_embedder_expect(const tandem_model *model, const tandem_engine_params *params,
                                 uint32_t *out_context, tandem_error *err)
{
    tandem_embedder planned = {.is_only_expected = true};
    tandem_status status = start(&planned, model, params, err);
    *out_context = planned.info.max_tokens;
    unload(&planned);
    return status;
}

void tandem_embedder_destroy(tandem_embedder *embedder)
{
    if (!embedder)
        return;
    unload(embedder);
    td_monitor_destroy(&embedder->monitor);
    td_free(embedder);
}

/* Turns go in the order in which they were asked for, so a query never waits behind a whole job. */
static tandem_status take_turn(tandem_embedder *embedder, const td_texts *texts, size_t *next,
                               tandem_embeddings *out, tandem_error *err)
{
    td_monitor_lock(&embedder->monitor);
    for (uint64_t turn = embedder->turns_given++; turn != embedder->turns_done;)
        td_monitor_wait(&embedder->monitor, TD_FOREVER);
    tandem_error why = embedder->failure;
    td_monitor_unlock(&embedder->monitor);

    size_t first = *next;
    tandem_status status = why.status;
    if (!status)
        status = td_pass_run(embedder->pass, texts, next, out->count, out->dimensions, out->values,
                             &why);

    td_monitor_lock(&embedder->monitor);
    if (status == TANDEM_E_DEVICE_LOST)
        embedder->failure = why;
    for (size_t i = first; i < *next; i++) {
        out->tokens += texts->of[i].count;
        embedder->info.tokens += texts->of[i].count;
        embedder->info.passages++;
    }
    embedder->turns_done++;
    td_monitor_wake_all(&embedder->monitor);
    td_monitor_unlock(&embedder->monitor);
    return status ? td_fail(err, status, "%s", why.message) : TANDEM_OK;
}

static tandem_status finish(const td_recipe *recipe, tandem_embeddings *out, tandem_error *err)
{
    for (size_t i = 0; i < out->count; i++) {
        float *vector = out->values + i * out->dimensions;
        for (size_t d = 0; d < out->dimensions; d++) {
            if (!isfinite(vector[d]))
                return td_fail(
                    err, TANDEM_E_DEVICE,
                    "text %zu: the model's output is not a number; its file may be "
                    "damaged, or the driver faulty (compare with " TD_PARAM(device) " = cpu)",
                    i);
        }
        if (recipe->normalises)
            td_normalise_vector(vector, out->dimensions);
        if (recipe->has_sigmoid)
            *vector = 1 / (1 + expf(-*vector));
    }
    return TANDEM_OK;
}

static tandem_status compute(tandem_embedder *embedder, const tandem_embed_params *params,
                             const td_texts *texts, tandem_embeddings *out, tandem_error *err)
{
    out->count = params->count;
    out->dimensions = params->dimensions ? params->dimensions : embedder->info.dimensions;
    out->values = td_calloc(out->count, out->dimensions * sizeof(float));
    if (!out->values)
        return td_fail_no_memory(err);
    const size_t all_tokens = texts->tokens.size / sizeof(int32_t);
    for (size_t next = 0; next < out->count;) {
        if (params->progress &&
            !params->progress(params->progress_user, (double)out->tokens / (double)all_tokens))
            return td_fail(err, TANDEM_E_CANCELLED, "the progress function asked to cancel");
        TD_TRY(take_turn(embedder, texts, &next, out, err));
    }
    return finish(embedder->rules.recipe, out, err);
}

static tandem_status run(tandem_embedder *embedder, tandem_task task,
                         const tandem_embed_params *given, tandem_embeddings *out,
                         tandem_error *err)
{
    *out = (tandem_embeddings){0};
    tandem_embed_params params;
    TD_TRY(td_copy_sized(&params, sizeof(params), given, "tandem_embed_params", err));
    if (task != embedder->rules.recipe->task)
        return td_fail(err, TANDEM_E_INVALID,
                       task == TANDEM_TASK_EMBED ? "this model reranks, and gives no embeddings"
                                                 : "this model embeds, and does not rerank");
    if (params.count && !params.passages)
        return td_fail(err, TANDEM_E_INVALID, "tandem_embed_params.passages is NULL");
    if (params.dimensions > embedder->info.dimensions)
        return td_fail(err, TANDEM_E_INVALID, "%u dimensions are asked for, but the model has %u",
                       params.dimensions, embedder->info.dimensions);

    td_texts texts;
    tandem_status status = td_texts_make(&embedder->rules, &params, &texts, err);
    if (!status)
        status = compute(embedder, &params, &texts, out, err);
    td_texts_destroy(&texts);
    if (status)
        tandem_embeddings_free(out);
    return status;
}

tandem_status tandem_embedder_embed(tandem_embedder *embedder, const tandem_embed_params *params,
                                    tandem_embeddings *out, tandem_error *err)
{
    return run(embedder, TANDEM_TASK_EMBED, params, out, err);
}

tandem_status tandem_embedder_rerank(tandem_embedder *embedder, const tandem_embed_params *params,
                                     tandem_embeddings *out, tandem_error *err)
{
    return run(embedder, TANDEM_TASK_RERANK, params, out, err);
}

void tandem_embeddings_free(tandem_embeddings *embeddings)
{
    td_free(embeddings->values);
    *embeddings = (tandem_embeddings){0};
}

void tandem_embedder_describe(tandem_embedder *embedder, tandem_embedder_info *info)
{
    td_monitor_lock(&embedder->monitor);
    tandem_embedder_info all = embedder->info;
    all.failure = embedder->failure.status;
    td_monitor_unlock(&embedder->monitor);
    all.size = info->size;
    memcpy(info, &all, TD_MIN(info->size, sizeof(all)));
}
