#include "engine/meter.h"

#include <math.h>

#include "base/arith.h"

/* Bins grow by 2%, from a microsecond to over a day. */
#define BIN_RATIO 1.02
#define FIRST_BIN_NS 1000.0

void td_histogram_add(td_histogram *histogram, uint64_t ns)
{
    double bin = log(fmax((double)ns / FIRST_BIN_NS, 1)) / log(BIN_RATIO);
    histogram->counts[(size_t)fmin(bin, TD_HISTOGRAM_BINS - 1)]++;
    histogram->total++;
    histogram->max_ns = TD_MAX(histogram->max_ns, ns);
}

static double percentile_ms(const td_histogram *histogram, uint64_t percent)
{
    uint64_t rank = TD_DIV_UP(histogram->total * percent, 100), seen = 0;
    size_t bin = 0;
    while ((seen += histogram->counts[bin]) < rank)
        bin++;
    return fmin(FIRST_BIN_NS * pow(BIN_RATIO, (double)bin + 0.5), (double)histogram->max_ns) / 1e6;
}

tandem_percentiles td_histogram_percentiles(const td_histogram *histogram)
{
    return (tandem_percentiles){percentile_ms(histogram, 50), percentile_ms(histogram, 99),
                                (double)histogram->max_ns / 1e6};
}

void td_meter_request(td_meter *meter, uint64_t now_ns, size_t prompt_tokens)
{
    if (meter->requests++ == 0)
        meter->start_ns = meter->latest_ns = now_ns;
    meter->prompt_tokens += prompt_tokens;
}

void td_meter_token(td_meter *meter, uint64_t now_ns, uint64_t since_ns, bool is_first)
{
    meter->generated_tokens++;
    meter->latest_ns = now_ns;
    if (is_first)
        td_histogram_add(&meter->first_token, now_ns - since_ns);
    else if (now_ns > since_ns) /* accepted drafts come in one delivery with the token before */
        td_histogram_add(&meter->token_gap, now_ns - since_ns);
}

void td_meter_completion(td_meter *meter, uint64_t now_ns)
{
    if (++meter->completed >> meter->mark_shift == TD_METER_MARKS) {
        for (size_t i = 0; i < TD_METER_MARKS / 2; i++)
            meter->marks[i] = meter->marks[2 * i];
        meter->mark_shift++;
    }
    uint64_t index = meter->completed >> meter->mark_shift;
    if (index << meter->mark_shift == meter->completed) {
        meter->marks[index].ns = now_ns;
        meter->marks[index].tokens = meter->generated_tokens;
    }
}

void td_meter_step(td_meter *meter, uint64_t predicted_ns, uint64_t actual_ns)
{
    if (predicted_ns == 0 || actual_ns == 0)
        return;
    double error = fabs((double)predicted_ns / (double)actual_ns - 1);
    td_histogram_add(&meter->prediction_error, (uint64_t)(fmin(error, 1e4) * 1e9));
}

double td_meter_prediction_error(const td_meter *meter)
{
    return meter->prediction_error.total ? percentile_ms(&meter->prediction_error, 50) / 1e3 : -1;
}

static double rate(uint64_t tokens, uint64_t ns)
{
    return ns ? (double)tokens * 1e9 / (double)ns : 0;
}

void td_meter_read(const td_meter *meter, tandem_stats *stats)
{
    stats->requests = meter->requests;
    stats->prompt_tokens = meter->prompt_tokens;
    stats->generated_tokens = meter->generated_tokens;
    stats->first_token_ms = td_histogram_percentiles(&meter->first_token);
    stats->token_gap_ms = td_histogram_percentiles(&meter->token_gap);
    stats->tokens_per_s = rate(meter->generated_tokens, meter->latest_ns - meter->start_ns);

    /* Requests that end in one step leave no interval to measure. */
    uint64_t from = TD_DIV_UP(meter->completed * 3, 10) >> meter->mark_shift;
    uint64_t to = TD_DIV_UP(meter->completed * 7, 10) >> meter->mark_shift;
    uint64_t ns = meter->marks[to].ns - meter->marks[from].ns;
    stats->steady_tokens_per_s =
        ns ? rate(meter->marks[to].tokens - meter->marks[from].tokens, ns) : stats->tokens_per_s;
}
