/* Whether drafts pay depends on one ratio: a step's time with their rows, over its time without. A
 * profile predicts that, but the CPU may have none, and rows that share their KV cost less than a
 * profile can say. So the prediction is corrected by a curve that is measured here:
 *
 *   log(duration / size) = level + sum over j of slopes[j] x octave_j(rows)
 *
 * octave_j rises from 0 at 2^j rows to 1 at 2^(j + 1). The level drifts with the context and with
 * whatever else the machine does, so it is never estimated: only the difference between two
 * consecutive samples is used, in which it cancels. The slopes follow those differences by a Kalman
 * filter with a diagonal covariance, and differences at equal rows show how noisy they are. */
#include "sched/policy/draft_costs.h"

#include <math.h>

#define FIRST_VARIANCE (0.25 * 0.25)
#define DRIFT_VARIANCE 0.00005 /* that a slope gains with each sample */

/* The variance of a difference. */
#define FIRST_NOISE (0.1 * 0.1)
#define LEAST_NOISE (0.03 * 0.03)
#define NOISE_LEARNING_RATE 0.15

/* Steps with equal rows teach nothing of slopes. After so many, a doubtful slope is measured. */
#define MOST_REPEATS 3U
#define DOUBTFUL_VARIANCE (0.07 * 0.07)

/* A slope counts as this many standard deviations below its estimate. */
#define OPTIMISM 0.5

/* One stall changes little: a difference counts as at most this far from what was expected. */
#define LARGEST_ERROR 0.4

#define SHARE_LEARNING_RATE 0.25

/* A drafter's round may also catch up with a prompt, so it counts as at most this many times what
 * was expected, unless it is small. Without orders its cost goes back to the first guess. */
#define LARGEST_ROUND_RISE 2.0
#define SMALL_ROUND_SHARE 0.05
#define ROUND_FORGETTING_RATE 0.002

#define LARGEST_STALL_SHARE 0.25

void td_draft_costs_init(td_draft_costs *costs)
{
    *costs = (td_draft_costs){.noise = FIRST_NOISE};
    for (uint32_t j = 0; j < TD_ROW_OCTAVES; j++)
        costs->variances[j] = FIRST_VARIANCE;
}

static double octave(double log2_rows, uint32_t j)
{
    return fmin(fmax(log2_rows - j, 0), 1);
}

double td_row_correction(const td_draft_costs *costs, double rows)
{
    double log2_rows = log2(rows), sum = 0;
    for (uint32_t j = 0; j < TD_ROW_OCTAVES && j < log2_rows; j++)
        sum += (costs->slopes[j] - OPTIMISM * sqrt(costs->variances[j])) * octave(log2_rows, j);
    return exp(sum);
}

bool td_needs_comparison(const td_draft_costs *costs, double rows)
{
    if (rows < 2 || rows != costs->rows || costs->repeats < MOST_REPEATS)
        return false;
    uint32_t below = TD_MIN((uint32_t)ceil(log2(rows)), TD_ROW_OCTAVES) - 1;
    return costs->variances[below] > DOUBTFUL_VARIANCE;
}

static void approach(double *estimate, double observed, double rate)
{
    *estimate += (observed - *estimate) * rate;
}

static void follow_difference(td_draft_costs *costs, double rows, double difference)
{
    double features[TD_ROW_OCTAVES], variance = fmax(costs->noise, LEAST_NOISE), error = difference;
    for (uint32_t j = 0; j < TD_ROW_OCTAVES; j++) {
        features[j] = octave(log2(rows), j) - octave(log2(costs->rows), j);
        variance += costs->variances[j] * features[j] * features[j];
        error -= costs->slopes[j] * features[j];
    }
    error = fmin(fmax(error, -LARGEST_ERROR), LARGEST_ERROR);
    if (rows == costs->rows)
        approach(&costs->noise, error * error, NOISE_LEARNING_RATE);
    for (uint32_t j = 0; j < TD_ROW_OCTAVES; j++) {
        double gain = costs->variances[j] * features[j] / variance;
        costs->slopes[j] += gain * error;
        costs->variances[j] =
            fmin(costs->variances[j] * (1 - gain * features[j]) + DRIFT_VARIANCE, FIRST_VARIANCE);
    }
}

/* The first step in each octave is left out, since it builds its programs. */
static void take_sample(td_draft_costs *costs, const td_plan *step)
{
    const td_step_drafts *drafts = &step->drafts;
    uint32_t bit = 1U << (uint32_t)ceil(log2(drafts->rows));
    bool is_first = !(costs->seen_octaves & bit);
    costs->seen_octaves |= bit;
    if (is_first)
        return;
    double ns_per_size = (double)step->result.duration_ns / drafts->size;
    if (costs->requests == step->entry_count)
        follow_difference(costs, drafts->rows, log(ns_per_size / costs->ns_per_size));
    costs->repeats = costs->rows == drafts->rows ? costs->repeats + 1 : 0;
    costs->requests = step->entry_count;
    costs->rows = drafts->rows;
    costs->ns_per_size = ns_per_size;
}

void td_draft_costs_observe(td_draft_costs *costs, const td_plan *step)
{
    const td_step_result *result = &step->result;
    bool follows_drafts = costs->follows_drafts;
    costs->follows_drafts = step->drafts.holds_next;
    if (!step->drafts.is_sample || result->duration_ns == 0)
        return;
    take_sample(costs, step);

    double plain_ns = (double)result->duration_ns / step->drafts.slowdown;
    if (follows_drafts)
        approach(&costs->stall_share, fmin((double)result->idle_ns / plain_ns, LARGEST_STALL_SHARE),
                 SHARE_LEARNING_RATE);
    if (step->drafts.rounds == 0) {
        approach(&costs->round_share, costs->first_round_share, ROUND_FORGETTING_RATE);
        return;
    }
    double most = fmax(LARGEST_ROUND_RISE * costs->round_share, SMALL_ROUND_SHARE);
    double round_share = (double)result->drafting_ns / step->drafts.rounds / plain_ns;
    approach(&costs->round_share, fmin(round_share, most), SHARE_LEARNING_RATE);
}
