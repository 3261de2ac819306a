#include "tuning/tune.h"

#include <math.h>

#include "base/log.h"
#include "os/cache.h"
#include "os/thread.h"
#include "tuning/timing.h"

#define CACHE_KIND "tuning"
#define MAX_ROWS (1U << (TD_ROW_CLASSES - 1))

/* A challenger takes at most this share of the time: less would be noise. */
#define CLEAR_WIN 0.97

/* Attention is timed on up to this many decodes, and the rest of the rows are a chunk
 * of prefill. */
#define MAX_DECODES 32U
#define CONTEXT 1024U

#define QUICK_FIRST_CLASS 6U
#define QUICK_NS 4000000000U

static const td_op_kind tuned_ops[] = {TD_OP_MATMUL, TD_OP_ATTENTION};

/* One variant's times for one op; infinite where there is none. */
typedef struct timing_run {
    const td_needs *needs;
    td_op_kind op;
    uint32_t first_class;
    uint64_t deadline_ns;
    const double *to_beat; /* if set, it stops at the first class that it loses */
    double *ns;
} timing_run;

/* The sum over the model's shapes of heads. The time is 0 if the variant does not take them all. */
static double attention_ns(td_fixture *fixture, td_timed_attention *const *shapes, uint32_t count,
                           uint32_t rows)
{
    uint32_t decodes = TD_MIN(rows, MAX_DECODES);
    double sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        double ns = td_time_attention(fixture, shapes[i], decodes, rows - decodes).ns;
        if (ns <= 0)
            return 0;
        sum += ns;
    }
    return sum;
}

static void time_classes(td_fixture *fixture, const void *argument)
{
    const timing_run *run = argument;
    const td_needs *needs = run->needs;
    td_timed_matmuls *matmuls = NULL;
    td_timed_attention *shapes[TD_MAX_HEAD_SHAPES] = {0};
    if (run->op == TD_OP_MATMUL)
        matmuls = td_timed_matmuls_make(fixture, needs->projections, TD_PROJECTIONS, MAX_ROWS);
    for (uint32_t i = 0; !matmuls && i < needs->head_shapes; i++)
        shapes[i] =
            td_timed_attention_make(fixture, needs->heads[i], CONTEXT, MAX_DECODES + 1, MAX_ROWS);

    for (uint32_t i = TD_ROW_CLASSES; i-- > run->first_class && td_now_ns() < run->deadline_ns;) {
        double ns = matmuls ? td_time_matmuls(fixture, matmuls, 1U << i).ns
                            : attention_ns(fixture, shapes, needs->head_shapes, 1U << i);
        run->ns[i] = ns > 0 ? ns : INFINITY;
        if (run->to_beat && run->ns[i] > CLEAR_WIN * run->to_beat[i])
            break;
    }
}

/* False if it failed, and then it has no times. */
static bool time_variant(const td_device_info *info, const timing_run *run, const char *name,
                         const tandem_engine_params *params)
{
    for (size_t i = 0; i < TD_ROW_CLASSES; i++)
        run->ns[i] = INFINITY;
    td_device *dev;
    td_outcome outcome = {TD_VERDICT_ERROR};
    if (!td_trial_open(info, &dev, &outcome.why))
        td_fixture_try(dev, 1, time_classes, run, &outcome);
    td_device_close(dev);
    if (outcome.verdict)
        td_log(params, TANDEM_LOG_WARNING, "the %s kernels of %s cannot be timed: %s", name,
               td_op_name(run->op), outcome.why.message);
    return !outcome.verdict;
}

/* A class keeps its default unless a challenger is clearly faster. */
static void compare_variants(const td_device_info *given, timing_run run, uint32_t challengers,
                             const tandem_engine_params *params, uint8_t winners[TD_ROW_CLASSES])
{
    bool is_quick = run.deadline_ns != TD_FOREVER;
    double best[TD_ROW_CLASSES], ns[TD_ROW_CLASSES];
    td_device_info info = *given;
    info.tuning = (td_tuning){0};
    info.variants &= ~TD_VENDOR_VARIANTS;
    run.ns = best;
    if (!time_variant(&info, &run, "default", params))
        return;
    run.ns = ns;
    run.to_beat = is_quick ? best : NULL;
    for (td_variant variant = 0; variant < TD_VARIANTS && td_now_ns() < run.deadline_ns;
         variant++) {
        if (!(challengers & TD_VARIANT_BIT(variant)))
            continue;
        info = *given;
        td_variant_isolate(&info, variant);
        if (!time_variant(&info, &run, td_variant_traits_of(variant)->name, params))
            continue;
        for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
            if (ns[i] < CLEAR_WIN * best[i]) {
                best[i] = ns[i];
                winners[i] = (uint8_t)(variant + 1);
            }
        }
    }
}

static uint32_t variants_of(const td_device_info *info, td_op_kind op)
{
    uint32_t variants = 0;
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++)
        variants |= td_variant_traits_of(variant)->op == op ? TD_VARIANT_BIT(variant) : 0;
    return variants & info->variants;
}

td_tuning td_tune_fully(const td_device_info *info, const td_needs *needs,
                        const tandem_engine_params *params)
{
    td_tuning tuning = {0};
    for (size_t i = 0; i < TD_COUNT(tuned_ops); i++) {
        uint32_t variants = variants_of(info, tuned_ops[i]);
        if (!variants)
            continue;
        td_log(params, TANDEM_LOG_INFO, "timing the %s kernels of %s", td_op_name(tuned_ops[i]),
               td_device_id_of(info).text);
        compare_variants(info, (timing_run){needs, tuned_ops[i], 0, TD_FOREVER},
                         variants | TD_VARIANT_BIT(TD_VARIANT_PORTABLE), params,
                         tuned_ops[i] == TD_OP_MATMUL ? tuning.matmul : tuning.attention);
    }
    return tuning;
}

/* On the largest batch, which is what matrix units are for. A time of zero is a failure. */
static double largest_batch_ns(const td_device_info *info, const td_needs *needs, td_op_kind op,
                               const tandem_engine_params *params)
{
    double ns[TD_ROW_CLASSES];
    timing_run run = {needs, op, TD_ROW_CLASSES - 1, TD_FOREVER, .ns = ns};
    return time_variant(info, &run, "default", params) ? ns[run.first_class] : 0;
}

bool td_find_slow_variants(const td_device_info *info, const td_needs *needs,
                           const tandem_engine_params *params, uint32_t *slow)
{
    *slow = 0;
    for (size_t i = 0; i < TD_COUNT(tuned_ops); i++) {
        uint32_t doubtful = variants_of(info, tuned_ops[i]) & info->doubtful_variants;
        if (!doubtful)
            continue;
        td_log(params, TANDEM_LOG_INFO, "timing %s on %s, with its matrix units and without",
               td_op_name(tuned_ops[i]), td_device_id_of(info).text);
        td_device_info plain = *info;
        plain.variants &= ~doubtful;
        double with_ns = largest_batch_ns(info, needs, tuned_ops[i], params);
        double without_ns = largest_batch_ns(&plain, needs, tuned_ops[i], params);
        if (with_ns == 0 || without_ns == 0)
            return false;
        if (without_ns < CLEAR_WIN * with_ns)
            *slow |= doubtful;
    }
    return true;
}

td_tuning td_tune_quickly(const td_device_info *info, const td_needs *needs,
                          const tandem_engine_params *params)
{
    td_tuning tuning = {0};
    td_log(params, TANDEM_LOG_INFO, "comparing the vendor's BLAS with Tandem's kernels on %s",
           td_device_id_of(info).text);
    compare_variants(info,
                     (timing_run){needs, TD_OP_MATMUL, QUICK_FIRST_CLASS, td_deadline_ns(QUICK_NS)},
                     info->variants & TD_VENDOR_VARIANTS, params, tuning.matmul);
    return tuning;
}

uint64_t td_tuning_key(const td_device_info *info, const td_needs *needs)
{
    uint64_t hash =
        td_hash_bytes(td_device_hash(info), needs->heads, needs->head_shapes * sizeof(td_heads));
    for (const td_projection *p = needs->projections; p < needs->projections + TD_PROJECTIONS;
         p++) {
        const uint32_t sizes[] = {p->rows[0], p->rows[1], p->rows[2],
                                  p->cols,    p->experts, p->picks};
        hash = td_hash_bytes(hash, sizes, sizeof(sizes));
        for (size_t i = 0; i < TD_MAX_PARTS && p->formats[i]; i++)
            hash = td_hash_text(hash, p->formats[i]->name);
    }
    return hash;
}

bool td_tuning_load(uint64_t key, td_tuned *out)
{
    size_t size;
    void *stored = td_cache_load(CACHE_KIND, key, &size);
    bool is_whole = stored && size == sizeof(*out);
    if (is_whole)
        memcpy(out, stored, size);
    td_free(stored);
    return is_whole;
}

void td_tuning_store(uint64_t key, const td_tuned *tuned)
{
    td_cache_store(CACHE_KIND, key, tuned, sizeof(*tuned));
}
