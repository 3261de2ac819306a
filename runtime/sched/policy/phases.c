/* Prefill comes in chunks, and only while a prompt is there. Spread over every step it would seem
 * to hide the CPU's attention and to ride free on the weights, when in truth most steps have none,
 * and the rest may have chunks that the gap limit has made small and dear. Given are
 *
 *   n      the tokens that a step without prefill generates
 *   p      the prompt rows to compute for each token generated
 *   T(c)   the time of a step with a chunk of c rows
 *
 * A share f of the steps has a chunk, and in those the prompt holds the room of one request that
 * generates nothing. Prefill keeps up if f c = p (n - f), so
 *
 *   f = min(p n / (c + p), 1)       tokens = f c / p       mean step = f T(c) + (1 - f) T(0)
 *
 * At f = 1 prefill is the bottleneck, and more requests at once gain nothing. Like chunk.c, this
 * takes the best c among those that keep the gap. Where weights stream, a large chunk runs in legs
 * instead (pause.c); a leg and the step after it then count as one step, with the leg's share of
 * the rows. */
#include "sched/policy/phases.h"

#include <math.h>

#define LEAST_ROWS 16.0
#define BISECTION_ROUNDS 5

/* With room for fewer requests than this, a prompt is alone, and holds nobody up. */
#define ALONE_ROWS 1.5

static double step_ns_with(const td_sched *sched, const td_workload *work,
                           const td_step_shape *decodes, double rows)
{
    td_step_shape shape = *decodes;
    shape.main.rows += (uint32_t)rows;
    shape.main.attention[TD_TIER_DEVICE].pairs += rows * work->pairs_per_row;
    td_estimate estimate = td_forecast_step(sched, &shape);
    return TD_MAX(td_estimate_ns(&estimate), 1);
}

static double most_rows(const td_sched *sched, const td_workload *work)
{
    return TD_MAX(TD_MIN(work->rows_at_once, sched->limits.max_rows), 1);
}

static double largest_chunk(const td_sched *sched, const td_workload *work,
                            const td_step_shape *decodes, double longest_ns)
{
    double high = most_rows(sched, work), low = LEAST_ROWS;
    if (high <= low || step_ns_with(sched, work, decodes, high) <= longest_ns)
        return high;
    for (int round = 0; round < BISECTION_ROUNDS; round++) {
        double rows = sqrt(low * high);
        if (step_ns_with(sched, work, decodes, rows) > longest_ns)
            high = rows;
        else
            low = rows;
    }
    return low;
}

/* For steps that take `chunk_ns` with `rows` of prefill. `plain` is for those without. */
static td_phases with_chunks(const td_sched *sched, const td_workload *work, td_phases plain,
                             double rows, double chunk_ns)
{
    double p = work->prefill_per_token, share = TD_MIN(p * plain.tokens / (rows + p), 1);
    double attention_ns =
        sched->limits.layer_count * td_prefill_attention_ns(sched, rows * work->pairs_per_row);
    return (td_phases){.tokens = share * rows / p,
                       .step_ns = share * chunk_ns + (1 - share) * plain.step_ns,
                       .longest_ns = chunk_ns,
                       .row_ns = (chunk_ns - plain.step_ns - attention_ns) / rows};
}

static td_phases with_legs(const td_sched *sched, const td_workload *work, td_phases plain,
                           double longest_ns)
{
    const td_step_shape nothing = {.choice = {TD_SCHEDULE_DEVICE_ONLY, 1}};
    double rows = most_rows(sched, work), whole_ns = step_ns_with(sched, work, &nothing, rows);
    double leg_ns = TD_MAX(longest_ns - plain.step_ns, whole_ns / sched->limits.pause_stages);
    leg_ns = TD_MIN(leg_ns, whole_ns);
    return with_chunks(sched, work, plain, rows * leg_ns / whole_ns, plain.step_ns + leg_ns);
}

static td_phases with_best_chunks(const td_sched *sched, const td_workload *work,
                                  const td_step_shape *decodes, td_phases plain, double longest_ns)
{
    td_phases best = {.step_ns = 1};
    double rows = largest_chunk(sched, work, decodes, longest_ns);
    do {
        td_phases with =
            with_chunks(sched, work, plain, rows, step_ns_with(sched, work, decodes, rows));
        if (with.tokens / with.step_ns <= best.tokens / best.step_ns)
            break;
        best = with;
        rows /= 2;
    } while (rows >= LEAST_ROWS);
    return best;
}

td_phases td_predict_phases(const td_sched *sched, const td_workload *work,
                            const td_step_shape *decodes, double tokens, double longest_ns)
{
    const td_sched_limits *limits = &sched->limits;
    double decode_ns = step_ns_with(sched, work, decodes, 0);
    td_phases plain = {.tokens = tokens, .step_ns = decode_ns, .longest_ns = decode_ns};
    if (work->prefill_per_token <= 0)
        return plain;
    if (work->device.rows < ALONE_ROWS && decodes->visitors.rows <= 0) {
        td_phases alone = with_best_chunks(sched, work, decodes, plain, INFINITY);
        alone.longest_ns = decode_ns;
        return alone;
    }
    if (limits->pause_rows > 0 && limits->stream_rows > 0 && isfinite(longest_ns) &&
        most_rows(sched, work) >= limits->stream_rows)
        return with_legs(sched, work, plain, longest_ns);
    return with_best_chunks(sched, work, decodes, plain, longest_ns);
}
