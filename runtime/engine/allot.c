#include "engine/allot.h"

static uint64_t total_bytes(const td_need *need)
{
    uint64_t total = 0;
    for (uint32_t account = 0; account < TD_ACCOUNTS; account++)
        total += need->bytes[account];
    return total;
}

int td_need_compare(const void *a, const void *b)
{
    return (total_bytes(a) < total_bytes(b)) - (total_bytes(a) > total_bytes(b));
}

static bool fits_in(const td_need *need, const uint64_t *left)
{
    for (uint32_t account = 0; account < TD_ACCOUNTS; account++) {
        if (need->bytes[account] > left[account])
            return false;
    }
    return true;
}

void td_allot(const td_need *own, const td_need *expected, size_t count,
              uint64_t rooms[TD_ACCOUNTS])
{
    uint64_t left[TD_ACCOUNTS], growers[TD_ACCOUNTS];
    for (uint32_t account = 0; account < TD_ACCOUNTS; account++) {
        left[account] = TD_SUB_OR_ZERO(rooms[account], own->bytes[account]);
        growers[account] = 1;
    }
    for (const td_need *other = expected; other < expected + count; other++) {
        if (other->model == own->model || !fits_in(other, left))
            continue;
        for (uint32_t account = 0; account < TD_ACCOUNTS; account++) {
            left[account] -= other->bytes[account];
            if (other->grows && other->bytes[account])
                growers[account]++;
        }
    }
    for (uint32_t account = 0; account < TD_ACCOUNTS; account++)
        rooms[account] =
            TD_MIN(rooms[account], own->bytes[account] + left[account] / growers[account]);
}
