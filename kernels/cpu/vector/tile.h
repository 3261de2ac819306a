/* What the products with a tile share. A vector holds one word of each of LANES rows, so a lane
 * accumulates one row and the inputs are broadcast: no sum across a vector is needed. */
#ifndef TD_CPU_VECTOR_TILE_H
#define TD_CPU_VECTOR_TILE_H

#define ROWS ((size_t)TD_CPU_TILE_ROWS)
#define VECTORS (ROWS / LANES) /* to a word of a tile */

/* Inputs that meet the weights at once. */
#define MOST_INPUTS (VECTORS == 1 ? 8U : 4U)

#define LINE_BYTES 64U
#ifndef PREFETCH_BYTES
#define PREFETCH_BYTES 2048U
#endif

typedef float tile_sums[TD_CPU_TILE_ROWS];

#endif
