#include "disk/rate.h"

#include "base/arith.h"

/* Reads of this size or this length, in all, show the rate. */
#define ENOUGH_BYTES (64.0 * TD_MIB)
#define ENOUGH_NS 2e9

/* Older reads count for no more than this many times that. */
#define MOST_EVIDENCE 4

#define MOST_REFUSALS 64U

#define FAST_BYTES_PER_NS 2

static double evidence_of(const td_read_rate *rate)
{
    return TD_MAX(rate->bytes / ENOUGH_BYTES, rate->ns / ENOUGH_NS);
}

void td_rate_observe(td_read_rate *rate, uint64_t bytes, uint64_t ns)
{
    rate->bytes += (double)bytes;
    rate->ns += (double)ns;
    rate->refusals = 0;
    double excess = TD_MAX(evidence_of(rate) / MOST_EVIDENCE, 1);
    rate->bytes /= excess;
    rate->ns /= excess;
}

bool td_rate_chooses_to_read(td_read_rate *rate, uint64_t bytes, double wait_ns, double compute_ns)
{
    if (compute_ns <= 0)
        return true;
    if (wait_ns >= compute_ns)
        return false;
    if (evidence_of(rate) < 1 ||
        (double)bytes * rate->ns < (compute_ns - wait_ns) * TD_MAX(rate->bytes, 1))
        return true;
    if (++rate->refusals == MOST_REFUSALS)
        *rate = (td_read_rate){0};
    return false;
}

bool td_rate_could_pay(uint64_t bytes, double compute_ns)
{
    return compute_ns <= 0 || (double)bytes < compute_ns * FAST_BYTES_PER_NS;
}
