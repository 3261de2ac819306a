#include "diagnostics/report/survey.h"

#include <ctype.h>
#include <stdio.h>

#include "common/cli.h"
#include "diagnostics/conform/suite.h"
#include "diagnostics/report/shapes.h"
#include "os/thread.h"
#include "tuning/tune.h"

const report_plan report_matmuls = {
    TD_OP_MATMUL, {"Q4_K", "Q6_K", "Q8_0", "F16", "experts"}, {1, 4, 8, 16, 64, 256, 512}};
const report_plan report_attention = {TD_OP_ATTENTION, {"f16", "q8_0"}, {1, 8, 32, 64, 512}};

#define MAX_ROWS 512U

/* One subject of a plan. */
typedef struct task {
    const report_survey *survey;
    const report_plan *plan;
    td_variant variant;
    size_t subject;
    td_timing *times;
} task;

const char *report_variant_name(td_variant variant)
{
    return variant == REPORT_DEFAULT ? "default" : td_variant_traits_of(variant)->name;
}

report_name report_name_of(const report_plan *plan, td_variant variant, size_t subject, size_t size)
{
    report_name name;
    snprintf(name.text, sizeof(name.text), "%s/%s/%s/%u", report_variant_name(variant),
             td_op_name(plan->op), plan->subjects[subject], plan->sizes[size]);
    for (char *at = name.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return name;
}

/* A small survey leaves some formats and sizes out, unless a filter asks for them. */
static bool wants_size(const report_survey *survey, const report_plan *plan, td_variant variant,
                       size_t subject, size_t size)
{
    const char *data = plan->subjects[subject];
    uint32_t rows = plan->sizes[size];
    if (!data || !rows)
        return false;
    if (survey->filter)
        return conform_passes_filter(survey->filter,
                                     report_name_of(plan, variant, subject, size).text);
    bool is_extra =
        !strcmp(data, "Q6_K") || !strcmp(data, "Q8_0") || rows == 4 || rows == 16 || rows > 64;
    return !survey->is_small || !is_extra;
}

bool report_wants_subject(const report_survey *survey, const report_plan *plan, td_variant variant,
                          size_t subject)
{
    bool is_offered = variant == REPORT_DEFAULT || variant == TD_VARIANT_PORTABLE ||
                      (survey->info.variants & TD_VARIANT_BIT(variant) &&
                       td_variant_traits_of(variant)->op == plan->op);
    for (size_t size = 0; is_offered && size < REPORT_SIZES; size++) {
        if (wants_size(survey, plan, variant, subject, size))
            return true;
    }
    return false;
}

bool report_wants(const report_survey *survey, const report_plan *plan, td_variant variant)
{
    for (size_t subject = 0; subject < REPORT_SUBJECTS; subject++) {
        if (report_wants_subject(survey, plan, variant, subject))
            return true;
    }
    return false;
}

uint32_t report_context(const report_survey *survey)
{
    return survey->is_small ? 128 : 2048;
}

static void note_failure(report_survey *survey, td_variant variant, const td_outcome *outcome)
{
    if (outcome->verdict)
        cli_fail(CLI_FAILED, "%s: %s", report_variant_name(variant), outcome->why.message);
    survey->has_failures |= outcome->verdict != TD_VERDICT_RIGHT;
}

static td_device *open_with(report_survey *survey, td_variant variant)
{
    td_device_info info = survey->info;
    if (variant != REPORT_DEFAULT)
        td_variant_isolate(&info, variant);
    td_device *dev = NULL;
    td_outcome outcome = {0};
    if (td_now_ns() < survey->deadline_ns && td_device_open(&info, &dev, &outcome.why))
        outcome.verdict = TD_VERDICT_ERROR;
    note_failure(survey, variant, &outcome);
    return dev;
}

static void try_task(report_survey *survey, td_device *dev, td_variant variant, td_scene_fn *play,
                     const task *t)
{
    td_outcome outcome = {0};
    if (dev && td_now_ns() < survey->deadline_ns)
        td_fixture_try(dev, 1, play, t, &outcome);
    note_failure(survey, variant, &outcome);
}

static void play_memory(td_fixture *fixture, const void *argument)
{
    const task *t = argument;
    t->times[0] = td_time_memory(fixture, t->subject);
}

/* So many rows that what a variant does to the weights first hardly counts. */
static void play_square(td_fixture *fixture, const void *argument)
{
    const task *t = argument;
    uint32_t side = t->survey->is_small ? 256 : 4096;
    td_projection square = {{td_format_by_name("F16")}, {side}, side};
    t->times[0] = td_time_matmuls(fixture, td_timed_matmuls_make(fixture, &square, 1, side), side);
}

/* The larger size keeps the largest cards busy to the end, and takes 544 MiB. */
static void play_bare_gemm(td_fixture *fixture, const void *argument)
{
    const task *t = argument;
    const td_device_info *info = &t->survey->info;
    bool is_large = info->kind == TD_DEVICE_DISCRETE && info->free_bytes >= 16 * TD_GIB;
    uint32_t side = is_large ? 8192 : 4096;
    t->times[0] = td_time_bare_gemm(fixture, t->survey->is_small ? 256 : side);
}

static double per_ns(double amount, double ns)
{
    return ns > 0 ? amount / ns : 0;
}

static double vendor_macs_per_ns(report_survey *survey, bool is_bare)
{
    uint32_t offered = survey->info.variants & TD_VENDOR_VARIANTS;
    if (!offered)
        return 0;
    td_variant variant = (td_variant)__builtin_ctz(offered);
    td_timing square = {0};
    td_device *dev = open_with(survey, variant);
    try_task(survey, dev, variant, is_bare ? play_bare_gemm : play_square,
             &(task){survey, .times = &square});
    td_device_close(dev);
    return per_ns(square.macs, square.ns);
}

/* A cubin under study must not move the ceilings that it is held against. */
report_ceilings report_measure_ceilings(report_survey *survey)
{
    report_survey own = *survey;
    own.info.kernel_file = NULL;
    td_timing square = {0}, memory[2] = {{0}};
    td_device *dev = open_with(&own, REPORT_DEFAULT);
    for (size_t by_kernel = 0; by_kernel < 2; by_kernel++)
        try_task(&own, dev, REPORT_DEFAULT, play_memory,
                 &(task){&own, .subject = by_kernel, .times = &memory[by_kernel]});
    try_task(&own, dev, REPORT_DEFAULT, play_square, &(task){&own, .times = &square});
    td_device_close(dev);

    report_ceilings ceilings = {
        .copy_bytes_per_ns = per_ns(memory[0].bytes, memory[0].ns),
        .kernel_bytes_per_ns = per_ns(memory[1].bytes, memory[1].ns),
        .matmul_macs_per_ns = per_ns(square.macs, square.ns),
        .is_bare = own.info.backend->bare_gemm_create != NULL,
    };
    ceilings.vendor_macs_per_ns = vendor_macs_per_ns(&own, ceilings.is_bare);
    survey->has_failures = own.has_failures;
    return ceilings;
}

/* A dense layer's four projections; or the two of experts like Qwen3-30B-A3B's, in Q4_K. */
static td_timed_matmuls *make_layer(td_fixture *fixture, const char *subject, bool is_small)
{
    const td_format *f = td_format_by_name(subject);
    if (!f) {
        f = td_format_by_name("Q4_K");
        uint32_t width = is_small ? 256 : 2048, hidden = is_small ? 256 : 768;
        uint32_t experts = is_small ? 4 : 128, picks = is_small ? 1 : 8;
        td_projection mixture[] = {
            {{f, f}, {hidden, hidden}, width, TD_GATE_SILU, experts, picks},
            {{f}, {width}, hidden, TD_GATE_NONE, experts, picks, true},
        };
        return td_timed_matmuls_make(fixture, mixture, TD_COUNT(mixture), MAX_ROWS);
    }
    conform_shape s = report_shape(is_small);
    uint32_t queries = s.heads.count * s.heads.dim, keys = s.heads.kv_count * s.heads.dim;
    td_projection dense[] = {
        {{f, f, f}, {queries, keys, keys}, s.width},
        {{f}, {s.width}, queries},
        {{f, f}, {s.ffn_width, s.ffn_width}, s.width, TD_GATE_SILU},
        {{f}, {s.width}, s.ffn_width},
    };
    return td_timed_matmuls_make(fixture, dense, TD_COUNT(dense), MAX_ROWS);
}

static void play_subject(td_fixture *fixture, const void *argument)
{
    const task *t = argument;
    const td_timed_matmuls *matmuls = NULL;
    const td_timed_attention *attention = NULL;
    td_heads heads = report_shape(t->survey->is_small).heads;
    heads.kv_type = t->subject ? TD_KV_Q8_0 : TD_KV_F16;
    if (t->plan->op == TD_OP_MATMUL)
        matmuls = make_layer(fixture, t->plan->subjects[t->subject], t->survey->is_small);
    else
        attention = td_timed_attention_make(fixture, heads, report_context(t->survey),
                                            REPORT_DECODES, MAX_ROWS);

    for (size_t i = 0; i < REPORT_SIZES && t->plan->sizes[i]; i++) {
        uint32_t rows = t->plan->sizes[i], decodes = rows <= REPORT_DECODES ? rows : 0;
        if (td_now_ns() >= t->survey->deadline_ns)
            break;
        if (!wants_size(t->survey, t->plan, t->variant, t->subject, i))
            continue;
        t->times[i] = matmuls ? td_time_matmuls(fixture, matmuls, rows)
                              : td_time_attention(fixture, attention, decodes, rows - decodes);
    }
}

report_times report_measure(report_survey *survey, const report_plan *plan, td_variant variant)
{
    report_times times = {0};
    td_device *dev = open_with(survey, variant);
    for (size_t i = 0; i < REPORT_SUBJECTS; i++) {
        if (report_wants_subject(survey, plan, variant, i))
            try_task(survey, dev, variant, play_subject,
                     &(task){survey, plan, variant, i, times.of[i]});
    }
    td_device_close(dev);
    return times;
}
