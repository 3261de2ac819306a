#include "server/model.h"

#include <malloc.h>
#include <string.h>

#include "common/cli.h"
#include "common/wording.h"
#include "server/limits.h"

#define PUMP_MS 50 /* how long an unload may wait for the pump */

bool srv_model_open(srv_model *model, const char *operand, const srv_options *options)
{
    srv_served *served = &model->served;
    served->model = cli_model_open(operand);
    if (!served->model)
        return false;
    served->task = tandem_model_task(served->model);
    bool generates = served->task == TANDEM_TASK_GENERATE;
    tandem_error err;
    bool is_open = cli_template_open(&served->template, served->model,
                                     generates ? options->engine.chat_template : NULL,
                                     options->template_variables) &&
                   (!generates || !srv_served_describe(served, &err) ||
                    !cli_fail(CLI_FAILED, "%s", err.message));
    if (!is_open) {
        cli_template_close(&served->template);
        served->template = (cli_template){0};
        tandem_model_close(served->model);
        served->model = NULL;
    } else if (generates && !served->template.chat) {
        fprintf(stderr, "tandem: warning: only /v1/completions will generate with %s: %s\n",
                served->name, cli_with_flags(served->template.absence.message).text);
    }
    return is_open;
}

void srv_model_close(srv_model *model)
{
    srv_model_unload(model);
    cli_template_close(&model->served.template);
    tandem_model_close(model->served.model);
    json_decref(model->name);
}

static void *pump(void *argument)
{
    srv_model *model = argument;
    while (model->is_pumping)
        srv_relay_pump(model->relay, PUMP_MS);
    return NULL;
}

static tandem_status load_engine(srv_model *model, uint32_t max_queue, tandem_error *err)
{
    srv_served *served = &model->served;
    tandem_status status =
        tandem_engine_create(served->model, &model->params, &served->engine, err);
    if (status)
        return status;
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(served->engine, &stats);
    served->context = stats.context_tokens;
    model->relay = srv_relay_create(served->engine, max_queue, &model->latencies);
    model->is_pumping = true;
    if (srv_start_thread(&model->pump, SRV_SMALL_STACK_BYTES, pump, model))
        return TANDEM_OK;
    model->is_pumping = false;
    srv_model_unload(model);
    *err = (tandem_error){TANDEM_E_NO_MEMORY, "cannot start a thread; check the limits on them"};
    return err->status;
}

tandem_status srv_model_load(srv_model *model, uint32_t max_queue, tandem_error *err)
{
    srv_served *served = &model->served;
    if (served->task == TANDEM_TASK_GENERATE)
        return load_engine(model, max_queue, err);
    tandem_status status =
        tandem_embedder_create(served->model, &model->params, &served->embedder, err);
    if (status)
        return status;
    tandem_embedder_info info = {.size = sizeof(info)};
    tandem_embedder_describe(served->embedder, &info);
    served->context = info.max_tokens;
    return TANDEM_OK;
}

void srv_model_unload(srv_model *model)
{
    if (atomic_exchange(&model->is_pumping, false))
        pthread_join(model->pump, NULL);
    srv_relay_destroy(model->relay);
    tandem_engine_destroy(model->served.engine);
    tandem_embedder_destroy(model->served.embedder);
    model->relay = NULL;
    model->served.engine = NULL;
    model->served.embedder = NULL;
    malloc_trim(0);
}

/* An embedder's passages count as requests, and their tokens as those of prompts. */
static tandem_stats present_stats(const srv_model *model)
{
    tandem_stats stats = srv_no_stats;
    if (model->served.engine) {
        tandem_engine_stats(model->served.engine, &stats);
        return stats;
    }
    tandem_embedder_info info = {.size = sizeof(info)};
    tandem_embedder_describe(model->served.embedder, &info);
    stats.device = info.device;
    stats.requests = info.passages;
    stats.prompt_tokens = info.tokens;
    stats.running_requests = (uint32_t)model->users;
    stats.device_bytes_peak = info.device_bytes;
    stats.host_bytes_peak = info.host_bytes;
    stats.failure = info.failure;
    return stats;
}

static void add_counters(tandem_stats *to, const tandem_stats *past)
{
#define AT(field) offsetof(tandem_stats, field)
    static const size_t counters[] = {
        AT(requests),
        AT(prompt_tokens),
        AT(reused_prompt_tokens),
        AT(generated_tokens),
        AT(drafted_tokens),
        AT(accepted_tokens),
        AT(preemptions),
        AT(pages_to_host),
        AT(pages_to_device),
        AT(device_only_steps),
        AT(split_steps),
        AT(pipeline_steps),
        AT(stride_steps),
        AT(overlap_steps),
        AT(streamed_weight_bytes),
        AT(streamed_kv_bytes),
        AT(prompt_cache_read_tokens),
        AT(prompt_cache_declined_tokens),
        AT(prompt_cache_read_bytes),
        AT(prompt_cache_written_bytes),
        AT(prompt_cache_damaged_entries),
        AT(prompt_cache_failed_writes),
    };
    for (size_t i = 0; i < sizeof(counters) / sizeof(counters[0]); i++)
        *(uint64_t *)((char *)to + counters[i]) +=
            *(const uint64_t *)((const char *)past + counters[i]);
}

srv_model_stats srv_model_stats_of(const srv_model *model)
{
    srv_model_stats out = model->past;
    tandem_stats *stats = &out.engine;
    if (model->is_loaded) {
        *stats = present_stats(model);
        add_counters(stats, &model->past.engine);
        snprintf(out.device, sizeof(out.device), "%s", stats->device);
    } else {
        stats->waiting_requests = stats->running_requests = 0;
        stats->pages_in_use = stats->grammar_bytes = stats->prompt_cache_unwritten_prefixes = 0;
        stats->device_pool = stats->host_pool = (tandem_pool_stats){0};
        stats->failure = model->failure.status;
    }
    stats->device = NULL;
    stats->waiting_requests += (uint32_t)model->waiters;
    out.served = &model->served;
    out.latencies = &model->latencies;
    out.is_loaded = model->is_loaded;
    out.loads = model->loads;
    return out;
}
