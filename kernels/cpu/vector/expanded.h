/* Tiles whose weights cost much to decode. A block at a time is *expanded* in the L1 cache, into a
 * layout that has a kernel: a coded block into four bits a weight, and FP8 into f16. So all the
 * inputs share the decoding, and it is compiled once, whatever their number. */
#ifndef TD_CPU_VECTOR_EXPANDED_H
#define TD_CPU_VECTOR_EXPANDED_H

#include "cpu/vector/tile.h"

#define CODED_BLOCK 256U
#define BLOCK_OCTETS ((size_t)CODED_BLOCK / 8)

/* d, the scales of 16 groups and the octets; FP8's block as f16 is smaller. */
#define EXPANDED_BYTES ((2 + 16 + CODED_BLOCK / 2) * ROWS)

SPECIALISED void store_words(void *to, words v)
{
    memcpy(to, &v, sizeof(v));
}

static void expand_fp8(const uint8_t *restrict block, uint8_t *restrict out)
{
    const uint8_t *line = block + sizeof(float) * ROWS;
    for (size_t quad = 0; quad < TD_FP8_BLOCK / 4; quad++, line += LINE_BYTES) {
        UNROLLED
        for (size_t at = 0; at < LINE_BYTES; at += sizeof(words)) {
            words word = load_words(line + at);
            store_words(out + 2 * quad * LINE_BYTES + at, TD_FP8_AS_F16(word << 8));
            store_words(out + (2 * quad + 1) * LINE_BYTES + at, TD_FP8_AS_F16(word));
        }
    }
}

/* Gives each code of a block whole, for all the rows. Four share a word of the low plane. */
SPECIALISED void join_codes(const uint8_t *block, td_planes at, uint32_t top_bits,
                            uint32_t codes[][ROWS])
{
    for (size_t first = 0; first < at.high - at.low; first += 4) {
        UNROLLED
        for (size_t n = 0; n < 4 * VECTORS; n++) {
            const size_t v = n / 4, bit = (first + n % 4) * top_bits;
            words low = load_words(block + (at.low + first) * ROWS + v * sizeof(words));
            words tops = (words)load_u8(block + (at.mins + bit / 8) * ROWS + v * LANES);
            tops = tops >> (int)(bit % 8) & ((1U << top_bits) - 1);
            store_words(codes[first + n % 4] + v * LANES,
                        (low >> (int)(n % 4 * 8) & 255) | tops << 8);
        }
    }
}

/* The book is read a word at a time: on most CPUs a gather is no faster, and on some far slower. */
SPECIALISED void expand_octets(const td_layout *layout, uint32_t codes_in_octet, uint32_t top_bits,
                               const uint8_t *restrict block, uint32_t expanded[restrict][ROWS])
{
    const td_planes at = td_layout_planes(*layout);
    const uint32_t *book = layout->book, book_words = TD_BOOK_WORDS(top_bits);
    _Alignas(LINE_BYTES) uint32_t codes[2 * BLOCK_OCTETS][ROWS];
    join_codes(block, at, top_bits, codes);

    for (size_t octet = 0; octet < BLOCK_OCTETS; octet++) {
        const uint32_t *first = codes[octet * codes_in_octet];
        UNROLLED
        for (size_t row = 0; row < ROWS; row++) {
            uint32_t entry = book[TD_HAS_SIGNS(top_bits) ? first[row] : first[row] % book_words];
            if (codes_in_octet == 2)
                entry |= book[codes[2 * octet + 1][row]] << 4;
            __asm__("" : "+r"(entry)); /* else the compiler builds vectors, a lane at a time */
            expanded[octet][row] = entry;
        }
    }
    for (size_t n = 0; n < BLOCK_OCTETS * VECTORS; n++) {
        const size_t octet = n / VECTORS, row = n % VECTORS * LANES;
        words signs;
        if (TD_HAS_SIGNS(top_bits))
            signs = load_words(block + at.high * ROWS + octet / 4 * LINE_BYTES + 4 * row)
                    << (int)(3 - octet % 4);
        else
            signs = (words)((ints)load_words(codes[octet] + row) >= (int32_t)book_words);
        store_words(expanded[octet] + row,
                    load_words(expanded[octet] + row) | (signs & TD_SIGN_BITS));
    }
}

/* The result has the same d, a byte for each scale, and the same lookup table. */
static void expand_coded(const td_layout *layout, const uint8_t *restrict block,
                         uint8_t *restrict out)
{
    const size_t groups = CODED_BLOCK / layout->group;
    memcpy(out, block, 2 * ROWS);
    for (size_t group = 0; group < groups; group += 2) {
        const uint8_t *nibbles = block + (2 + group / 2) * ROWS;
        uint8_t *scales = out + (2 + group) * ROWS;
        for (size_t row = 0; row < ROWS; row++) {
            scales[row] = (uint8_t)(2 * (nibbles[row] & 15) + 1);
            scales[ROWS + row] = (uint8_t)(2 * (nibbles[row] >> 4) + 1);
        }
    }
    uint32_t(*expanded)[ROWS] = (void *)(out + (2 + groups) * ROWS);
    if (layout->codes == 2)
        expand_octets(layout, 2, layout->top_bits % 4, block, expanded);
    else if (TD_HAS_SIGNS(layout->top_bits))
        expand_octets(layout, 1, layout->top_bits % 4, block, expanded);
    else
        expand_octets(layout, 1, 4, block, expanded);
}

/* The product of one block, from column `col` on, is added to `out`. */
SPECIALISED void add_expanded(const td_layout *layout, td_tile_fn *kernel, const uint8_t *block,
                              size_t col, const void *const *inputs, uint32_t count, tile_sums *out)
{
    _Alignas(LINE_BYTES) uint32_t room[EXPANDED_BYTES / 4];
    if (layout->codes)
        expand_coded(layout, block, (uint8_t *)room);
    else
        expand_fp8(block, (uint8_t *)room);

    const size_t skipped = layout->codes ? col / 32 * sizeof(td_q8_block) : col * sizeof(float);
    const void *from[TD_CPU_MAX_INPUTS];
    for (size_t i = 0; i < count; i++)
        from[i] = (const uint8_t *)inputs[i] + skipped;
    tile_sums sums[TD_CPU_MAX_INPUTS];
    kernel(layout, (td_cpu_tile){{(uint8_t *)room}, .streams = 1, .cols = layout->block}, from,
           count, sums);

    for (size_t row = 0; row < ROWS; row += LANES) {
        floats factor = layout->codes ? splat(1 / (float)(1U << layout->scale_shift))
                                      : load_floats(block + 4 * row) * 256;
        for (size_t i = 0; i < count; i++)
            store_floats(out[i] + row,
                         fma_floats(load_floats(sums[i] + row), factor, load_floats(out[i] + row)));
    }
}

/* `kernel` takes only the lookup table from the layout that it is given. */
static void tile_expanded(const td_layout *layout, td_tile_fn *kernel, td_cpu_tile tile,
                          const void *const *inputs, uint32_t count, tile_sums *out)
{
    const size_t bytes = td_layout_planes(*layout).end * ROWS;
    memset(out, 0, tile.streams * count * sizeof(*out));
    for (size_t col = 0, at = 0; col < tile.cols; col += layout->block, at += bytes) {
        for (size_t s = 0; s < tile.streams; s++) {
            ROLLED
            for (size_t line = 0; line < bytes; line += LINE_BYTES)
                look_ahead(&tile, s, at + bytes + line, LINE_BYTES);
            add_expanded(layout, kernel, tile.weights[s] + at, col, inputs, count, out + s);
        }
    }
}

#endif
