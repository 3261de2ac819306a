#include "common/stats.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/result.h"

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool names_file(const char *path, const struct stat *file)
{
    struct stat info;
    return path && stat(path, &info) == 0 && is_same_file(&info, file);
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* The batch, the piped text, or what may be one of the model's files. */
static bool is_an_input(const char *path, const char *model, const char *input)
{
    static const char *const model_files[] = {".gguf",       ".safetensors",   ".index.json",
                                              "config.json", "tokenizer.json", ".jinja"};
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    for (size_t i = 0; i < sizeof(model_files) / sizeof(model_files[0]); i++) {
        if (ends_with(path, model_files[i]))
            return true;
    }
    return names_file(model, &info) || names_file(input, &info) || names_file("/dev/stdin", &info);
}

FILE *cli_stats_open(const char *path, const char *model, const char *input)
{
    if (is_an_input(path, model, input)) {
        cli_fail(CLI_FAILED,
                 "--stats would overwrite %s, an input or model file; name another file", path);
        return NULL;
    }
    FILE *file = fopen(strcmp(path, "-") == 0 ? "/dev/stdout" : path, "a");
    if (!file)
        cli_fail(CLI_FAILED, "cannot write %s: %s; give --stats another path", path,
                 strerror(errno));
    return file;
}

/* Not if it is where the results or the messages go. */
static bool should_empty(FILE *file)
{
    struct stat info, stream;
    if (fstat(fileno(file), &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fstat(descriptor, &stream) == 0 && is_same_file(&info, &stream))
            return false;
    }
    return true;
}

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *percentiles(tandem_percentiles p)
{
    return json_pack("{sfsfsf}", "p50", p.p50, "p99", p.p99, "max", p.max);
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
        {"preemptions", count(s->preemptions)},
        {"tokens_per_s", json_real(s->tokens_per_s)},
        {"steady_tokens_per_s", json_real(s->steady_tokens_per_s)},
        {"first_token_ms", percentiles(s->first_token_ms)},
        {"token_gap_ms", percentiles(s->token_gap_ms)},
        {"host_attention_share", json_real(s->host_attention_share)},
        {"host_overlap_share", json_real(s->host_overlap_share)},
        {"steps", json_pack("{sososososo}", "device-only", count(s->device_only_steps), "split",
                            count(s->split_steps), "pipeline", count(s->pipeline_steps), "stride",
                            count(s->stride_steps), "overlap", count(s->overlap_steps))},
        {"pages_to_host", count(s->pages_to_host)},
        {"pages_to_device", count(s->pages_to_device)},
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
    if (s->prediction_error >= 0)
        printf("%-16soff by %.1f%% in the median step\n", "predictions", 100 * s->prediction_error);
}

bool cli_stats_save(FILE *file, const char *path, json_t *stats)
{
    bool written = !should_empty(file) || ftruncate(fileno(file), 0) == 0;
    cli_print_json(stats, file);
    written &= fclose(file) == 0;
    return written || !cli_fail(CLI_FAILED, "cannot write %s: %s", path, strerror(errno));
}

bool cli_stats_write(FILE *file, const char *path, tandem_engine *engine)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(engine, &stats);
    return cli_stats_save(file, path, cli_stats_json(&stats, "measured"));
}
