/* Weights whose every word meets a word of an input in one instruction: F32, or pairs of BF16. The
 * including file supplies WORD_COLS, the columns in a word, and add_word(sums, weights, input).
 *
 * A sum takes the words in order, in a tile and in a panel. */
#ifndef TD_CPU_VECTOR_WORDS_H
#define TD_CPU_VECTOR_WORDS_H

#include "cpu/vector/tile.h"

/* A panel's block of sums stays in registers, so that each load feeds several products. */
#define BLOCK_TILES (VECTORS == 1 ? TD_CPU_PANEL_TILES : 1U)
#define BLOCK_VECTORS (BLOCK_TILES * VECTORS)
#define BLOCK_INPUTS (MAX_SUMS / BLOCK_VECTORS)

/* Of each tile. Four of them fit any second cache beside the inputs. */
#define SLICE_LINES 512U

/* sums[i * vectors + v] += vector v of the tiles' rows times input i, for one word of each. */
SPECIALISED void add_line(const uint8_t *const *tiles, size_t vectors, size_t line,
                          const void *const *inputs, size_t count, floats *sums)
{
    words weights[BLOCK_VECTORS];
    UNROLLED
    for (size_t v = 0; v < vectors; v++)
        weights[v] =
            load_words(tiles[v / VECTORS] + line * LINE_BYTES + v % VECTORS * sizeof(words));
    UNROLLED
    for (size_t n = 0; n < count * vectors; n++)
        sums[n] = add_word(sums[n], weights[n % vectors],
                           splat_word((const uint32_t *)inputs[n / vectors] + line));
}

SPECIALISED void add_words(td_cpu_tile tile, const void *const *inputs, size_t count,
                           td_tile_sums *out)
{
    floats sums[MOST_INPUTS * VECTORS] = {{0}};
    const size_t lines = TD_DIV_UP(tile.cols, WORD_COLS), turn = count == 1 ? TURN_LINES : lines;
    for (size_t from = 0; from < lines; from += turn) {
        for (size_t s = 0; s < streams_of(&tile, count); s++) {
            for (size_t line = from; line < TD_MIN(from + turn, lines); line++) {
                look_ahead(&tile, s, line * LINE_BYTES, LINE_BYTES);
                add_line(tile.weights + s, VECTORS, line, inputs, count, sums + s * VECTORS);
            }
        }
    }
    for (size_t s = 0; s < streams_of(&tile, count); s++) {
        UNROLLED
        for (size_t n = s * VECTORS; n < (s + count) * VECTORS; n++)
            store_floats(out[n / VECTORS] + n % VECTORS * LANES, sums[n]);
    }
}

static void tile_words(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                       uint32_t count, td_tile_sums *out)
{
    (void)layout;
    IN_PASSES(inputs, count, add_words(tile, from, taken, out + first))
}

/* For the tiles from `tile` on. `ahead` is the part of the next slice that this block fetches, of
 * which it passes `pace` bytes with each line. */
SPECIALISED void add_block(const slice *s, size_t tile, const void *const *rows,
                           const uint8_t *ahead, size_t pace, td_panel_sums *out)
{
    const void *inputs[BLOCK_INPUTS];
    UNROLLED
    for (size_t i = 0; i < BLOCK_INPUTS; i++)
        inputs[i] = (const uint32_t *)rows[i] + s->first_col / WORD_COLS;
    floats sums[BLOCK_INPUTS * BLOCK_VECTORS];
    UNROLLED
    for (size_t n = 0; n < TD_COUNT(sums); n++) {
        const float *so_far = out[n / BLOCK_VECTORS] + tile * ROWS + n % BLOCK_VECTORS * LANES;
        sums[n] = s->first_col ? load_floats(so_far) : splat(0);
    }
    for (size_t line = 0; line < s->bytes / LINE_BYTES; line++, ahead += pace) {
        fetch_line(ahead);
        add_line(s->tiles + tile, BLOCK_VECTORS, line, inputs, BLOCK_INPUTS, sums);
    }
    UNROLLED
    for (size_t n = 0; n < TD_COUNT(sums); n++)
        store_floats(out[n / BLOCK_VECTORS] + tile * ROWS + n % BLOCK_VECTORS * LANES, sums[n]);
}

static void panel_words(const td_layout *layout, const td_panel *panel, td_panel_sums *out)
{
    (void)layout;
    const size_t blocks =
        TD_DIV_UP(panel->count, BLOCK_INPUTS) * (TD_CPU_PANEL_TILES / BLOCK_TILES);
    const size_t pace = TD_DIV_UP(LINE_BYTES, TD_MAX(blocks / TD_CPU_PANEL_TILES, 1));
    for (size_t col = 0; col < panel->cols; col += SLICE_LINES * WORD_COLS) {
        const slice s = slice_at(panel, col, SLICE_LINES * WORD_COLS, WORD_COLS, LINE_BYTES);
        for (size_t first = 0, block = 0; first < panel->count; first += BLOCK_INPUTS) {
            for (size_t tile = 0; tile < TD_CPU_PANEL_TILES; tile += BLOCK_TILES, block++) {
                const uint8_t *ahead = s.next[block % TD_CPU_PANEL_TILES] +
                                       block / TD_CPU_PANEL_TILES * pace * (s.bytes / LINE_BYTES);
                add_block(&s, tile, panel->inputs + first, ahead, pace, out + first);
            }
        }
    }
}

#endif
