#include "weights/recency.h"

#include <assert.h>

#include "abi/table.h"
#include "base/alloc.h"

bool td_recency_init(td_recency *recency, uint32_t experts)
{
    *recency = (td_recency){.experts = experts,
                            .picked_at = td_calloc(experts, sizeof(uint64_t)),
                            .seat_of = td_calloc(experts, sizeof(uint32_t))};
    if (!recency->picked_at || !recency->seat_of)
        return false;
    td_recency_reset(recency, 0);
    return true;
}

void td_recency_destroy(td_recency *recency)
{
    td_free(recency->picked_at);
    td_free(recency->seat_of);
}

void td_recency_reset(td_recency *recency, uint32_t seats)
{
    assert(seats <= recency->experts);
    recency->seats = seats;
    recency->seated = 0;
    recency->is_settled = false;
    for (uint32_t expert = 0; expert < recency->experts; expert++)
        recency->seat_of[expert] = TD_NONE;
}

uint32_t td_recency_pick(td_recency *recency, uint32_t expert)
{
    recency->picked_at[expert] = ++recency->picks;
    if (recency->seat_of[expert] == TD_NONE)
        recency->is_settled = false;
    return recency->seat_of[expert];
}

uint32_t td_recency_admit(td_recency *recency)
{
    if (recency->is_settled)
        return TD_NONE;
    const uint64_t *picked_at = recency->picked_at;
    uint32_t *seat_of = recency->seat_of;
    uint32_t latest_out = TD_NONE, oldest_in = TD_NONE;
    for (uint32_t expert = 0; expert < recency->experts; expert++) {
        if (seat_of[expert] == TD_NONE) {
            if (latest_out == TD_NONE || picked_at[expert] > picked_at[latest_out])
                latest_out = expert;
        } else if (oldest_in == TD_NONE || picked_at[expert] < picked_at[oldest_in]) {
            oldest_in = expert;
        }
    }
    if (latest_out != TD_NONE && recency->seated < recency->seats) {
        seat_of[latest_out] = recency->seated++;
        return latest_out;
    }
    if (latest_out == TD_NONE || oldest_in == TD_NONE ||
        picked_at[latest_out] <= picked_at[oldest_in]) {
        recency->is_settled = true;
        return TD_NONE;
    }
    seat_of[latest_out] = seat_of[oldest_in];
    seat_of[oldest_in] = TD_NONE;
    return latest_out;
}
