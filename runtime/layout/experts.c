#include "layout/experts.h"

#include <math.h>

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

static td_page_run pages_of_part(const td_placement *placement, uint32_t group, uint32_t part)
{
    uint32_t pages = placement->shape.pages[group][TD_TIER_DEVICE];
    uint32_t each = TD_DIV_UP(pages, TD_LOAN_PARTS);
    return (td_page_run){TD_MIN(part * each, pages), TD_MIN((part + 1) * each, pages)};
}

uint32_t td_lent_runs(const td_placement *placement, const td_loan *loan, uint32_t group,
                      td_page_run runs[TD_LOAN_PARTS / 2])
{
    uint32_t count = 0;
    for (uint32_t part = 1; part < TD_LOAN_PARTS; part++) {
        td_page_run pages = pages_of_part(placement, group, part);
        if (!(loan->parts[group] & 1U << part))
            continue;
        if (count > 0 && runs[count - 1].end == pages.first)
            runs[count - 1].end = pages.end;
        else
            runs[count++] = pages;
    }
    return count;
}

td_loan td_largest_loan(const td_placement *placement, const td_kv *kv)
{
    td_loan loan = {0};
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        for (uint32_t part = 1; part < TD_LOAN_PARTS; part++) {
            td_page_run pages = pages_of_part(placement, group, part);
            if (pages.first < pages.end && is_free(kv, group, pages))
                loan.parts[group] |= 1U << part;
        }
    }
    return loan;
}

static uint64_t room_with(const td_placement *placement, const td_loan *loan)
{
    const td_spec *spec = &placement->model->spec;
    uint64_t bytes = placement->shape.cache_bytes, pages[TD_POOL_GROUPS] = {0};
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        td_page_run runs[TD_LOAN_PARTS / 2];
        for (uint32_t i = 0, count = td_lent_runs(placement, loan, group, runs); i < count; i++)
            pages[group] += runs[i].end - runs[i].first;
    }
    for (uint32_t layer = 0; layer < spec->layer_count; layer++)
        bytes += pages[td_pool_group(spec, layer)] * td_pool_item_bytes(spec, layer);
    return bytes;
}

bool td_loan_renew(td_loan *loan, const td_placement *placement, const td_kv *kv)
{
    td_loan largest = td_largest_loan(placement, kv);
    bool is_recalled = false;
    for (uint32_t group = 0; group < TD_POOL_GROUPS; group++) {
        if (loan->parts[group] & ~largest.parts[group])
            is_recalled = true;
    }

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
