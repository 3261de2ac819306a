/* Rates and latencies of requests, in constant memory however long an engine runs. Times are
 * given to it, in nanoseconds. Zero is the empty meter. */
#ifndef TD_ENGINE_METER_H
#define TD_ENGINE_METER_H

#include "tandem/engine.h"

#define TD_HISTOGRAM_BINS 1280U
#define TD_METER_MARKS 2048U

typedef struct td_histogram {
    uint64_t counts[TD_HISTOGRAM_BINS], total, max_ns;
} td_histogram;

void td_histogram_add(td_histogram *histogram, uint64_t ns);

/* In milliseconds. */
tandem_percentiles td_histogram_percentiles(const td_histogram *histogram);

typedef struct td_meter {
    uint64_t requests, prompt_tokens, generated_tokens, completed;
    uint64_t start_ns, latest_ns;
    td_histogram first_token, token_gap;
    td_histogram prediction_error; /* in billionths */

    /* Progress at every 2^mark_shift-th completion. */
    struct {
        uint64_t ns, tokens;
    } marks[TD_METER_MARKS];
    unsigned mark_shift;
} td_meter;

void td_meter_request(td_meter *meter, uint64_t now_ns, size_t prompt_tokens);

/* `since_ns` is when the request was submitted, or gave its token before. */
void td_meter_token(td_meter *meter, uint64_t now_ns, uint64_t since_ns, bool is_first);
void td_meter_completion(td_meter *meter, uint64_t now_ns);

/* A step with no prediction is left out. */
void td_meter_step(td_meter *meter, uint64_t predicted_ns, uint64_t actual_ns);

/* The median of |predicted - actual| / actual; negative if no step was predicted. */
double td_meter_prediction_error(const td_meter *meter);

/* Fills the counts of requests and tokens, the rates and the latencies. */
void td_meter_read(const td_meter *meter, tandem_stats *stats);

#endif
