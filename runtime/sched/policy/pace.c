/* The *pace* is the time that a step took over its size. With costs, the size is the forecast, and
 * the pace is near 1. Without them it is in rows:
 *
 *   size = FIXED_ROWS + rows + ATTENTION_WEIGHT x tokens attended to / tokens_per_row
 *
 * That is crude, but the steps that keep a gap all have about one size, so its errors end up in the
 * pace. The mean and the deviation are followed as TCP follows a round trip (RFC 6298), and steps
 * are sized for the mean plus a few deviations. Noise thus buys its own margin. */
#include "sched/policy/pace.h"

#include <math.h>

/* Reading the weights takes a CPU about as long as computing this many rows. */
#define FIXED_ROWS 8

/* A multiply-add of attention takes about this many of a quantised matrix. */
#define ATTENTION_WEIGHT 2

#define MEAN_GAIN 0.25
#define DEVIATION_GAIN 0.125
#define DEVIATIONS 4

/* The margin is at least this share of the mean. */
#define LEAST_MARGIN 0.05

/* One stall counts as at most this many times the mean. */
#define LONGEST_STALL 2

double td_step_size(const td_sched *sched, const td_step_shape *shape)
{
    if (sched->has_costs) {
        td_estimate estimate = td_forecast_step(sched, shape);
        return td_estimate_ns(&estimate);
    }
    double attended = shape->main.attention[TD_TIER_HOST].reread;
    for (td_tier tier = 0; tier < TD_TIERS; tier++)
        attended += shape->main.attention[tier].tokens + shape->main.attention[tier].pairs;
    return FIXED_ROWS + shape->main.rows +
           ATTENTION_WEIGHT * attended / TD_MAX(sched->limits.tokens_per_row, 1);
}

double td_pace_bound_ns(const td_sched *sched, double size)
{
    td_pace pace = sched->pace;
    if (pace.mean <= 0 && sched->has_costs)
        pace.mean = 1;
    return size * (pace.mean + TD_MAX(DEVIATIONS * pace.deviation, LEAST_MARGIN * pace.mean));
}

void td_pace_observe(td_pace *pace, const td_plan *step)
{
    pace->latest_ns = step->result.duration_ns;
    if (step->size <= 0 || step->result.duration_ns == 0)
        return;
    double seen = (double)step->result.duration_ns / step->size;
    if (pace->mean <= 0) {
        pace->mean = seen;
        pace->deviation = seen * LEAST_MARGIN;
        return;
    }
    double error = TD_MIN(seen, LONGEST_STALL * pace->mean) - pace->mean;
    pace->mean += MEAN_GAIN * error;
    pace->deviation += DEVIATION_GAIN * (fabs(error) - pace->deviation);
}

void td_pace_observe_reading(td_pace *pace, const td_plan *step, uint64_t ns)
{
    uint32_t rows = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (!e->is_decode && e->park_layer == TD_NO_LAYER)
            rows += e->count;
    }
    if (rows == 0)
        return;
    double gain = pace->reading_ns > 0 ? MEAN_GAIN : 1;
    pace->reading_ns += gain * ((double)ns / rows - pace->reading_ns);
}
