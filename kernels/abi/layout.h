/* How a weight matrix lies in device memory. Kernels know these layouts and no file format.
 *
 * Rows are interleaved in tiles, as many to a tile as the device prefers (a multiple of 4). A tile
 * is a run of blocks along the columns, and a block a run of planes. Every element of a plane is
 * stored for each of the tile's rows before the next element:
 *
 *   d       f16           the block's scale
 *   dmin    f16           if `has_min`
 *   scales  i8 a group    if `group`, and never negative with `has_min`; else s = 1
 *   mins    u8 a group    if `group` and `has_min`; else m = 1
 *   low     32-bit words  `low_bits` of each q; with 8 they are signed
 *   high    32-bit words  `high_bits` more
 *
 * A weight is d * s * (q - zero) / 2^scale_shift - dmin * m. With a lookup table, the four stored
 * bits choose q from its 16 signed bytes. A lone bit stands for a q of 0 or 2. Byte b of a word
 * belongs to weight b of a quad (four neighbouring weights), and successive quads fill a word's
 * bytes from the lowest bit up, so one shift and mask yields a quad.
 *
 * A *coded* layout is one with a lookup table, made smaller. A word of its four-bit weights, an
 * *octet*, is not stored: it is the entry that a *code* chooses from the layout's *book*. Where
 * `codes` is 1, the entry's nibbles are at most 2. Where it is 2, each quad has a code, and the
 * second entry is shifted up by four bits. The planes after d are:
 *
 *   scales  4 bits a group        n, and s = 2n + 1
 *   mins    `top_bits` a code     its bits above the lowest eight
 *   low     32-bit words          its lowest eight bits
 *   high    a word for 32 weights each one's *sign*, the highest of its four bits; octet j has bit
 * j of every nibble
 *
 * Narrow fields fill a byte from the lowest bit up. With four top bits there is no high plane, and
 * the highest of them is the sign of the whole octet. Each slice of such a matrix has the book
 * before its tiles, since the tuned GPU kernels have no binding to spare for it.
 *
 * A plain layout has only the low plane, of floats, in blocks of one quad. FP8 has an f32 d, and
 * then E4M3 floats that it multiplies. A word has weights 0, 2, 1 and 3 of a quad, so that its even
 * bytes, or its odd ones, become a pair of neighbours in f16.
 *
 * Rows and columns that pad a tile or a block are zero. Included by host and device code. */
#ifndef TD_ABI_LAYOUT_H
#define TD_ABI_LAYOUT_H

#define TD_LAYOUT_F32 0U
#define TD_LAYOUT_F16 1U
#define TD_LAYOUT_BF16 2U
#define TD_LAYOUT_QUANT 3U
#define TD_LAYOUT_FP8 4U

#define TD_FP8_BLOCK 64U

/* How the factors are stored. The narrow forms are for formats that the wide one would swell by
 * over 5%. */
#define TD_FACTORS_WIDE 0U    /* as above */
#define TD_FACTORS_NIBBLES 1U /* no mins plane: a byte of scales is s | m << 4 */
#define TD_FACTORS_POWER 2U   /* d is one byte e, and stands for 2^(e - 128) */
#define TD_FACTORS_E4M3 3U    /* s is an E4M3 float; d is a byte a row, but one f32 for the tile */

/* The bits of that power as an f32. Below e = 2 it is subnormal. */
#define TD_POWER_BITS(e) ((e) < 2U ? ((e) + 1U) << 21 : ((e)-1U) << 23)

#define TD_QUAD_WORD(quad, bits) ((quad) * (bits) / 8U)
#define TD_QUAD_SHIFT(quad, bits) ((quad) * (bits) % 8U)
#define TD_LOW_SHIFT(low_bits) ((low_bits) == 1U ? 1U : 0U)

/* Two E4M3 floats, in the high bytes of a word's halves, as f16 that are 256 times smaller. NaN
 * counts as a number: a block that has one has a d of NaN. */
#define TD_FP8_AS_F16(word) (((word)&0x80008000U) | ((word) >> 1 & 0x3f803f80U))

#define TD_HAS_SIGNS(top_bits) ((top_bits) < 4U)
#define TD_BOOK_WORDS(top_bits) (TD_HAS_SIGNS(top_bits) ? 256U << (top_bits) : 2048U)
#define TD_SIGN_BITS 0x88888888U

#ifndef TD_DIALECT
#include <stdbool.h>
#include <stdint.h>

/* It has no padding, so it may be compared as bytes. */
typedef struct td_layout {
    uint32_t kind;
    uint32_t block; /* weights in a block; a multiple of 32 if quantised */
    uint32_t group; /* weights that share a scale inside a block: 16, 32 or 0 */
    uint32_t low_bits, high_bits;
    uint32_t zero;
    uint32_t has_min;
    uint32_t factors;
    uint32_t has_lookup;
    int8_t lookup[16];
    uint32_t scale_shift;
    uint32_t codes; /* for each octet: 1 or 2, or 0 if the layout is not coded */
    uint32_t top_bits;
    const uint32_t *book;
} td_layout;

/* Where each plane starts in a block, and the block's size, in bytes for a tile of one row. */
typedef struct td_planes {
    uint32_t dmin, scales, mins, low, high, end;
} td_planes;

static inline td_planes td_layout_planes(td_layout layout)
{
    uint32_t groups = layout.group ? layout.block / layout.group : 0;
    td_planes at = {0};
    if (layout.kind == TD_LAYOUT_FP8)
        at.dmin = 4;
    else if (layout.kind == TD_LAYOUT_QUANT)
        at.dmin = layout.factors == TD_FACTORS_POWER || layout.factors == TD_FACTORS_E4M3 ? 1 : 2;
    at.scales = at.dmin + (layout.has_min ? 2 : 0);
    if (layout.codes) {
        uint32_t codes = layout.block / 8 * layout.codes;
        at.mins = at.scales + groups / 2;
        at.low = at.mins + codes * layout.top_bits / 8;
        at.high = at.low + codes;
        at.end = at.high + (TD_HAS_SIGNS(layout.top_bits) ? layout.block / 8 : 0);
        return at;
    }
    at.mins = at.scales + (layout.factors == TD_FACTORS_NIBBLES ? 0 : groups);
    at.low = at.mins + (layout.has_min ? groups : 0);
    at.high = at.low + layout.block * layout.low_bits / 8;
    at.end = at.high + layout.block * layout.high_bits / 8;
    return at;
}

static inline uint64_t td_layout_tile_bytes(td_layout layout, uint32_t tile_rows, uint32_t cols)
{
    uint64_t blocks = ((uint64_t)cols + layout.block - 1) / layout.block;
    return blocks * td_layout_planes(layout).end * tile_rows;
}

static inline uint32_t td_layout_book_bytes(const td_layout *layout)
{
    return layout->codes ? 4 * TD_BOOK_WORDS(layout->top_bits) : 0;
}

/* Octet `index` of the four that share a word of signs, from its one or two codes. */
static inline uint32_t td_layout_octet(const td_layout *layout, const uint16_t *codes,
                                       uint32_t signs, uint32_t index)
{
    const uint32_t words = TD_BOOK_WORDS(layout->top_bits);
    uint32_t octet = layout->book[codes[0] % words];
    if (layout->codes == 2)
        octet |= layout->book[codes[1]] << 4;
    if (!TD_HAS_SIGNS(layout->top_bits))
        return octet | codes[0] / words * TD_SIGN_BITS;
    return octet | (signs << (3 - index) & TD_SIGN_BITS);
}

/* The four bits of an octet's weight. */
static inline uint32_t td_octet_bits(uint32_t octet, uint32_t weight)
{
    return octet >> (weight % 4 * 8 + weight / 4 * 4) & 15;
}

/* q - zero, for a weight's stored bits. */
static inline int td_layout_level(const td_layout *layout, uint32_t bits)
{
    int q = layout->has_lookup      ? layout->lookup[bits]
            : layout->low_bits == 8 ? (int8_t)bits
                                    : (int)(bits << TD_LOW_SHIFT(layout->low_bits));
    return q - (int)layout->zero;
}
#endif

#endif
