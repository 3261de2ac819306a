/* A coded tile times inputs of int8. A few blocks at a time are *expanded* in the L1 cache to four
 * bits a weight, which is a layout that has a kernel. So all the inputs share the looking up of
 * codes, and that is compiled once, whatever their number. */
#ifndef TD_CPU_VECTOR_CODED_H
#define TD_CPU_VECTOR_CODED_H

#include "cpu/vector/tile.h"

#define CODED_BLOCK ((size_t)256)
#define BLOCK_OCTETS (CODED_BLOCK / 8)
#define BLOCKS_AT_ONCE 4U

/* Of a block: d, the scales of up to 16 groups, and the octets. */
#define MOST_EXPANDED_BYTES ((2 + 16 + CODED_BLOCK / 2) * ROWS)

/* Code `index` of a block, for vector `v` of the rows. Four share a word of the low plane. */
SPECIALISED words load_codes(const uint8_t *block, td_planes at, uint32_t top_bits, size_t index,
                             size_t v)
{
    const size_t bit = index * top_bits;
    words low = load_words(block + at.low * ROWS + index / 4 * LINE_BYTES + v * sizeof(words));
    words tops = (words)load_u8(block + (at.mins + bit / 8) * ROWS + v * LANES);
    return (low >> (int)(index % 4 * 8) & 255) | (tops >> (int)(bit % 8) & ((1U << top_bits) - 1))
                                                     << 8;
}

/* As td_layout_octet(), for all of a block's. */
SPECIALISED void expand_octets(const uint32_t *book, td_planes at, uint32_t codes, bool has_signs,
                               uint32_t top_bits, const uint8_t *restrict block,
                               uint8_t *restrict out)
{
    const uint32_t book_words = TD_BOOK_WORDS(top_bits);
    ROLLED
    for (size_t slab = 0; slab < CODED_BLOCK / 32; slab++) {
        UNROLLED
        for (size_t n = 0; n < 4 * VECTORS; n++, out += sizeof(words)) {
            const size_t octet = 4 * slab + n / VECTORS, v = n % VECTORS;
            words code = load_codes(block, at, top_bits, octet * codes, v), signs;
            words entry = gather_words(book, has_signs ? code : code & (book_words - 1));
            if (codes == 2)
                entry |= gather_words(book, load_codes(block, at, top_bits, 2 * octet + 1, v)) << 4;
            if (has_signs)
                signs = load_words(block + at.high * ROWS + slab * LINE_BYTES + v * sizeof(words))
                        << (int)(3 - n / VECTORS);
            else
                signs = (words)((ints)code >= (int32_t)book_words);
            store_words(out, entry | (signs & TD_SIGN_BITS));
        }
    }
}

/* Leaves the same d, a byte for each scale, and the octets. Returns where they end. */
static uint8_t *expand_block(const td_layout *layout, td_planes at, const uint8_t *restrict block,
                             uint8_t *restrict out)
{
    typedef uint8_t row_bytes __attribute__((vector_size(ROWS)));
    out = mempcpy(out, block, at.scales * ROWS);
    for (size_t byte = at.scales; byte < at.mins; byte++) {
        row_bytes nibbles;
        memcpy(&nibbles, block + byte * ROWS, ROWS);
        const row_bytes scales[] = {(nibbles & 15) * 2 + 1, (nibbles >> 4) * 2 + 1};
        out = mempcpy(out, scales, sizeof(scales));
    }
    if (!TD_HAS_SIGNS(layout->top_bits))
        expand_octets(layout->book, at, 1, false, 4, block, out);
    else if (layout->codes == 1)
        expand_octets(layout->book, at, 1, true, layout->top_bits, block, out);
    else
        expand_octets(layout->book, at, 2, true, layout->top_bits, block, out);
    return out + BLOCK_OCTETS * LINE_BYTES;
}

/* Expands `cols` columns from byte `at` of a stream on, and fetches those that follow. */
static void expand_blocks(const td_layout *layout, const td_cpu_tile *tile, size_t stream,
                          size_t at, size_t cols, uint8_t *out)
{
    const td_planes planes = td_layout_planes(*layout);
    const size_t bytes = planes.end * ROWS;
    for (size_t col = 0; col < cols; col += CODED_BLOCK, at += bytes) {
        ROLLED
        for (size_t line = 0; line < bytes; line += LINE_BYTES)
            look_ahead(tile, stream, at + bytes + line, LINE_BYTES);
        out = expand_block(layout, planes, tile->weights[stream] + at, out);
    }
}

/* `kernel` is for the expanded layout, and takes only the lookup table from the one it is given. */
static void tile_expanded(const td_layout *layout, td_tile_fn *kernel, td_cpu_tile tile,
                          const void *const *inputs, uint32_t count, tile_sums *out)
{
    _Alignas(LINE_BYTES) uint8_t expanded[BLOCKS_AT_ONCE * MOST_EXPANDED_BYTES];
    const size_t block_bytes = td_layout_planes(*layout).end * ROWS;
    const float factor = 1 / (float)(1U << layout->scale_shift);
    memset(out, 0, tile.streams * count * sizeof(*out));
    for (size_t col = 0; col < tile.cols; col += BLOCKS_AT_ONCE * CODED_BLOCK) {
        const uint32_t cols = (uint32_t)TD_MIN(tile.cols - col, BLOCKS_AT_ONCE * CODED_BLOCK);
        const td_cpu_tile view = {{expanded}, .streams = 1, .cols = cols};
        const void *from[TD_CPU_MAX_INPUTS];
        for (size_t i = 0; i < count; i++)
            from[i] = (const td_q8_block *)inputs[i] + col / 32;
        for (size_t s = 0; s < tile.streams; s++) {
            tile_sums sums[TD_CPU_MAX_INPUTS];
            expand_blocks(layout, &tile, s, col / CODED_BLOCK * block_bytes, cols, expanded);
            kernel(layout, view, from, count, sums);
            for (size_t n = 0; n < count * ROWS; n++)
                out[s + n / ROWS][n % ROWS] += factor * sums[n / ROWS][n % ROWS];
        }
    }
}

#endif
