/* `tandem bench`: the real scheduler and executor, on arbitrary tokens. Each run starts from the
 * same `depth` cached tokens, which pass from one run's requests to the next's. */
#include <stdlib.h>

#include "common/cli.h"
#include "common/engine_flags.h"
#include "common/model.h"
#include "common/result.h"
#include "diagnostics/bench_workload.h"
#include "diagnostics/read_rate.h"
#include "engine/model.h"
#include "engine/report.h"
#include "engine/runner.h"
#include "engine/spoilt.h"
#include "os/thread.h"

typedef struct bench_options {
    const char *model;
    cli_engine_options engine;
    uint32_t prompt, generate, batch, depth, repeat;
    bool read_rate, json;
    bench_workload_options replay;
} bench_options;

#define AT(field) offsetof(bench_options, field)

/* clang-format off */
static const cli_flag flags[] = {
    {"--prompt", "N", cli_store_u32, AT(prompt), 0, CLI_MANY,
     "tokens to prefill for each request; 0 skips it (512)"},
    {"--generate", "N", cli_store_u32, AT(generate), 0, CLI_MANY,
     "tokens to decode for each request; 0 skips it (128)"},
    {"--batch", "N", cli_store_u32, AT(batch), 1, 1024, "requests at once (1)"},
    {"--depth", "N", cli_store_u32, AT(depth), 0, CLI_MANY,
     "tokens already cached for each request (0)"},
    {"--repeat", "N", cli_store_u32, AT(repeat), 1, 1000,
     "runs, of which the median is given (3)"},
    {"--read-rate", NULL, cli_store_switch, AT(read_rate), 0, 0,
     "compare CPU decode with the rate of reading 1 GiB"},
    {"--paced", "CARD|FILE", cli_store_text, AT(replay.paced), 0, 0,
     "a device that only takes its time: 8g, 12g, 24g, t4 or a10"},
    {"--stats", "FILE", cli_store_text, AT(replay.stats), 0, 0, "write the workload's statistics"},
    {"--json", NULL, cli_store_switch, AT(json), 0, 0, "print JSON"},
    {0},
};
/* clang-format on */

typedef struct bench {
    const bench_options *options;
    tandem_model *model;
    td_runner *runner;
    uint32_t length; /* the most tokens that a request reaches */
    td_sequence *sequences;
    bool is_held; /* they are with the scheduler */
    double prefill, decode, read_rate;
} bench;

static tandem_status store_tokens(bench *b, const td_entry *entry, tandem_error *err)
{
    td_sequence *sequence = entry->request->sequence;
    td_output output = sequence->drawn;
    uint32_t accepted = 0;
    while (accepted < entry->draft_count &&
           output.token == (uint32_t)sequence->tokens[output.position + 1])
        output = sequence->after_drafts[accepted++];
    if (output.token == TD_NONE)
        return td_fail_spoilt(&b->runner->setup.model->spec, output.position + 1, err);
    sequence->tokens[output.position + 1] = (int32_t)output.token;
    if (entry->draft_count > 0)
        td_sched_apply(&b->runner->sched,
                       (td_event){TD_EVENT_VERIFIED, .entry = entry, .accepted = accepted});
    return TANDEM_OK;
}

static tandem_status run_until_idle(bench *b, tandem_error *err)
{
    for (;;) {
        const td_plan *step;
        TD_TRY(td_runner_advance(b->runner, &step, err));
        if (!step)
            break;
        for (const td_entry *entry = step->entries; entry < step->entries + step->entry_count;
             entry++) {
            if (entry->new_tokens > 0)
                TD_TRY(store_tokens(b, entry, err));
        }
        TD_TRY(td_drafting_follow(&b->runner->drafting, step, err));
    }
    for (uint32_t i = 0; i < b->options->batch; i++) {
        if (td_request_ready(&b->sequences[i].request))
            return td_fail(err, TANDEM_E_NO_MEMORY,
                           "the batch does not fit the KV cache; lower --batch or --depth");
    }
    return TANDEM_OK;
}

/* Starts the requests again, with `known` tokens and the right to compute up to `limit`. They keep
 * their KV up to the depth, unless a window or a recurrent state has passed that. */
static void begin_run(bench *b, uint32_t known, uint32_t limit)
{
    td_sched *sched = &b->runner->sched;
    for (td_sequence *s = b->sequences; s < b->sequences + b->options->batch; s++) {
        td_sched_request next = {
            .sequence = s, .kv = s->request.kv, .known = known, .limit = limit};
        if (b->is_held) {
            next.computed = td_kv_truncate(&sched->kv, &next.kv, b->options->depth);
            s->request.kv = (td_kv_sequence){0};
            td_sched_apply(sched, (td_event){TD_EVENT_ENDED, .request = &s->request});
            td_drafting_forget(&b->runner->drafting, s);
            td_free(s->draftees);
        }
        s->request = next;
        if (!td_drafting_join(&b->runner->drafting, s))
            cli_out_of_memory();
        td_sched_apply(sched, (td_event){TD_EVENT_ARRIVED, .request = &s->request});
    }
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
    const bench_options *o = b->options;
    bool warms_briefly = is_decode || b->runner->main->info->kind == TD_DEVICE_CPU;
    double *rates = cli_calloc(o->repeat + 1, sizeof(double));
    tandem_status status = TANDEM_OK;
    for (uint32_t run = 0; run <= o->repeat && !status; run++) {
        uint32_t end = o->depth + (run == 0 && warms_briefly ? TD_MIN(count, 4) : count);
        begin_run(b, o->depth + 1, o->depth);
        status = run_until_idle(b, err); /* up to the depth, unless that was kept */
        if (status)
            break;
        begin_run(b, is_decode ? o->depth + 1 : end, end);
        uint64_t start = td_now_ns();
        status = run_until_idle(b, err);
        rates[run] = (double)count * o->batch * 1e9 / (double)(td_now_ns() - start);
    }
    qsort(rates + 1, o->repeat, sizeof(double), by_value);
    *out = (rates[(o->repeat + 1) / 2] + rates[o->repeat / 2 + 1]) / 2;
    free(rates);
    return status;
}

static void create_sequences(bench *b)
{
    const td_spec *spec = &b->model->network->spec;
    b->sequences = cli_calloc(b->options->batch, sizeof(td_sequence));
    for (uint64_t i = 0; i < b->options->batch; i++) {
        td_sequence *sequence = &b->sequences[i];
        sequence->tokens = cli_calloc(b->length, sizeof(int32_t));
        for (uint32_t at = 0; at < b->length; at++)
            sequence->tokens[at] = (int32_t)(td_mix_u64(i << 32 | at) % spec->vocab);
        if (!td_kv_sequence_init(&sequence->request.kv, spec->group_count, b->length))
            cli_out_of_memory();
    }
}

static tandem_status start(bench *b, tandem_error *err)
{
    const bench_options *o = b->options;
    tandem_engine_params params = o->engine.params;
    params.max_running = o->batch;
    if (params.max_token_gap_ms == 0) /* nobody reads its tokens */
        params.max_token_gap_ms = TANDEM_NO_GAP_LIMIT;
    params.context = params.context ? params.context : b->length;
    if (params.context < b->length)
        return td_fail(err, TANDEM_E_INVALID,
                       "the benchmark needs a context of %u tokens; raise --context", b->length);
    TD_TRY(td_check_draft_vocabulary(b->model, &params, err));
    TD_TRY(td_runner_create(b->model->network, &params, NULL, &b->runner, err));

    const td_placement *placement = &b->runner->memory->placement;
    const td_exec_shape *shape = &placement->shape;
    uint64_t pages = td_pool_tokens(placement, TD_TIER_DEVICE) / TD_PAGE_TOKENS,
             needed = (uint64_t)o->batch * (td_pages_for(b->length - 1) + 1) - 1;
    if (b->runner->sched.limits.schedule != TD_SCHEDULE_AUTO || o->batch == 1)
        pages += td_pool_tokens(placement, TD_TIER_HOST) / TD_PAGE_TOKENS;
    if (pages < needed || shape->max_running < o->batch)
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "the batch needs room for %u requests and %" PRIu64
                       " tokens of KV cache, but there is room for %u and %" PRIu64
                       "; lower --batch or --depth, allow more memory, or use --schedule split",
                       o->batch, needed * TD_PAGE_TOKENS, shape->max_running,
                       pages * TD_PAGE_TOKENS);
    if (o->read_rate && b->runner->main->info->kind != TD_DEVICE_CPU)
        return td_fail(err, TANDEM_E_INVALID, "--read-rate is the CPU's limit; add --device cpu");
    create_sequences(b);
    return TANDEM_OK;
}

static tandem_status run_all(bench *b, tandem_error *err)
{
    const bench_options *o = b->options;
    TD_TRY(start(b, err));
    if (o->prompt)
        TD_TRY(measure(b, false, o->prompt, &b->prefill, err));
    if (o->generate)
        TD_TRY(measure(b, true, o->generate, &b->decode, err));
    return o->read_rate ? td_measure_read_rate(b->runner->main->info->threads, &b->read_rate, err)
                        : TANDEM_OK;
}

/* A decode step reads every weight once, except an embedding that is not also the output. */
static double weight_read_rate(const bench *b)
{
    const td_weights *weights = b->runner->main->weights;
    const td_weight *embedding = td_weights_find(weights, TD_ROLE_EMBEDDING, 0);
    uint64_t bytes = weights->arena.bytes;
    if (embedding != td_weights_find(weights, TD_ROLE_OUTPUT, 0))
        bytes -= td_matrix_tiles(&embedding->matrix) * td_matrix_tile_bytes(&embedding->matrix);
    return (double)bytes * b->decode / b->options->batch;
}

static json_t *if_measured(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

static void report(const bench *b)
{
    const bench_options *o = b->options;
    tandem_stats stats;
    td_runner_stats(b->runner, &stats);
    double weights = weight_read_rate(b), share = b->read_rate > 0 ? weights / b->read_rate : 0;
    if (o->json) {
        cli_print_json(
            json_pack("{ssss sisisisisi sososososo sfsIsI sIsI}", "timing", "measured", "device",
                      stats.device, "prompt", o->prompt, "generate", o->generate, "batch", o->batch,
                      "depth", o->depth, "repeat", o->repeat, "prefill_tokens_per_s",
                      if_measured(b->prefill), "decode_tokens_per_s", if_measured(b->decode),
                      "decode_weight_gb_per_s", if_measured(weights / 1e9), "read_rate_gb_per_s",
                      if_measured(b->read_rate / 1e9), "read_rate_share", if_measured(share),
                      "host_attention_share", stats.host_attention_share, "device_bytes_peak",
                      (json_int_t)stats.device_bytes_peak, "host_bytes_peak",
                      (json_int_t)stats.host_bytes_peak, "drafted_tokens",
                      (json_int_t)stats.drafted_tokens, "accepted_tokens",
                      (json_int_t)stats.accepted_tokens),
            stdout);
        return;
    }
    printf("%s (%s), batch %u, depth %u, median of %u\n", stats.device, b->runner->main->info->name,
           o->batch, o->depth, o->repeat);
    if (o->prompt)
        printf("prefill %5u tokens  %9.1f tokens/s\n", o->prompt, b->prefill);
    if (o->generate)
        printf("decode  %5u tokens  %9.1f tokens/s  (weights at %.1f GB/s)\n", o->generate,
               b->decode, weights / 1e9);
    if (stats.host_attention_share > 0)
        printf("the CPU read %.0f%% of decode's KV cache\n", 100 * stats.host_attention_share);
    if (stats.drafted_tokens > 0)
        printf("%" PRIu64 " of %" PRIu64 " drafts were accepted\n", stats.accepted_tokens,
               stats.drafted_tokens);
    if (o->read_rate)
        printf("memory reads at %.1f GB/s; decode reaches %.0f%% of that\n", b->read_rate / 1e9,
               100 * share);
}

static int run_bench(const bench_options *options)
{
    if (!options->prompt && !options->generate)
        return cli_fail(CLI_USAGE, "there is nothing to measure; raise --prompt or --generate");
    bench b = {.options = options,
               .length = options->depth + TD_MAX(options->prompt, options->generate) + 1};
    tandem_error err;
    b.model = cli_model_open(options->model);
    if (!b.model)
        return CLI_FAILED;
    int status = run_all(&b, &err) ? cli_fail_engine(&err) : CLI_DONE;
    if (status == CLI_DONE && b.runner)
        report(&b);

    td_runner_destroy(b.runner);
    for (uint32_t i = 0; b.sequences && i < options->batch; i++) {
        td_kv_sequence_destroy(&b.sequences[i].request.kv);
        free(b.sequences[i].tokens);
        td_free(b.sequences[i].draftees);
    }
    free(b.sequences);
    tandem_model_close(b.model);
    return status;
}

/* NULL if every flag that was given has an effect. */
static const char *find_conflict(const bench_options *o, const bench_options *defaults)
{
    const bench_workload_options *r = &o->replay;
    if (!r->workload.name && (r->paced || r->stats || r->workload.requests || r->workload.rate > 0))
        return "--paced, --stats, --requests and --rate need --workload";
    if (!r->paced && !sim_device_is_default(&r->device))
        return "a timed device's rates need --paced";
    if (r->workload.name &&
        (o->prompt != defaults->prompt || o->generate != defaults->generate ||
         o->batch != defaults->batch || o->depth || o->repeat != defaults->repeat || o->read_rate))
        return "--workload takes the place of --prompt, --generate, --batch, --depth, --repeat and "
               "--read-rate";
    return NULL;
}

static int bench_main(int argc, char **argv)
{
    const bench_options defaults = {.prompt = 512, .generate = 128, .batch = 1, .repeat = 3};
    bench_options o = defaults;
    cli_flag_group groups[] = {{flags, &o},
                               sim_workload_flags(&o.replay.workload),
                               sim_device_flags(&o.replay.device),
                               cli_engine_flags(&o.engine),
                               {0}};
    int status;
    if (!cli_parse(&cli_bench_command, groups, argc, argv, &o.model, &status))
        return status;
    if (!cli_engine_settle(&o.engine))
        return CLI_USAGE;
    if (!o.engine.params.draft)
        o.engine.params.draft = "none";
    const char *conflict = find_conflict(&o, &defaults);
    if (conflict)
        return cli_fail(CLI_USAGE, "%s", conflict);
    return o.replay.workload.name ? bench_workload(o.model, o.engine.params, &o.replay, o.json)
                                  : run_bench(&o);
}

const cli_command cli_bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .summary = "Measure prefill and decode speed, or replay a workload",
    .details = "Examples:\n"
               "  tandem bench model.gguf --device cpu --read-rate\n"
               "  tandem bench model.gguf --prompt 0 --batch 8 --depth 1024 --json\n"
               "  tandem bench model.gguf --workload 1000:600 --requests 200 --rate 2\n",
    .main = bench_main,
};
