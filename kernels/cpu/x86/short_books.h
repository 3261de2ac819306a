/* With AVX-512, a book of up to 1,024 entries is packed to 16 bits each and held in registers,
 * where permutes look up 32 codes at once. That is several times faster than loads or gathers. */
#ifndef TD_CPU_X86_SHORT_BOOKS_H
#define TD_CPU_X86_SHORT_BOOKS_H

#include "cpu/vector/tile.h"

#define SHORT_BOOKS
#define MOST_SHORT_TOP_BITS 2U
#define PERMUTED_ENTRIES 64U

typedef struct short_book {
    _Alignas(LINE_BYTES) uint16_t entries[TD_BOOK_WORDS(MOST_SHORT_TOP_BITS)];
} short_book;

/* The upper half of an entry moves into the gaps of the lower: two bits of each nibble where an
 * octet has one code, and the high nibbles where it has two. */
static void pack_book(const td_layout *layout, short_book *out)
{
    const int shift = layout->codes == 1 ? 14 : 12;
    const size_t count =
        layout->top_bits <= MOST_SHORT_TOP_BITS ? TD_BOOK_WORDS(layout->top_bits) : 0;
    for (size_t i = 0; i < count; i++)
        out->entries[i] = (uint16_t)(layout->book[i] | layout->book[i] >> shift);
}

/* The entries of codes `index` and `index` + 2, in the halves of each row's lane. */
SPECIALISED shorts look_up_two(const short_book *book, td_planes at, uint32_t top_bits,
                               const uint8_t *block, size_t index)
{
    shorts low = (shorts)load_words(block + at.low * ROWS + index / 4 * LINE_BYTES);
    low = index % 2 ? low >> 8 : low;
    const size_t bit = index * top_bits; /* both codes' top bits are in one byte */
    const words tops = (words)load_u8(block + (at.mins + bit / 8) * ROWS);
    const words first_bits = (words){0} + ((1U | 1U << (16 + 2 * top_bits)) << bit % 8);

    __m512i found[TD_BOOK_WORDS(MOST_SHORT_TOP_BITS) / PERMUTED_ENTRIES];
    const size_t parts = TD_BOOK_WORDS(top_bits) / PERMUTED_ENTRIES;
    UNROLLED
    for (size_t i = 0; i < parts; i++) {
        const __m512i *from = (const __m512i *)book->entries + 2 * i;
        found[i] = _mm512_permutex2var_epi16(from[0], (__m512i)low, from[1]);
    }
    /* Each further bit of the codes halves the candidates. */
    UNROLLED
    for (uint32_t level = 0; level < 2 + top_bits; level++) {
        const __mmask32 is_set =
            level < 2
                ? _mm512_test_epi16_mask((__m512i)low, _mm512_set1_epi16((short)(64 << level)))
                : _mm512_test_epi16_mask((__m512i)(tops | tops << 16),
                                         (__m512i)(first_bits << (int)(level - 2)));
        const size_t left = parts >> (level + 1);
        UNROLLED
        for (size_t i = 0; i < left; i++)
            found[i] = _mm512_mask_blend_epi16(is_set, found[2 * i], found[2 * i + 1]);
    }
    return (shorts)found[0];
}

/* `lower` and `upper` have those halves of two octets. The first's are in the low half of a lane.
 */
SPECIALISED void store_two_octets(shorts lower, shorts upper, words signs, size_t first,
                                  size_t second, uint32_t *slab)
{
    const words a = ((words)lower & 0xffffU) | (words)upper << 16;
    const words b = (words)lower >> 16 | ((words)upper & ~0xffffU);
    store_words(slab + first * ROWS, a | (signs << (int)(3 - first) & TD_SIGN_BITS));
    store_words(slab + second * ROWS, b | (signs << (int)(3 - second) & TD_SIGN_BITS));
}

/* As td_layout_octet(), for all of a block's. Slabs go in twos, which hold whole bytes of top bits.
 */
SPECIALISED void permute_octets(const short_book *restrict book, td_planes at, uint32_t codes,
                                uint32_t top_bits, const uint8_t *restrict block,
                                uint32_t *restrict out)
{
    ROLLED
    for (size_t two = 0; two < 4; two++) {
        UNROLLED
        for (size_t n = 0; n < 4; n++) {
            const size_t slab = n / 2, half = n % 2;
            const words signs = load_words(block + at.high * ROWS + slab * LINE_BYTES);
            uint32_t *octets_out = out + (2 * two + slab) * 4 * ROWS;
            if (codes == 1) {
                const shorts both = look_up_two(book, at, top_bits, block, 4 * slab + half);
                store_two_octets(both & 0x3333, both >> 2 & 0x3333, signs, half, half + 2,
                                 octets_out);
                continue;
            }
            const shorts a = look_up_two(book, at, top_bits, block, 4 * n),
                         b = look_up_two(book, at, top_bits, block, 4 * n + 1);
            store_two_octets((a & 0x0f0f) | (b << 4 & 0xf0f0), (a >> 4 & 0x0f0f) | (b & 0xf0f0),
                             signs, 2 * half, 2 * half + 1, octets_out);
        }
        at.low += 8 * codes;
        at.mins += codes * top_bits;
        at.high += 8;
    }
}

#endif
