/* *Pooling* makes one vector of a text's hidden rows. */
#ifndef TD_EMBED_POOLING_H
#define TD_EMBED_POOLING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum td_pooling {
    TD_POOLING_FIRST,
    TD_POOLING_LAST,
    TD_POOLING_MAX,
    TD_POOLING_MEAN,
    TD_POOLING_SUM_OVER_ROOT, /* of the number of rows */
    TD_POOLING_WEIGHTED_MEAN, /* row i weighs i + 1 */
    TD_POOLINGS,
} td_pooling;

static inline bool td_pools_one_row(td_pooling pooling)
{
    return pooling == TD_POOLING_FIRST || pooling == TD_POOLING_LAST;
}

/* The positions [begin, end) of a text whose rows count. */
typedef struct td_pooled {
    uint32_t begin, end;
} td_pooled;

/* For a text of `count` tokens, of which the first `skipped` are left out; at least one is not. */
td_pooled td_pooled_rows(td_pooling pooling, uint32_t skipped, uint32_t count);

/* Takes each of those rows in order. After the last, `vector` is the result. */
void td_pool_row(td_pooling pooling, td_pooled rows, uint32_t position, const float *restrict row,
                 size_t width, float *restrict vector);

/* Scales a vector to a length of 1, unless it is zero. */
void td_normalise_vector(float *vector, size_t width);

#endif
