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

/* The top bits of code `index`, from bit 0 up. Those of later codes lie above them. */
SPECIALISED words load_tops(const uint8_t *plane, uint32_t top_bits, size_t index, size_t v)
{
    const size_t bit = index * top_bits;
    return (words)load_u8(plane + bit / 8 * ROWS + v * LANES) >> (int)(bit % 8);
}

/* Four codes share a word of the low plane. Of their places in the book, the first and third go in
 * the halves of one word of `out`, and the second and fourth in those of the next. */
typedef uint32_t place_pairs[2][ROWS];

/* A place is a code's low byte with its top bits above. It takes eight codes at a time, since their
 * top bits fill whole bytes: two *fours*, of two pairs each. */
SPECIALISED void find_places(td_planes at, uint32_t codes, uint32_t top_bits, const uint8_t *block,
                             place_pairs *out)
{
    const uint32_t top_mask = (TD_BOOK_WORDS(top_bits) - 1) >> 8;
    ROLLED
    for (size_t eight = 0; eight < BLOCK_OCTETS * codes / 8; eight++) {
        const uint8_t *lows = block + at.low * ROWS + 2 * eight * LINE_BYTES;
        const uint8_t *tops = block + (at.mins + top_bits * eight) * ROWS;
        UNROLLED
        for (size_t n = 0; n < 4 * VECTORS; n++) {
            const size_t four = n / VECTORS / 2, pair = n / VECTORS % 2, v = n % VECTORS;
            const size_t first = 4 * four + pair;
            const words low = load_words(lows + four * LINE_BYTES + v * sizeof(words));
            const words top = load_tops(tops, top_bits, first, v) << 8 |
                              load_tops(tops, top_bits, first + 2, v) << 24;
            store_words(&out[2 * eight + four][pair][v * LANES],
                        (low >> (int)(8 * pair) & 0x00ff00ffU) | (top & top_mask * 0x01000100U));
        }
    }
}

/* The entries of four codes. Loading each into its lane is faster than a gather. Loads are then the
 * limit, which is why two places come with one. */
SPECIALISED void load_entries(const uint32_t *book, place_pairs places, size_t v, words out[4])
{
    UNROLLED
    for (size_t pair = 0; pair < 2; pair++) {
        words first = {0}, second = {0};
        UNROLLED
        for (size_t lane = 0; lane < LANES; lane++) {
            const uint32_t both = places[pair][v * LANES + lane];
            first[lane] = book[both & 0xffff];
            second[lane] = book[both >> 16];
        }
        out[pair] = first;
        out[pair + 2] = second;
    }
}

/* Of one of a slab's four octets. */
SPECIALISED words load_signs(td_planes at, uint32_t top_bits, const uint8_t *block, size_t slab,
                             size_t octet, size_t v)
{
    if (TD_HAS_SIGNS(top_bits)) {
        const words all =
            load_words(block + at.high * ROWS + slab * LINE_BYTES + v * sizeof(words));
        return all << (int)(3 - octet) & TD_SIGN_BITS;
    }
    const words tops = load_tops(block + (at.mins + 2 * slab) * ROWS, top_bits, octet, v);
    return (words)((ints)(tops << 28) >> 31) & TD_SIGN_BITS;
}

/* As td_layout_octet(), for all of a block's. */
SPECIALISED void load_octets(const uint32_t *restrict book, td_planes at, uint32_t codes,
                             uint32_t top_bits, const uint8_t *restrict block,
                             uint32_t *restrict out)
{
    _Alignas(LINE_BYTES) place_pairs places[2 * BLOCK_OCTETS / 4];
    find_places(at, codes, top_bits, block, places);
    ROLLED
    for (size_t slab = 0; slab < CODED_BLOCK / 32; slab++, out += 4 * ROWS) {
        ROLLED
        for (size_t v = 0; v < VECTORS; v++) {
            words entries[8];
            UNROLLED
            for (size_t four = 0; four < codes; four++)
                load_entries(book, places[slab * codes + four], v, entries + 4 * four);
            UNROLLED
            for (size_t octet = 0; octet < 4; octet++) {
                const words sizes =
                    codes == 1 ? entries[octet] : entries[2 * octet] | entries[2 * octet + 1] << 4;
                store_words(out + octet * ROWS + v * LANES,
                            sizes | load_signs(at, top_bits, block, slab, octet, v));
            }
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

/* `add_expanded` takes only the levels and the scale's shift from the layout. */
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
