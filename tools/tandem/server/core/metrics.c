#include "server/core/metrics.h"

#include <math.h>

#include "server/core/values.h"

static const double bounds[SRV_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                           0.075, 0.1,    0.25,  0.5,  1,     2.5,
                                           5,     10,     30,    60,   300,   INFINITY};

void srv_metrics_token(srv_metrics *metrics, double waited_seconds, bool is_first)
{
    srv_histogram *histogram = is_first ? &metrics->first_token : &metrics->token_gap;
    size_t bucket = 0;
    while (waited_seconds > bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_us += (unsigned long long)fmax(waited_seconds * 1e6, 0);
}

static void head(cli_text *out, const char *name, const char *type, const char *help)
{
    srv_print(out, "# HELP tandem_%s %s\n# TYPE tandem_%s %s\n", name, help, name, type);
}

static void single(cli_text *out, const char *name, const char *type, const char *help,
                   double value)
{
    head(out, name, type, help);
    srv_print(out, "tandem_%s %.15g\n", name, value);
}

static void by_pool(cli_text *out, const char *name, const char *type, const char *help,
                    uint64_t device, uint64_t host)
{
    head(out, name, type, help);
    srv_print(out, "tandem_%s{pool=\"device\"} %llu\ntandem_%s{pool=\"host\"} %llu\n", name,
              (unsigned long long)device, name, (unsigned long long)host);
}

static void write_histogram(cli_text *out, const char *name, const char *help,
                            srv_histogram *histogram)
{
    unsigned long long total = 0;
    head(out, name, "histogram", help);
    for (size_t i = 0; i + 1 < SRV_BUCKETS; i++)
        srv_print(out, "tandem_%s_bucket{le=\"%g\"} %llu\n", name, bounds[i],
                  total += histogram->counts[i]);
    srv_print(out, "tandem_%s_bucket{le=\"+Inf\"} %llu\n", name,
              total += histogram->counts[SRV_BUCKETS - 1]);
    srv_print(out, "tandem_%s_sum %.6f\ntandem_%s_count %llu\n", name,
              (double)histogram->sum_us / 1e6, name, total);
}

static void write_pools(cli_text *out, const tandem_stats *s)
{
    const tandem_pool_stats *device = &s->device_pool, *host = &s->host_pool;
    single(out, "kv_cache_usage_ratio", "gauge", "Share of both pools' pages that requests hold.",
           (double)s->pages_in_use / fmax((double)(device->capacity + host->capacity), 1));
    by_pool(out, "kv_pages", "gauge", "Size of the pool.", device->capacity, host->capacity);
    by_pool(out, "kv_pages_in_use", "gauge", "Pages that requests hold.", device->in_use,
            host->in_use);
    by_pool(out, "kv_pages_cached", "gauge", "Pages kept for reuse, and free to be taken.",
            device->cached, host->cached);
    by_pool(out, "kv_pages_received_total", "counter", "Pages moved here from the other pool.",
            s->pages_to_device, s->pages_to_host);
    single(out, "streamed_weight_bytes_total", "counter",
           "Weights sent to the GPU to be computed with there.", (double)s->streamed_weight_bytes);
    single(out, "streamed_kv_bytes_total", "counter",
           "KV pages and states sent to the GPU to be computed with there.",
           (double)s->streamed_kv_bytes);
}

static void write_steps(cli_text *out, const tandem_stats *s)
{
    const struct {
        const char *schedule;
        unsigned long long count;
    } steps[] = {{"device-only", s->device_only_steps},
                 {"split", s->split_steps},
                 {"pipeline", s->pipeline_steps},
                 {"stride", s->stride_steps},
                 {"overlap", s->overlap_steps}};
    head(out, "steps_total", "counter", "Steps run under each schedule.");
    for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++)
        srv_print(out, "tandem_steps_total{schedule=\"%s\"} %llu\n", steps[i].schedule,
                  steps[i].count);
    single(out, "host_attention_ratio", "gauge",
           "Share of decode attention that read the host pool, since the start.",
           s->host_attention_share);
    single(
        out, "expert_hit_ratio", "gauge",
        "Share of decode's expert picks that the GPU held, since the start; NaN without a cache.",
        s->expert_hit_share < 0 ? NAN : s->expert_hit_share);
    single(out, "prediction_error_ratio", "gauge",
           "Median error of the predicted step times; NaN without predictions.",
           s->prediction_error < 0 ? NAN : s->prediction_error);
}

void srv_metrics_write(srv_metrics *metrics, tandem_engine *engine, size_t connections,
                       cli_text *out)
{
    tandem_stats s = {.size = sizeof(s)};
    tandem_engine_stats(engine, &s);
    head(out, "info", "gauge", "The version, and the devices in use.");
    srv_print(out, "tandem_info{version=\"%s\",device=\"%s\"} 1\n", tandem_version(), s.device);
    single(out, "engine_failed", "gauge", "1 once a device has failed.", s.failure != TANDEM_OK);
    single(out, "connections", "gauge", "Open connections.", (double)connections);
    single(out, "requests_waiting", "gauge", "Requests in the queue.", s.waiting_requests);
    single(out, "requests_running", "gauge", "Requests being computed.", s.running_requests);
    single(out, "requests_total", "counter", "Requests given to the engine.", (double)s.requests);
    single(out, "preemptions_total", "counter", "Times that a request went back to the queue.",
           (double)s.preemptions);
    single(out, "prompt_tokens_total", "counter", "Tokens of prompts.", (double)s.prompt_tokens);
    single(out, "cached_tokens_total", "counter", "Tokens of prompts that were found in the cache.",
           (double)s.reused_prompt_tokens);
    single(out, "generated_tokens_total", "counter", "Tokens of replies.",
           (double)s.generated_tokens);
    single(out, "drafted_tokens_total", "counter", "Drafts that were verified.",
           (double)s.drafted_tokens);
    single(out, "accepted_tokens_total", "counter", "Drafts that became tokens of replies.",
           (double)s.accepted_tokens);
    write_pools(out, &s);
    write_steps(out, &s);
    write_histogram(out, "first_token_seconds", "From joining the queue to the first token.",
                    &metrics->first_token);
    write_histogram(out, "token_gap_seconds", "From one token of a reply to the next.",
                    &metrics->token_gap);
    head(out, "http_responses_total", "counter", "Responses by status.");
    for (unsigned status = 200; status < 600; status++) {
        if (status == 200 || metrics->responses[status])
            srv_print(out, "tandem_http_responses_total{code=\"%u\"} %llu\n", status,
                      (unsigned long long)metrics->responses[status]);
    }
}
