/* What the products with a tile share. A vector holds one word of each of LANES rows, so a lane
 * accumulates one row and the inputs are broadcast: no sum across a vector is needed. */
#ifndef TD_CPU_VECTOR_TILE_H
#define TD_CPU_VECTOR_TILE_H

#define ROWS ((size_t)TD_CPU_TILE_ROWS)
#define VECTORS (ROWS / LANES) /* to a word of a tile */

/* Inputs that meet the weights at once. */
#define MOST_INPUTS (VECTORS == 1 ? 8U : 4U)

#define LINE_BYTES 64U

_Static_assert(TD_CPU_MAX_STREAMS <= MOST_INPUTS, "a stream's sums take an input's place");

/* A constant for several inputs, whose sums can then stay in registers. */
SPECIALISED size_t streams_of(const td_cpu_tile *tile, size_t count)
{
    return count == 1 ? tile->streams : 1;
}

/* For `bytes` of a stream's weights, from `at` on. */
SPECIALISED void look_ahead(const td_cpu_tile *tile, size_t stream, size_t at, size_t bytes)
{
    const uint8_t *ahead = tile->weights[stream] + tile->ahead + (at >> tile->ahead_shift);
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        __builtin_prefetch(ahead + line);
}

typedef float tile_sums[TD_CPU_TILE_ROWS];

#endif
