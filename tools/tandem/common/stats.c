#include "common/stats.h"

#include <inttypes.h>

#include "common/cli.h"
#include "common/output.h"
#include "common/result.h"

FILE *cli_stats_open(const char *path, const char *trace_path)
{
    static const cli_output_kind kind = {.flag = "--stats",
                                         .noun = "a run's statistics",
                                         .opening = "{\"timing\": ",
                                         .mark = "\"generated_tokens\": ",
                                         .is_one_line = true};
    FILE *file = cli_output_open(&kind, path);
    if (file && !cli_output_check_apart("--stats", path, "--trace", trace_path)) {
        fclose(file);
        return NULL;
    }
    return file;
}

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *percentiles(tandem_percentiles p)
{
    return json_pack("{sfsfsf}", "p50", p.p50, "p99", p.p99, "max", p.max);
}

static json_t *prompt_cache(const tandem_stats *s)
{
    /* clang-format off */
    return json_pack("{so so so so so so so so}",
                     "read_tokens", count(s->prompt_cache_read_tokens),
                     "declined_tokens", count(s->prompt_cache_declined_tokens),
                     "read_bytes", count(s->prompt_cache_read_bytes),
                     "written_bytes", count(s->prompt_cache_written_bytes),
                     "held_bytes", count(s->prompt_cache_held_bytes),
                     "damaged_entries", count(s->prompt_cache_damaged_entries),
                     "failed_writes", count(s->prompt_cache_failed_writes),
                     "unwritten_prefixes", count(s->prompt_cache_unwritten_prefixes));
    /* clang-format on */
}

json_t *cli_stats_json(const tandem_stats *s, const char *timing)
{
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"timing", json_string(timing)},
        {"device", cli_json_text(s->device)},
        {"requests", count(s->requests)},
        {"prompt_tokens", count(s->prompt_tokens)},
        {"reused_prompt_tokens", count(s->reused_prompt_tokens)},
        {"generated_tokens", count(s->generated_tokens)},
        {"drafted_tokens", count(s->drafted_tokens)},
        {"accepted_tokens", count(s->accepted_tokens)},
        {"preemptions", count(s->preemptions)},
        {"tokens_per_s", json_real(s->tokens_per_s)},
        {"steady_tokens_per_s", json_real(s->steady_tokens_per_s)},
        {"first_token_ms", percentiles(s->first_token_ms)},
        {"token_gap_ms", percentiles(s->token_gap_ms)},
        {"host_attention_share", json_real(s->host_attention_share)},
        {"host_overlap_share", json_real(s->host_overlap_share)},
        {"expert_hit_share",
         s->expert_hit_share < 0 ? json_null() : json_real(s->expert_hit_share)},
        {"steps", json_pack("{sososososo}", "device-only", count(s->device_only_steps), "split",
                            count(s->split_steps), "pipeline", count(s->pipeline_steps), "stride",
                            count(s->stride_steps), "overlap", count(s->overlap_steps))},
        {"pages_to_host", count(s->pages_to_host)},
        {"pages_to_device", count(s->pages_to_device)},
        {"streamed_weight_bytes", count(s->streamed_weight_bytes)},
        {"streamed_kv_bytes", count(s->streamed_kv_bytes)},
        {"prompt_cache", prompt_cache(s)},
        {"prediction_error",
         s->prediction_error < 0 ? json_null() : json_real(s->prediction_error)},
        {"device_bytes_peak", count(s->device_bytes_peak)},
        {"host_bytes_peak", count(s->host_bytes_peak)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++) {
        if (json_object_set_new(object, fields[i].key, fields[i].value) != 0)
            cli_out_of_memory();
    }
    return object;
}

static void print_percentiles(const char *name, tandem_percentiles p)
{
    printf("%-16s%.1f ms median, %.1f ms p99, %.1f ms at most\n", name, p.p50, p.p99, p.max);
}

void cli_stats_print(const tandem_stats *s, const char *timing)
{
    printf("%s on %s: %" PRIu64 " requests, %" PRIu64 " prompt and %" PRIu64 " generated tokens\n",
           timing, s->device, s->requests, s->prompt_tokens, s->generated_tokens);
    printf("%-16s%.1f steady, %.1f over the whole run\n", "tokens/s", s->steady_tokens_per_s,
           s->tokens_per_s);
    print_percentiles("first token", s->first_token_ms);
    print_percentiles("token gap", s->token_gap_ms);
    printf("%-16s%.0f%% of decode's KV reads; %" PRIu64 " preemptions\n", "on the CPU",
           100 * s->host_attention_share, s->preemptions);
    printf("%-16s%" PRIu64 " device-only, %" PRIu64 " split, %" PRIu64 " pipeline, %" PRIu64
           " stride, %" PRIu64 " overlap\n",
           "steps", s->device_only_steps, s->split_steps, s->pipeline_steps, s->stride_steps,
           s->overlap_steps);
    if (s->drafted_tokens > 0)
        printf("%-16s%" PRIu64 " of %" PRIu64 " accepted\n", "drafts", s->accepted_tokens,
               s->drafted_tokens);
    if (s->expert_hit_share >= 0)
        printf("%-16shad %.0f%% of decode's picks\n", "expert cache", 100 * s->expert_hit_share);
    if (s->prediction_error >= 0)
        printf("%-16soff by %.1f%% in the median step\n", "predictions", 100 * s->prediction_error);
}

bool cli_stats_save(FILE *file, const char *path, json_t *stats)
{
    if (!cli_output_begin(file, path)) {
        json_decref(stats);
        return false;
    }
    cli_print_json(stats, file);
    return cli_output_close(file, path);
}

bool cli_stats_write(FILE *file, const char *path, tandem_engine *engine)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(engine, &stats);
    return cli_stats_save(file, path, cli_stats_json(&stats, "measured"));
}
