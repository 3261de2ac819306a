#include "layout/experts.h"

#include <math.h>

/* A pool is lent in so many parts. The first never is, so that short texts cause no change. */
#define PARTS 16U

/* A loan grows once it could have been larger by this share of itself for so many steps. */
#define GAIN_SHARE 8U
#define PATIENCE_STEPS 64U

td_share td_cached_experts(const td_placement *placement)
{
    return (td_share){.end_expert_layer = td_cached_layers(placement),
                      .quantize = placement->shares[TD_CPU_SITE].quantize};
}

uint64_t td_cached_layers_bytes(const td_placement *placement)
{
    td_share experts = td_cached_experts(placement);
    return td_share_bytes(placement->model, &experts);
}

static bool is_free(const td_kv *kv, uint32_t group, td_page_run run)
{
    if (!kv)
        return true;
    const td_pool *pool = &kv->pools[group][TD_TIER_DEVICE];
    for (uint32_t page = run.first; page < TD_MIN(run.end, pool->touched); page++) {
        if (pool->references[page])
            return false;
    }
    return true;
}

/* Of equal ones the last, which the pool will want last. */
static td_page_run longest_free_run(const td_kv *kv, uint32_t group, uint32_t pages)
{
    uint32_t part = TD_DIV_UP(pages, PARTS);
    td_page_run longest = {0}, run = {part, part};
    while (run.end < pages) {
        td_page_run next = {run.end, TD_MIN(run.end + part, pages)};
        run.end = next.end;
        if (!is_free(kv, group, next))
            run.first = run.end;
        else if (run.end - run.first >= longest.end - longest.first)
            longest = run;
    }
    return longest;
}

td_loan td_largest_loan(const td_placement *placement, const td_kv *kv)
{
    td_loan loan = {0};
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++)
        loan.runs[group] =
            longest_free_run(kv, group, placement->shape.pages[group][TD_TIER_DEVICE]);
    return loan;
}

static uint64_t room_with(const td_placement *placement, const td_loan *loan)
{
    const td_spec *spec = &placement->model->spec;
    uint64_t bytes = placement->shape.cache_bytes;
    for (uint32_t layer = 0; layer < spec->layer_count; layer++) {
        td_page_run run = loan->runs[td_pool_group(spec, layer)];
        bytes += (run.end - run.first) * td_pool_item_bytes(spec, layer);
    }
    return bytes;
}

bool td_loan_renew(td_loan *loan, const td_placement *placement, const td_kv *kv)
{
    bool is_recalled = false;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++)
        is_recalled |= !is_free(kv, group, loan->runs[group]);

    td_loan largest = td_largest_loan(placement, kv);
    uint64_t room = room_with(placement, loan);
    bool is_too_small = room_with(placement, &largest) > room + room / GAIN_SHARE &&
                        room < td_cached_layers_bytes(placement);
    loan->steps_too_small = is_too_small ? loan->steps_too_small + 1 : 0;
    if (!is_recalled && loan->steps_too_small < PATIENCE_STEPS)
        return false;
    *loan = largest;
    return true;
}

uint64_t td_cache_bytes(const td_placement *placement, const td_loan *loan)
{
    return TD_MIN(room_with(placement, loan), td_cached_layers_bytes(placement));
}

double td_cached_share(const td_placement *placement, const td_loan *loan)
{
    uint64_t all = td_cached_layers_bytes(placement);
    return all ? (double)td_cache_bytes(placement, loan) / (double)all : 0;
}

double td_expected_hits(double cached_share)
{
    return pow(cached_share, TD_HIT_POWER);
}
