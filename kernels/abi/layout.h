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
 * A weight is d * s * (q - zero) - dmin * m. With a lookup table, the four stored bits choose q
 * from its 16 signed bytes. Byte b of a word belongs to weight b of a quad (four neighbouring
 * weights), and successive quads fill a word's bytes from the lowest bit up, so one shift and mask
 * yields a quad.
 *
 * A plain layout has only the low plane, of floats, in blocks of one quad. Rows and columns that
 * pad a tile or a block are zero. Included by host and device code. */
#ifndef TD_ABI_LAYOUT_H
#define TD_ABI_LAYOUT_H

#define TD_LAYOUT_F32 0U
#define TD_LAYOUT_F16 1U
#define TD_LAYOUT_BF16 2U
#define TD_LAYOUT_QUANT 3U

/* How the factors are stored. The narrow forms are for formats that the wide one would swell by
 * over 5%. */
#define TD_FACTORS_WIDE 0U    /* as above */
#define TD_FACTORS_NIBBLES 1U /* no mins plane: a byte of scales is s | m << 4 */
#define TD_FACTORS_POWER 2U   /* d is one byte e, and stands for 2^(e - 128) */

/* The bits of that power as an f32. Below e = 2 it is subnormal. */
#define TD_POWER_BITS(e) ((e) < 2U ? ((e) + 1U) << 21 : ((e)-1U) << 23)

#define TD_QUAD_WORD(quad, bits) ((quad) * (bits) / 8U)
#define TD_QUAD_SHIFT(quad, bits) ((quad) * (bits) % 8U)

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
} td_layout;

/* Where each plane starts in a block, and the block's size, in bytes for a tile of one row. */
typedef struct td_planes {
    uint32_t dmin, scales, mins, low, high, end;
} td_planes;

static inline td_planes td_layout_planes(td_layout layout)
{
    uint32_t groups = layout.group ? layout.block / layout.group : 0;
    td_planes at;
    at.dmin = layout.kind != TD_LAYOUT_QUANT ? 0 : layout.factors == TD_FACTORS_POWER ? 1 : 2;
    at.scales = at.dmin + (layout.has_min ? 2 : 0);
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

/* q - zero, for a weight's stored bits. */
static inline int td_layout_level(const td_layout *layout, uint32_t bits)
{
    int q = layout->has_lookup      ? layout->lookup[bits]
            : layout->low_bits == 8 ? (int8_t)bits
                                    : (int)bits;
    return q - (int)layout->zero;
}
#endif

#endif
