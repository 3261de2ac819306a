/* A coded tile times inputs of int8. A block at a time is *expanded* in the L1 cache to four
 * bits a weight, which is a layout that has a kernel. So all the inputs share the looking up of
 * codes, and that is compiled once, whatever their number. */
#ifndef TD_CPU_VECTOR_CODED_H
#define TD_CPU_VECTOR_CODED_H

#include "cpu/vector/tile.h"

#define CODED_BLOCK ((size_t)256)
#define BLOCK_OCTETS (CODED_BLOCK / 8)

/* It has d, a byte for the scale of each of up to 16 groups, and the octets. */
typedef struct expanded_block {
    _Alignas(LINE_BYTES) uint8_t unused[2 * ROWS]; /* so that the octets lie on whole cache lines */
    uint8_t bytes[(2 + 16 + CODED_BLOCK / 2) * ROWS];
} expanded_block;

/* A layout that is being expanded. */
typedef struct expander {
    const td_layout *layout;
    td_planes at;
#ifdef SHORT_BOOKS
    short_book book;
#endif
} expander;

static void start_expander(const td_layout *layout, expander *out)
{
    out->layout = layout;
    out->at = td_layout_planes(*layout);
#ifdef SHORT_BOOKS
    pack_book(layout, &out->book);
#endif
}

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

/* As td_layout_octet(), for all of a block's. Codes are put together and signs are set in vectors.
 * Between, entries are loaded singly, which is faster than a gather. */
SPECIALISED void load_octets(const uint32_t *restrict book, td_planes at, uint32_t codes,
                             uint32_t top_bits, const uint8_t *restrict block,
                             uint32_t *restrict out)
{
    /* Each one's place in the book, and above that the sign of the octet, if a code has it. */
    _Alignas(LINE_BYTES) uint16_t places[2 * BLOCK_OCTETS][ROWS][2];
    ROLLED
    for (size_t eight = 0; eight < BLOCK_OCTETS * codes / 8; eight++) {
        UNROLLED
        for (size_t n = 0; n < 8 * VECTORS; n++) {
            const size_t index = n / VECTORS, v = n % VECTORS;
            td_planes here = at;
            here.low += 8 * (uint32_t)eight;
            here.mins += top_bits * (uint32_t)eight;
            words code = load_codes(block, here, top_bits, index, v);
            if (!TD_HAS_SIGNS(top_bits))
                code = (code | code << 20) & (0x80000000U | (TD_BOOK_WORDS(top_bits) - 1));
            store_words(places[8 * eight + index][v * LANES], code);
        }
    }
    ROLLED
    for (size_t octet = 0; octet < BLOCK_OCTETS; octet++) {
        UNROLLED
        for (size_t row = 0; row < ROWS; row++) {
            uint32_t entry = book[places[octet * codes][row][0]];
            if (codes == 2)
                entry |= book[places[2 * octet + 1][row][0]] << 4;
            __asm__("" : "+r"(entry)); /* else the compiler makes a gather of it */
            out[octet * ROWS + row] = entry;
        }
    }
    ROLLED
    for (size_t slab = 0; slab < CODED_BLOCK / 32; slab++) {
        UNROLLED
        for (size_t n = 0; n < 4 * VECTORS; n++, out += LANES) {
            const size_t octet = n / VECTORS, v = n % VECTORS;
            const words signs =
                TD_HAS_SIGNS(top_bits)
                    ? load_words(block + at.high * ROWS + slab * LINE_BYTES + v * sizeof(words))
                          << (int)(3 - octet)
                    : (words)((ints)load_words(places[4 * slab + octet][v * LANES]) >> 31);
            store_words(out, load_words(out) | (signs & TD_SIGN_BITS));
        }
    }
}

SPECIALISED void expand_octets(const expander *from, uint32_t codes, uint32_t top_bits,
                               const uint8_t *block, void *out)
{
#ifdef SHORT_BOOKS
    if (top_bits <= MOST_SHORT_TOP_BITS) {
        permute_octets(&from->book, from->at, codes, top_bits, block, out);
        return;
    }
#endif
    load_octets(from->layout->book, from->at, codes, top_bits, block, out);
}

static void expand_block(const expander *from, const uint8_t *restrict block,
                         expanded_block *restrict room)
{
    typedef uint8_t row_bytes __attribute__((vector_size(ROWS)));
    uint8_t *out = room->bytes;
    memcpy(out, block, 2 * ROWS);
    out += 2 * ROWS;
    for (size_t byte = from->at.scales; byte < from->at.mins; byte++, out += 2 * ROWS) {
        row_bytes nibbles;
        memcpy(&nibbles, block + byte * ROWS, ROWS);
        const row_bytes first = (nibbles & 15) * 2 + 1, second = (nibbles >> 4) * 2 + 1;
        memcpy(out, &first, ROWS);
        memcpy(out + ROWS, &second, ROWS);
    }
    const uint32_t codes = from->layout->codes, top_bits = from->layout->top_bits;
    if (codes == 2 && top_bits == 0)
        expand_octets(from, 2, 0, block, out);
    else if (codes == 2)
        expand_octets(from, 2, 1, block, out);
    else if (top_bits == 0)
        expand_octets(from, 1, 0, block, out);
    else if (top_bits == 1)
        expand_octets(from, 1, 1, block, out);
    else if (top_bits == 2)
        expand_octets(from, 1, 2, block, out);
    else
        expand_octets(from, 1, 4, block, out);
}

/* `add_expanded` takes only the lookup table and the scale's shift from the layout. */
static void add_coded_tile(const td_layout *layout, td_tile_fn *add_expanded, td_cpu_tile tile,
                           const void *const *inputs, uint32_t count, td_tile_sums *out)
{
    expander coded;
    start_expander(layout, &coded);
    const size_t block_bytes = coded.at.end * ROWS;
    expanded_block room;
    const td_cpu_tile expanded = {{room.bytes}, .streams = 1, .cols = CODED_BLOCK};
    for (size_t col = 0, at = 0; col < tile.cols; col += CODED_BLOCK, at += block_bytes) {
        const void *from[TD_CPU_MAX_INPUTS];
        for (size_t i = 0; i < count; i++)
            from[i] = (const td_q8_block *)inputs[i] + col / 32;
        for (size_t s = 0; s < tile.streams; s++) {
            ROLLED
            for (size_t line = 0; line < block_bytes; line += LINE_BYTES)
                look_ahead(&tile, s, at + block_bytes + line, LINE_BYTES);
            expand_block(&coded, tile.weights[s] + at, &room);
            add_expanded(layout, expanded, from, count, out + s);
        }
    }
}

#endif
