/* `tandem bench`: the real scheduler and executor, on arbitrary tokens. Each run starts from the
 * same `depth` cached tokens, which pass from one run's requests to the next's. */
#include <stdlib.h>

#include "cli.h"
#include "engine/model.h"
#include "engine/runner.h"
#include "os/thread.h"
#include "read_rate.h"
#include "result.h"

typedef struct bench {
    const cli_options *options;
    tandem_model *model;
    td_runner *runner;
    uint32_t length;      /* the most tokens that a request reaches */
    td_sequence *sets[2]; /* the latest run's requests, and the next one's */
    bool is_held;         /* sets[0] is with the scheduler */
    double prefill, decode, read_rate;
} bench;

static tandem_status run_until_idle(bench *b, tandem_error *err)
{
    for (;;) {
        const td_plan *step;
        TD_TRY(td_runner_advance(b->runner, &step, err));
        if (!step)
            break;
        for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
             entry++) {
            td_sequence *sequence = td_sequence_of(entry);
            if (td_entry_samples(entry) && sequence->sampled == TD_NONE)
                return td_fail(err, TANDEM_E_DEVICE,
                               "the model's output is not a number; its file may be damaged");
            if (td_entry_samples(entry))
                sequence->tokens[entry->position + entry->count] = (int32_t)sequence->sampled;
        }
    }
    for (uint32_t i = 0; i < b->options->bench_batch; i++) {
        if (td_request_ready(&b->sets[0][i].request))
            return td_fail(err, TANDEM_E_NO_MEMORY,
                           "the batch does not fit the KV cache; lower --batch or --depth");
    }
    return TANDEM_OK;
}

/* Replaces the requests by ones with `known` tokens, that may compute up to `limit`. */
static void begin_run(bench *b, uint32_t known, uint32_t limit)
{
    td_sched *sched = &b->runner->sched;
    td_sequence *old = b->sets[0], *new = b->sets[1];
    for (uint32_t i = 0; i < b->options->bench_batch; i++) {
        td_sched_request *request = &new[i].request;
        *request = (td_sched_request){.kv = request->kv, .known = known, .limit = limit};
        if (b->is_held) {
            request->computed = b->options->bench_depth;
            td_kv_share(&sched->kv, &old[i].request.kv, request->computed, &request->kv);
            td_sched_apply(sched, (td_event){TD_EVENT_ENDED, .request = &old[i].request});
        }
        td_sched_apply(sched, (td_event){TD_EVENT_ARRIVED, .request = request});
    }
    b->sets[0] = new;
    b->sets[1] = old;
    b->is_held = true;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median rate of computing `count` positions. A first, untimed run builds the programs. */
static tandem_status measure(bench *b, bool is_decode, uint32_t count, double *out,
                             tandem_error *err)
{
    const cli_options *o = b->options;
    bool warms_briefly = is_decode || b->runner->device->info.kind == TD_DEVICE_CPU;
    double *rates = cli_calloc(o->bench_repeat + 1, sizeof(double));
    tandem_status status = TANDEM_OK;
    for (uint32_t run = 0; run <= o->bench_repeat && !status; run++) {
        uint32_t end = o->bench_depth + (run == 0 && warms_briefly ? TD_MIN(count, 4) : count);
        begin_run(b, is_decode ? o->bench_depth + 1 : end, end);
        uint64_t start = td_now_ns();
        status = run_until_idle(b, err);
        rates[run] = (double)count * o->bench_batch * 1e9 / (double)(td_now_ns() - start);
    }
    qsort(rates + 1, o->bench_repeat, sizeof(double), by_value);
    *out = (rates[(o->bench_repeat + 1) / 2] + rates[o->bench_repeat / 2 + 1]) / 2;
    free(rates);
    return status;
}

static void create_sequences(bench *b)
{
    const td_spec *spec = &b->model->network->spec;
    for (size_t set = 0; set < 2; set++) {
        b->sets[set] = cli_calloc(b->options->bench_batch, sizeof(td_sequence));
        for (uint64_t i = 0; i < b->options->bench_batch; i++) {
            td_sequence *sequence = &b->sets[set][i];
            sequence->tokens = cli_calloc(b->length, sizeof(int32_t));
            for (uint32_t at = 0; at < b->length; at++)
                sequence->tokens[at] = (int32_t)(td_mix_u64(i << 32 | at) % spec->vocab);
            if (!td_kv_sequence_init(&sequence->request.kv, spec->group_count, b->length))
                cli_out_of_memory();
        }
    }
}

static tandem_status start(bench *b, tandem_error *err)
{
    const cli_options *o = b->options;
    tandem_engine_params params = o->engine;
    params.max_running = o->bench_batch;
    params.context = params.context ? params.context : b->length;
    if (params.context < b->length)
        return td_fail(err, TANDEM_E_INVALID,
                       "the benchmark needs a context of %u tokens; raise --context", b->length);
    TD_TRY(td_runner_create(b->model->network, &params, NULL, &b->runner, err));

    const td_exec_shape *shape = &b->runner->memory->shape;
    uint64_t pages = shape->pages[TD_TIER_DEVICE],
             needed = (uint64_t)o->bench_batch * (td_pages_for(b->length - 1) + 1) - 1;
    if (b->runner->sched.limits.schedule == TD_SCHEDULE_SPLIT || o->bench_batch == 1)
        pages += shape->pages[TD_TIER_HOST];
    if (pages < needed || shape->max_running < o->bench_batch)
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "the batch needs room for %u requests and %" PRIu64
                       " tokens of KV cache, but there is room for %u and %" PRIu64
                       "; lower --batch or --depth, allow more memory, or use --schedule split",
                       o->bench_batch, needed * TD_PAGE_TOKENS, shape->max_running,
                       pages * TD_PAGE_TOKENS);
    if (o->read_rate && b->runner->device->info.kind != TD_DEVICE_CPU)
        return td_fail(err, TANDEM_E_INVALID, "--read-rate is the CPU's limit; add --device cpu");
    create_sequences(b);
    return TANDEM_OK;
}

static tandem_status run_all(bench *b, tandem_error *err)
{
    const cli_options *o = b->options;
    TD_TRY(start(b, err));
    begin_run(b, o->bench_depth + 1, o->bench_depth);
    TD_TRY(run_until_idle(b, err));
    if (o->bench_prompt)
        TD_TRY(measure(b, false, o->bench_prompt, &b->prefill, err));
    if (o->bench_generate)
        TD_TRY(measure(b, true, o->bench_generate, &b->decode, err));
    return o->read_rate ? td_measure_read_rate(b->runner->device->info.threads, &b->read_rate, err)
                        : TANDEM_OK;
}

/* A decode step reads every weight once, except an embedding that is not also the output. */
static double weight_read_rate(const bench *b)
{
    const td_weights *weights = b->runner->weights;
    const td_weight *embedding = td_weights_find(weights, TD_ROLE_EMBEDDING, 0);
    uint64_t bytes = weights->arena.bytes;
    if (embedding != td_weights_find(weights, TD_ROLE_OUTPUT, 0))
        bytes -= td_matrix_tiles(&embedding->matrix) * td_matrix_tile_bytes(&embedding->matrix);
    return (double)bytes * b->decode / b->options->bench_batch;
}

static json_t *if_measured(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

static void report(const bench *b)
{
    const cli_options *o = b->options;
    tandem_stats stats;
    td_runner_stats(b->runner, &stats);
    double weights = weight_read_rate(b), share = b->read_rate > 0 ? weights / b->read_rate : 0;
    if (o->json) {
        cli_print_json(
            json_pack("{ssss sisisisisi sososososo sfsIsI}", "timing", "measured", "device",
                      stats.device, "prompt", o->bench_prompt, "generate", o->bench_generate,
                      "batch", o->bench_batch, "depth", o->bench_depth, "repeat", o->bench_repeat,
                      "prefill_tokens_per_s", if_measured(b->prefill), "decode_tokens_per_s",
                      if_measured(b->decode), "decode_weight_gb_per_s", if_measured(weights / 1e9),
                      "read_rate_gb_per_s", if_measured(b->read_rate / 1e9), "read_rate_share",
                      if_measured(share), "host_attention_share", stats.host_attention_share,
                      "device_bytes_peak", (json_int_t)stats.device_bytes_peak, "host_bytes_peak",
                      (json_int_t)stats.host_bytes_peak),
            stdout);
        return;
    }
    printf("%s (%s), batch %u, depth %u, median of %u\n", stats.device,
           b->runner->device->info.name, o->bench_batch, o->bench_depth, o->bench_repeat);
    if (o->bench_prompt)
        printf("prefill %5u tokens  %9.1f tokens/s\n", o->bench_prompt, b->prefill);
    if (o->bench_generate)
        printf("decode  %5u tokens  %9.1f tokens/s  (weights at %.1f GB/s)\n", o->bench_generate,
               b->decode, weights / 1e9);
    if (stats.host_attention_share > 0)
        printf("the CPU read %.0f%% of decode's KV cache\n", 100 * stats.host_attention_share);
    if (o->read_rate)
        printf("memory reads at %.1f GB/s; decode reaches %.0f%% of that\n", b->read_rate / 1e9,
               100 * share);
}

int cli_bench(const cli_options *options)
{
    if (!options->bench_prompt && !options->bench_generate)
        return cli_fail(CLI_USAGE, "there is nothing to measure; raise --prompt or --generate");
    bench b = {.options = options,
               .length = options->bench_depth +
                         TD_MAX(options->bench_prompt, options->bench_generate) + 1};
    tandem_error err;
    if (tandem_model_open(options->model, &b.model, &err))
        return cli_fail(CLI_FAILED, "%s", err.message);
    int status = run_all(&b, &err) ? cli_fail_engine(&err) : CLI_DONE;
    if (status == CLI_DONE)
        report(&b);

    td_runner_destroy(b.runner);
    for (size_t set = 0; set < 2; set++) {
        for (uint32_t i = 0; b.sets[set] && i < options->bench_batch; i++) {
            td_kv_sequence_destroy(&b.sets[set][i].request.kv);
            free(b.sets[set][i].tokens);
        }
        free(b.sets[set]);
    }
    tandem_model_close(b.model);
    return status;
}
