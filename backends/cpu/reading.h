/* How a lone row's weights are read from memory: in how many streams, and how far ahead. The best
 * way differs between CPUs, and with the number of workers and what else uses the memory. So the
 * ways take turns at a device's first large products, and again from time to time, and the fastest
 * is kept. None of them changes a result. */
#ifndef TD_CPU_READING_H
#define TD_CPU_READING_H

#include <stdint.h>

#define TD_READING_WAYS 4U
#define TD_READING_TRIALS 32U    /* of each way */
#define TD_READING_PERIOD 32768U /* products from one contest to the next */

typedef struct td_reading {
    uint32_t streams;
    uint32_t ahead; /* bytes, shared among the streams */
} td_reading;

/* Starts as zeros. */
typedef struct td_reader {
    uint32_t products, best;
    float ns_per_byte[TD_READING_WAYS][TD_READING_TRIALS];
} td_reader;

/* For the next product. */
td_reading td_reader_way(const td_reader *reader);

/* What that product took. Those too small to be read in every way are not to be recorded. */
void td_reader_record(td_reader *reader, uint64_t bytes, uint64_t ns);

#endif
