/* The host's load ahead. Its requests grow while they wait for the device, so admitting by today's
 * load alone would overload the CPU later. The device finishes its residents, and then the host's
 * requests, oldest first. Time is counted in a host request's tokens. */
#include "sched/planner.h"

/* About this many host requests stand for all. */
#define SAMPLES 64U

typedef struct drain {
    const td_sched *sched;
    double device_reads; /* in a unit of time */
    double longest_output;
    double time, left, gone_tokens, peak;
} drain;

/* How long the device takes to finish a request that has waited on the host for `waited`. */
static double time_to_finish(const drain *d, const td_sched_request *request, double waited)
{
    uint32_t position = request->issued + td_request_ready(request);
    double rest = TD_MIN(request->limit - position, d->longest_output);
    if (rest <= waited)
        return 0;
    double mean = td_tokens_seen(d->sched, position + (uint32_t)((rest + waited) / 2));
    return (rest - waited) * mean / d->device_reads;
}

static void take_over(drain *d, const td_sched_request *request, double weight)
{
    double rest = TD_MIN(request->limit - request->issued, d->longest_output);
    d->peak = TD_MAX(d->peak, TD_MIN(d->time, d->longest_output) * d->left - d->gone_tokens);
    d->time += TD_MIN(weight * time_to_finish(d, request, d->time), TD_MAX(rest - d->time, 0));
    d->gone_tokens += weight * td_tokens_seen(d->sched, request->issued);
    d->left -= weight;
}

double td_growth_ahead(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_history *history = &sched->history;
    double pages = 0;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        pages += sched->group_shares[group] * sched->kv.pools[group][TD_TIER_DEVICE].capacity;
    drain d = {
        .sched = sched,
        .device_reads =
            pages * TD_PAGE_TOKENS *
            td_steps_per_token(planner->plan->policy.goal.choice, sched->limits.layer_count),
        .longest_output = history->requests >= TD_ENOUGH_HISTORY
                              ? 2 * history->output_tokens / history->requests
                              : UINT32_MAX,
        .left = planner->summary.on_host,
    };

    const td_sched_request *samples[SAMPLES];
    uint32_t every = planner->summary.on_host / SAMPLES + 1, until_sample = every / 2 + 1,
             count = 0;
    for (const td_sched_request *r = sched->oldest; r && r->state == TD_REQUEST_RUNNING;
         r = r->newer) {
        if (r->home == TD_TIER_DEVICE) {
            d.time += time_to_finish(&d, r, 0);
            d.gone_tokens += td_tokens_seen(sched, r->issued);
        } else if (--until_sample == 0 && count < SAMPLES) {
            samples[count++] = r;
            until_sample = every;
        }
    }
    for (uint32_t i = 0; i < count; i++)
        take_over(&d, samples[i], every);
    return d.peak;
}
