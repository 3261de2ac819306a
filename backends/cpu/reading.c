#include "cpu/reading.h"

#include <stdlib.h>

#define CONTEST (TD_READING_WAYS * TD_READING_TRIALS)

static const td_reading ways[TD_READING_WAYS] = {{4, 1024}, {2, 2048}, {1, 512}, {1, 4096}};

/* Each round starts one way later, or else a layer of four products would give each way its own. */
static uint32_t way_on_trial(uint32_t product)
{
    return (product + product / TD_READING_WAYS) % TD_READING_WAYS;
}

td_reading td_reader_way(const td_reader *reader)
{
    return ways[reader->products < CONTEST ? way_on_trial(reader->products) : reader->best];
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* By medians, since a worker may have lost its core during any trial. */
static void choose(td_reader *reader)
{
    const size_t median = TD_READING_TRIALS / 2;
    reader->best = 0;
    for (uint32_t way = 0; way < TD_READING_WAYS; way++) {
        qsort(reader->ns_per_byte[way], TD_READING_TRIALS, sizeof(float), compare_floats);
        if (reader->ns_per_byte[way][median] < reader->ns_per_byte[reader->best][median])
            reader->best = way;
    }
}

void td_reader_record(td_reader *reader, uint64_t bytes, uint64_t ns)
{
    const uint32_t product = reader->products;
    if (product < CONTEST)
        reader->ns_per_byte[way_on_trial(product)][product / TD_READING_WAYS] =
            (float)ns / (float)bytes;
    if (product + 1 == CONTEST)
        choose(reader);
    reader->products = (product + 1) % TD_READING_PERIOD;
}
