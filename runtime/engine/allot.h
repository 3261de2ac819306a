/* How memory is divided among the models that share it; engine/hardware.h has the terms. */
#ifndef TD_ENGINE_ALLOT_H
#define TD_ENGINE_ALLOT_H

#include "engine/hardware.h"

typedef struct td_need {
    const void *model;
    uint64_t bytes[TD_ACCOUNTS];
    bool grows;
} td_need;

/* For sorting with qsort(): the largest first. */
int td_need_compare(const void *a, const void *b);

/* Cuts `rooms` down to the allotment of `own`. It leaves the needs of as many others as fit beside
 * its own, trying the largest first, since a smaller one can later take a larger one's place. What
 * remains goes in equal parts to those of them that grow.
 *
 * `expected` is sorted, and may include `own`. A room that `own` does not use is UINT64_MAX. */
void td_allot(const td_need *own, const td_need *expected, size_t count,
              uint64_t rooms[TD_ACCOUNTS]);

#endif
