#include "embed/pooling.h"

#include <math.h>
#include <string.h>

td_pooled td_pooled_rows(td_pooling pooling, uint32_t skipped, uint32_t count)
{
    if (pooling == TD_POOLING_FIRST)
        return (td_pooled){skipped, skipped + 1};
    return (td_pooled){pooling == TD_POOLING_LAST ? count - 1 : skipped, count};
}

static double share_of(td_pooling pooling, td_pooled rows, uint32_t position)
{
    double count = rows.end - rows.begin;
    if (pooling == TD_POOLING_SUM_OVER_ROOT)
        return 1 / sqrt(count);
    if (pooling == TD_POOLING_WEIGHTED_MEAN)
        return (position + 1) / (count * (rows.begin + 1 + rows.end) / 2);
    return 1 / count;
}

void td_pool_row(td_pooling pooling, td_pooled rows, uint32_t position, const float *restrict row,
                 size_t width, float *restrict vector)
{
    bool is_first = position == rows.begin;
    if (pooling == TD_POOLING_MAX) {
        for (size_t i = 0; i < width; i++) {
            if (is_first || row[i] > vector[i] || isnan(row[i]))
                vector[i] = row[i];
        }
        return;
    }
    if (is_first)
        memset(vector, 0, width * sizeof(float));
    float share = (float)share_of(pooling, rows, position);
    for (size_t i = 0; i < width; i++)
        vector[i] += share * row[i];
}

void td_normalise_vector(float *vector, size_t width)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++)
        squares += (double)vector[i] * vector[i];
    for (size_t i = 0; squares > 0 && i < width; i++)
        vector[i] = (float)(vector[i] / sqrt(squares));
}
