/* The host's load ahead. Its requests grow while they wait for the device, so admitting by today's
 * load alone would overload the CPU later.
 *
 * This plays the future through with no new arrivals: the device finishes its residents, and then
 * takes over the host's requests, oldest first. Time t is counted in the tokens that one host
 * request generates. At each take-over the host's load has changed by
 *
 *   t x the requests still there  -  the tokens that have gone to the device's freed room
 *
 * and the result is the peak of that. */
#include "sched/planner.h"

/* About this many host requests stand for all. */
#define SAMPLES 64U

typedef struct drain {
    const td_sched *sched;
    double device_reads;   /* the KV tokens that the device attends to in a unit of time */
    double longest_output; /* that a request is expected to generate */
    double time;
    double requests_left; /* on the host */
    double gone_tokens;   /* of the requests that the device has finished or taken over */
    double peak;
} drain;

/* How long the device takes to finish a request that has had `waited` on the host first. */
static double time_to_finish(const drain *d, const td_sched_request *request, double waited)
{
    uint32_t position = request->issued + td_request_ready(request);
    double rest = TD_MIN(request->limit - position, d->longest_output);
    if (rest <= waited)
        return 0;
    double mean_context = td_tokens_seen(d->sched, position + (uint32_t)((rest + waited) / 2));
    return (rest - waited) * mean_context / d->device_reads;
}

/* The request stands for `weight` like it. They end when the device has finished them, or on the
 * host if that is sooner. */
static void take_over(drain *d, const td_sched_request *request, double weight)
{
    double rest = TD_MIN(request->limit - request->issued, d->longest_output);
    double growth = TD_MIN(d->time, d->longest_output) * d->requests_left - d->gone_tokens;
    d->peak = TD_MAX(d->peak, growth);
    d->time += TD_MIN(weight * time_to_finish(d, request, d->time), TD_MAX(rest - d->time, 0));
    d->gone_tokens += weight * td_tokens_seen(d->sched, request->issued);
    d->requests_left -= weight;
}

double td_growth_ahead(const td_planner *planner)
{
    const td_sched *sched = planner->sched;
    const td_history *history = &sched->history;
    double pages = 0;
    for (uint32_t group = 0; group < sched->kv.group_count; group++)
        pages += sched->group_shares[group] * sched->kv.pools[group][TD_TIER_DEVICE].capacity;
    uint32_t steps =
        td_steps_per_token(planner->plan->policy.goal.choice, sched->limits.layer_count);
    drain d = {
        .sched = sched,
        .device_reads = pages * TD_PAGE_TOKENS * steps,
        .longest_output = UINT32_MAX,
        .requests_left = planner->summary.on_host,
    };
    if (history->requests >= TD_ENOUGH_HISTORY)
        d.longest_output = 2 * history->output_tokens / history->requests;

    const td_sched_request *samples[SAMPLES];
    uint32_t every = planner->summary.on_host / SAMPLES + 1;
    uint32_t until_sample = every / 2 + 1, count = 0;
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
