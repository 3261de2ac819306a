#include "server/core/metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "server/core/values.h"

#define MAX_SAMPLES 48U

const tandem_stats srv_no_stats = {
    .size = sizeof(tandem_stats), .prediction_error = -1, .expert_hit_share = -1};

static const double bounds[SRV_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                           0.075, 0.1,    0.25,  0.5,  1,     2.5,
                                           5,     10,     30,    60,   300,   INFINITY};

void srv_metrics_token(srv_latencies *latencies, double waited_seconds, bool is_first)
{
    srv_histogram *histogram = is_first ? &latencies->first_token : &latencies->token_gap;
    size_t bucket = 0;
    while (waited_seconds > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += (unsigned long long)fmax(waited_seconds * 1e6, 0);
}

/* Samples of one metric are neighbours, and only the first has its help. One whose name ends in
 * _total is a counter, and any other a gauge. */
typedef struct sample {
    const char *name, *label;
    double value;
    const char *help;
} sample;

/* What is written of one model. */
typedef struct column {
    cli_text label; /* empty for a single model */
    sample samples[MAX_SAMPLES];
} column;

static double or_nan(double ratio)
{
    return ratio < 0 ? NAN : ratio;
}

static const char on_device[] = "pool=\"device\"", on_host[] = "pool=\"host\"";

static column column_of(const srv_model_stats *model)
{
    const tandem_stats *s = &model->engine;
    const tandem_pool_stats *device = &s->device_pool, *host = &s->host_pool;
    /* clang-format off */
    return (column){.samples = {
        {"engine_failed", "", s->failure != TANDEM_OK, "1 once a device or a load has failed."},
        {"model_loaded", "", model->is_loaded, "1 while its weights are in memory."},
        {"model_loads_total", "", (double)model->loads, "Times that it has been loaded."},
        {"requests_waiting", "", s->waiting_requests, "Requests in the queue."},
        {"requests_running", "", s->running_requests, "Requests being computed."},
        {"requests_total", "", (double)s->requests, "Requests given to the engine."},
        {"preemptions_total", "", (double)s->preemptions,
         "Times that a request went back to the queue."},
        {"prompt_tokens_total", "", (double)s->prompt_tokens, "Tokens of prompts."},
        {"cached_tokens_total", "", (double)s->reused_prompt_tokens,
         "Tokens of prompts that were found in the cache."},
        {"generated_tokens_total", "", (double)s->generated_tokens, "Tokens of replies."},
        {"drafted_tokens_total", "", (double)s->drafted_tokens, "Drafts that were verified."},
        {"accepted_tokens_total", "", (double)s->accepted_tokens,
         "Drafts that became tokens of replies."},

        {"kv_cache_usage_ratio", "",
         (double)s->pages_in_use / fmax((double)(device->capacity + host->capacity), 1),
         "Share of both pools' pages that requests hold."},
        {"kv_pages", on_device, (double)device->capacity, "Size of the pool."},
        {"kv_pages", on_host, (double)host->capacity, NULL},
        {"kv_pages_in_use", on_device, (double)device->in_use, "Pages that requests hold."},
        {"kv_pages_in_use", on_host, (double)host->in_use, NULL},
        {"kv_pages_cached", on_device, (double)device->cached,
         "Pages kept for reuse, and free to be taken."},
        {"kv_pages_cached", on_host, (double)host->cached, NULL},
        {"kv_pages_received_total", on_device, (double)s->pages_to_device,
         "Pages moved here from the other pool."},
        {"kv_pages_received_total", on_host, (double)s->pages_to_host, NULL},
        {"streamed_weight_bytes_total", "", (double)s->streamed_weight_bytes,
         "Weights sent to the GPU to be computed with there."},
        {"streamed_kv_bytes_total", "", (double)s->streamed_kv_bytes,
         "KV pages and states sent to the GPU to be computed with there."},

        {"prompt_cache_read_tokens_total", "", (double)s->prompt_cache_read_tokens,
         "Tokens that were read from disk."},
        {"prompt_cache_declined_tokens_total", "", (double)s->prompt_cache_declined_tokens,
         "Tokens on disk that were computed, as that was faster or there was no room."},
        {"prompt_cache_read_bytes_total", "", (double)s->prompt_cache_read_bytes,
         "Pages and states read from disk."},
        {"prompt_cache_written_bytes_total", "", (double)s->prompt_cache_written_bytes,
         "Pages and states written to disk."},
        {"prompt_cache_held_bytes", "", (double)s->prompt_cache_held_bytes,
         "Size of the folder, for all models, as of this one's latest write."},
        {"prompt_cache_damaged_entries_total", "", (double)s->prompt_cache_damaged_entries,
         "Entries that failed their check, and were removed."},
        {"prompt_cache_failed_writes_total", "", (double)s->prompt_cache_failed_writes,
         "Times that writing was given up, as on a full disk."},
        {"prompt_cache_unwritten_prefixes", "", (double)s->prompt_cache_unwritten_prefixes,
         "Prefixes that wait to be written."},

        {"steps_total", "schedule=\"device-only\"", (double)s->device_only_steps,
         "Steps run under each schedule."},
        {"steps_total", "schedule=\"split\"", (double)s->split_steps, NULL},
        {"steps_total", "schedule=\"pipeline\"", (double)s->pipeline_steps, NULL},
        {"steps_total", "schedule=\"stride\"", (double)s->stride_steps, NULL},
        {"steps_total", "schedule=\"overlap\"", (double)s->overlap_steps, NULL},
        {"host_attention_ratio", "", s->host_attention_share,
         "Share of decode attention that read the host pool, since the load."},
        {"expert_hit_ratio", "", or_nan(s->expert_hit_share),
         "Share of decode's expert picks that the GPU held, since the load; NaN without a cache."},
        {"prediction_error_ratio", "", or_nan(s->prediction_error),
         "Median error of the predicted step times; NaN without predictions."},
    }};
    /* clang-format on */
}

static cli_text model_label(const char *name)
{
    cli_text label = {0};
    srv_print(&label, "model=\"");
    for (const char *c = name; *c; c++)
        srv_print(&label, strchr("\\\"\n", *c) ? "\\%c" : "%c", *c == '\n' ? 'n' : *c);
    srv_print(&label, "\"");
    return label;
}

static void write_head(cli_text *out, const char *name, const char *type, const char *help)
{
    srv_print(out, "# HELP tandem_%s %s\n# TYPE tandem_%s %s\n", name, help, name, type);
}

static void write_value(cli_text *out, const char *name, cli_text model, const char *label,
                        double value)
{
    srv_print(out, "tandem_%s", name);
    if (model.size || *label)
        srv_print(out, "{%s%s%s}", model.size ? model.data : "", model.size && *label ? "," : "",
                  label);
    srv_print(out, " %.15g\n", value);
}

static void write_histogram(cli_text *out, const char *name, cli_text model,
                            const srv_histogram *histogram)
{
    char series[64], bound[32];
    double total = 0;
    snprintf(series, sizeof(series), "%s_bucket", name);
    for (size_t i = 0; i < SRV_BUCKETS; i++) {
        total += (double)histogram->counts[i];
        snprintf(bound, sizeof(bound), "le=\"%g\"", bounds[i]);
        write_value(out, series, model, i + 1 < SRV_BUCKETS ? bound : "le=\"+Inf\"", total);
    }
    snprintf(series, sizeof(series), "%s_sum", name);
    write_value(out, series, model, "", (double)histogram->sum_us / 1e6);
    snprintf(series, sizeof(series), "%s_count", name);
    write_value(out, series, model, "", total);
}

static void write_samples(const column *columns, size_t count, cli_text *out)
{
    for (size_t row = 0; row < MAX_SAMPLES && columns->samples[row].name; row++) {
        const sample *first = &columns->samples[row];
        if (first->help)
            write_head(out, first->name, strstr(first->name, "_total") ? "counter" : "gauge",
                       first->help);
        for (const column *c = columns; c < columns + count; c++)
            write_value(out, first->name, c->label, first->label, c->samples[row].value);
    }
}

void srv_metrics_write_models(const srv_model_stats *models, size_t count, cli_text *out)
{
    column *columns = cli_calloc(count, sizeof(*columns));
    write_head(out, "info", "gauge", "The version, and the devices in use.");
    for (size_t i = 0; i < count; i++) {
        columns[i] = column_of(&models[i]);
        if (count > 1)
            columns[i].label = model_label(models[i].served->name);
        char info[sizeof(models[i].device) + 64];
        snprintf(info, sizeof(info), "version=\"%s\",device=\"%s\"", tandem_version(),
                 models[i].device);
        write_value(out, "info", columns[i].label, info, 1);
    }
    write_samples(columns, count, out);
    write_head(out, "first_token_seconds", "histogram",
               "From joining the queue to the first token.");
    for (size_t i = 0; i < count; i++)
        write_histogram(out, "first_token_seconds", columns[i].label,
                        &models[i].latencies->first_token);
    write_head(out, "token_gap_seconds", "histogram", "From one token of a reply to the next.");
    for (size_t i = 0; i < count; i++) {
        write_histogram(out, "token_gap_seconds", columns[i].label,
                        &models[i].latencies->token_gap);
        free(columns[i].label.data);
    }
    free(columns);
}

static void write_memory(tandem_hardware *hardware, cli_text *out)
{
    static const char device[] = "memory=\"device\"", host[] = "memory=\"host\"";
    tandem_hardware_stats s = {.size = sizeof(s)};
    tandem_hardware_describe(hardware, &s);
    const column memory = {
        .samples = {
            {"granted_bytes", device, (double)s.device_bytes, "That the loaded models may take."},
            {"granted_bytes", host, (double)s.host_bytes, NULL},
            {"granted_peak_bytes", device, (double)s.device_bytes_peak, "The most of that so far."},
            {"granted_peak_bytes", host, (double)s.host_bytes_peak, NULL},
        }};
    write_samples(&memory, 1, out);
}

void srv_metrics_write_server(srv_metrics *metrics, size_t connections, tandem_hardware *hardware,
                              cli_text *out)
{
    if (hardware)
        write_memory(hardware, out);
    write_head(out, "connections", "gauge", "Open connections.");
    srv_print(out, "tandem_connections %zu\n", connections);
    write_head(out, "http_responses_total", "counter", "Responses by status.");
    for (unsigned status = 200; status < 600; status++) {
        if (status == 200 || metrics->responses[status])
            srv_print(out, "tandem_http_responses_total{code=\"%u\"} %llu\n", status,
                      (unsigned long long)metrics->responses[status]);
    }
}
