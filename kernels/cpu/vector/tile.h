/* What the products with a tile share. A vector holds one word of each of LANES rows, so a lane
 * accumulates one row and the inputs are broadcast: no sum across a vector is needed. */
#ifndef TD_CPU_VECTOR_TILE_H
#define TD_CPU_VECTOR_TILE_H

#define ROWS ((size_t)TD_CPU_TILE_ROWS)
#define VECTORS (ROWS / LANES) /* to a word of a tile */

/* Inputs that meet the weights at once. */
#define MOST_INPUTS (VECTORS == 1 ? 8U : 4U)

#define LINE_BYTES 64U

/* For the next `bytes` of the weights. */
SPECIALISED void look_ahead(td_cpu_tile *tile, size_t bytes)
{
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        __builtin_prefetch(tile->ahead + line);
    tile->ahead += bytes >> tile->ahead_shift;
}

typedef float tile_sums[TD_CPU_TILE_ROWS];

#endif
