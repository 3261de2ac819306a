#include "engine/filters.h"

#include <math.h>

#include "base/arith.h"

#define DEFAULT_XTC_THRESHOLD 0.1

/* A logit so far below the largest was put there to rule its token out, and would swamp the
 * deviation of the others. */
#define OUT_OF_REACH 1000.0F

float td_sigma_as_min_p(const float *logits, uint32_t vocab, const tandem_request_params *p)
{
    float largest = TD_RULED_OUT;
    for (size_t i = 0; i < vocab; i++)
        largest = TD_MAX(largest, logits[i]);
    double count = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < vocab; i++) {
        if (logits[i] > largest - OUT_OF_REACH) {
            count++;
            sum += logits[i];
            squares += (double)logits[i] * logits[i];
        }
    }
    double variance = count > 0 ? fmax(squares - sum * sum / count, 0) / count : 0;
    return (float)exp(-p->top_n_sigma * sqrt(variance) / p->temperature);
}

static bool has_typical_p(const tandem_request_params *p)
{
    return p->typical_p > 0 && p->typical_p < 1;
}

bool td_filters_need_ranking(const tandem_request_params *p)
{
    return p->temperature > 0 && (has_typical_p(p) || p->xtc_probability > 0);
}

/* The probabilities of a ranking's tokens among themselves. */
typedef struct distribution {
    td_ranking ranking;
    double temperature, log_total;
} distribution;

/* The negative of a token's log-probability. */
static double surprise(const distribution *d, size_t place)
{
    const td_candidate *items = d->ranking.items;
    return ((double)items[0].logit - items[place].logit) / d->temperature + d->log_total;
}

static distribution distribution_of(td_ranking ranking, double temperature)
{
    distribution d = {ranking, temperature, 0};
    double total = 0;
    for (size_t i = 0; i < ranking.count; i++)
        total += exp(-surprise(&d, i));
    d.log_total = log(total);
    return d;
}

/* Takes tokens by how near their surprise is to the entropy, until they have `mass`. Surprise rises
 * through a ranking, so they are one run of it. */
static td_ranking keep_typical(const distribution *d, double mass)
{
    size_t count = d->ranking.count, begin = 0;
    double entropy = 0;
    for (size_t i = 0; i < count; i++)
        entropy += exp(-surprise(d, i)) * surprise(d, i);
    while (begin < count && surprise(d, begin) < entropy)
        begin++;

    size_t end = begin;
    for (double taken = 0; taken < mass && end - begin < count;) {
        double below = begin > 0 ? entropy - surprise(d, begin - 1) : INFINITY;
        double above = end < count ? surprise(d, end) - entropy : INFINITY;
        taken += exp(-surprise(d, below <= above ? --begin : end++));
    }
    return (td_ranking){d->ranking.items + begin, end - begin};
}

/* Of the tokens that reach the threshold, only the least likely stays. */
static td_ranking drop_top_choices(const distribution *d, double threshold)
{
    size_t begin = 0;
    while (begin + 1 < d->ranking.count && exp(-surprise(d, begin + 1)) >= threshold)
        begin++;
    return (td_ranking){d->ranking.items + begin, d->ranking.count - begin};
}

td_ranking td_filter_ranking(td_ranking ranking, const tandem_request_params *p, uint64_t key)
{
    if (has_typical_p(p)) {
        distribution d = distribution_of(ranking, p->temperature);
        ranking = keep_typical(&d, p->typical_p);
    }
    double coin = (double)(td_mix_u64(key) >> 11) * 0x1p-53;
    if (coin < p->xtc_probability) {
        distribution d = distribution_of(ranking, p->temperature);
        ranking =
            drop_top_choices(&d, p->xtc_threshold > 0 ? p->xtc_threshold : DEFAULT_XTC_THRESHOLD);
    }
    return ranking;
}
