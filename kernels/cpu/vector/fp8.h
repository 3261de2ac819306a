/* A tile of FP8 times inputs of f32. A block at a time becomes f16 in the L1 cache, so that all the
 * inputs share that work, and its products are scaled once they are summed. */
#ifndef TD_CPU_VECTOR_FP8_H
#define TD_CPU_VECTOR_FP8_H

#include "cpu/vector/plain.h"

#define FP8_LINES ((size_t)TD_FP8_BLOCK / 4) /* after the one of d */

/* TD_FP8_AS_F16(), where a shift can copy the sign. */
SPECIALISED words high_bytes_as_f16(shorts pairs)
{
    return (words)((signed_shorts)pairs >> 1) & 0xbf80bf80U;
}

/* Meanwhile it fetches the block after the one at byte `at`. */
SPECIALISED void expand_fp8(const td_cpu_tile *tile, size_t stream, size_t at, uint8_t *out)
{
    const size_t next = at + (1 + FP8_LINES) * LINE_BYTES;
    look_ahead(tile, stream, next, LINE_BYTES);
    for (size_t line = 1; line <= FP8_LINES; line++, out += 2 * (size_t)LINE_BYTES) {
        look_ahead(tile, stream, next + line * LINE_BYTES, LINE_BYTES);
        UNROLLED
        for (size_t byte = 0; byte < LINE_BYTES; byte += sizeof(words)) {
            shorts pairs =
                (shorts)load_words(tile->weights[stream] + at + line * LINE_BYTES + byte);
            store_words(out + byte, high_bytes_as_f16(pairs << 8));
            store_words(out + LINE_BYTES + byte, high_bytes_as_f16(pairs));
        }
    }
}

/* The rows are taken in parts as in tile_f16_pairs(). `inputs` start at the block. */
SPECIALISED void add_fp8_block(const uint8_t *halves, const uint8_t *d, const void *const *inputs,
                               size_t count, td_tile_sums *out)
{
    const size_t vectors = 2 * VECTORS * count <= MAX_SUMS ? 2 * VECTORS : VECTORS;
    for (size_t row = 0; row < ROWS; row += vectors * LANES / 2) {
        floats sums[MAX_SUMS];
        UNROLLED
        for (size_t i = 0; i < count * vectors; i++)
            sums[i] = (floats){0};
        ROLLED
        for (size_t line = 0; line < 2 * FP8_LINES; line++)
            add_f16_line(halves + line * LINE_BYTES + 4 * row, vectors, line, inputs, count, sums);
        UNROLLED
        for (size_t i = 0; i < count * vectors; i += 2) {
            const size_t first = row + i % vectors * LANES / 2;
            float *total = out[i / vectors] + first;
            store_floats(total, fma_floats(add_pairs(sums[i], sums[i + 1]),
                                           load_floats(d + 4 * first) * 256, load_floats(total)));
        }
    }
}

static void tile_fp8(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                     uint32_t count, td_tile_sums *out)
{
    (void)layout;
    _Alignas(LINE_BYTES) uint8_t halves[2 * FP8_LINES * LINE_BYTES];
    clear_sums(&tile, count, out);
    for (size_t block = 0; block < tile.cols / TD_FP8_BLOCK; block++) {
        const size_t at = block * (1 + FP8_LINES) * LINE_BYTES;
        const void *at_block[TD_CPU_MAX_INPUTS];
        for (size_t i = 0; i < count; i++)
            at_block[i] = (const float *)inputs[i] + block * TD_FP8_BLOCK;
        for (size_t s = 0; s < tile.streams; s++) {
            const uint8_t *d = tile.weights[s] + at;
            expand_fp8(&tile, s, at, halves);
            IN_PASSES(at_block, count, add_fp8_block(halves, d, from, taken, out + s + first))
        }
    }
}

#endif
