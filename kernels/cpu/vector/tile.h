/* What the products with a tile share. A vector holds one word of each of LANES rows, so a lane
 * accumulates one row and the inputs are broadcast: no sum across a vector is needed. */
#ifndef TD_CPU_VECTOR_TILE_H
#define TD_CPU_VECTOR_TILE_H

#define ROWS ((size_t)TD_CPU_TILE_ROWS)
#define VECTORS (ROWS / LANES) /* to a word of a tile */

/* Inputs that meet the weights at once. */
#define MOST_INPUTS (VECTORS == 1 ? 8U : 4U)

#define LINE_BYTES 64U

/* Of a stream's turn, where weights are floats. */
#define TURN_LINES 8U

_Static_assert(TD_CPU_MAX_STREAMS <= MOST_INPUTS, "a stream's sums take an input's place");

/* A constant for several inputs, whose sums can then stay in registers. */
SPECIALISED size_t streams_of(const td_cpu_tile *tile, size_t count)
{
    return count == 1 ? tile->streams : 1;
}

/* Into the second cache. A line that is on its way to the first holds one of a few buffers there.
 */
SPECIALISED void fetch_line(const void *line)
{
    __builtin_prefetch(line, 0, 2);
}

/* For `bytes` of a stream's weights, from `at` on. */
SPECIALISED void look_ahead(const td_cpu_tile *tile, size_t stream, size_t at, size_t bytes)
{
    const uint8_t *ahead = tile->weights[stream] + tile->ahead + (at >> tile->ahead_shift);
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        fetch_line(ahead + line);
}

/* Runs `call` for the `count` inputs in passes, each for `taken` of them from number `first` on.
 * Each number is compiled apart, and a second pass leaves the memory idle. So `taken` is a power of
 * two, and `from` repeats the last input up to it. */
#define IN_PASSES(inputs, count, call)                              \
    for (size_t first = 0; first < (count); first += MOST_INPUTS) { \
        const size_t left = (count)-first;                          \
        const void *from[MOST_INPUTS];                              \
        for (size_t i = 0; i < MOST_INPUTS; i++)                    \
            from[i] = (inputs)[first + TD_MIN(i, left - 1)];        \
        if (left == 1)                                              \
            WITH_TAKEN(1, call);                                    \
        else if (left == 2)                                         \
            WITH_TAKEN(2, call);                                    \
        else if (left <= 4 || MOST_INPUTS == 4)                     \
            WITH_TAKEN(4, call);                                    \
        else                                                        \
            WITH_TAKEN(MOST_INPUTS, call);                          \
    }
#define WITH_TAKEN(number, call)       \
    do {                               \
        const size_t taken = (number); \
        call;                          \
    } while (0)

/* All that the passes add to. */
static inline void clear_sums(const td_cpu_tile *tile, size_t count, td_tile_sums *out)
{
    const size_t most = count <= 2 ? count : count <= 4 ? 4 : TD_CPU_MAX_INPUTS;
    memset(out, 0, tile->streams * most * sizeof(*out));
}

/* A panel is multiplied a *slice* of its columns at a time, which stays in a cache while all the
 * inputs pass. Meanwhile the next slice is fetched, or else the start of the next panel. */
typedef struct slice {
    const uint8_t *tiles[TD_CPU_PANEL_TILES], *next[TD_CPU_PANEL_TILES];
    size_t first_col, cols, bytes;
} slice;

/* Each `unit_cols` columns take `unit_bytes` of a tile. */
static inline slice slice_at(const td_panel *panel, size_t col, size_t most_cols, size_t unit_cols,
                             size_t unit_bytes)
{
    slice s = {.first_col = col, .cols = TD_MIN(panel->cols - col, most_cols)};
    const size_t at = col / unit_cols * unit_bytes;
    s.bytes = TD_DIV_UP(s.cols, unit_cols) * unit_bytes;
    const size_t step =
        col + s.cols < panel->cols ? at + s.bytes : TD_CPU_PANEL_TILES * (at + s.bytes);
    for (size_t t = 0; t < TD_CPU_PANEL_TILES; t++) {
        s.tiles[t] = panel->tiles[t] + at;
        s.next[t] = panel->tiles[t] + step;
    }
    return s;
}

#endif
