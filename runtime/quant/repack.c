#include "quant/repack.h"

#include <math.h>

#include "base/arith.h"

/* Writes bits [shift, shift + bits) of each q as words that lie `pitch` bytes apart. */
static inline void pack_bits(const uint8_t *restrict q, uint32_t count, uint32_t shift,
                             uint32_t bits, uint8_t *restrict out, size_t pitch)
{
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    for (const uint8_t *end = q + count; q < end; out += pitch) {
        uint32_t word = 0;
        for (uint32_t at = 0; at < 8; at += bits, q += 4) {
            uint32_t quad;
            memcpy(&quad, q, sizeof(quad));
            word |= (quad >> shift & mask) << at;
        }
        memcpy(out, &word, sizeof(word));
    }
}

/* With a constant width the compiler unrolls the inner loop, which halves the time of a load. */
static void pack_plane(const uint8_t *restrict q, uint32_t count, uint32_t shift, uint32_t bits,
                       uint8_t *restrict out, size_t pitch)
{
    if (bits == 1)
        pack_bits(q, count, shift, 1, out, pitch);
    else if (bits == 2)
        pack_bits(q, count, shift, 2, out, pitch);
    else if (bits == 4)
        pack_bits(q, count, shift, 4, out, pitch);
    else if (bits)
        pack_bits(q, count, shift, 8, out, pitch);
}

static void pack_factors(const td_layout *layout, td_planes at, const td_block *block,
                         size_t tile_rows, size_t lane, uint8_t *out)
{
    if (layout->factors == TD_FACTORS_POWER)
        out[lane] = (uint8_t)block->d;
    else if (layout->factors == TD_FACTORS_E4M3)
        memcpy(out, &(float){1}, sizeof(float));
    else
        memcpy(out + 2 * lane, &block->d, 2);
    if (layout->has_min)
        memcpy(out + at.dmin * tile_rows + 2 * lane, &block->dmin, 2);

    for (size_t i = 0; i < at.mins - at.scales; i++)
        out[(at.scales + i) * tile_rows + lane] = block->scales[i];
    for (size_t i = 0; i < at.low - at.mins; i++) {
        int min = block->mins[i], both = block->scales[i] | min << 4;
        out[(at.mins + i) * tile_rows + lane] =
            (uint8_t)(layout->factors == TD_FACTORS_NIBBLES ? both : min);
    }
}

static void pack_coded_block(const td_layout *layout, td_planes at, const td_block *block,
                             size_t tile_rows, size_t lane, uint8_t *out)
{
    memcpy(out + 2 * lane, &block->d, 2);
    for (size_t i = 0; i < at.mins - at.scales; i++)
        out[(at.scales + i) * tile_rows + lane] =
            (uint8_t)(block->scales[2 * i] | block->scales[2 * i + 1] << 4);

    const uint16_t *code = block->codes;
    for (size_t byte = at.mins; byte < at.low; byte++) {
        int tops = 0;
        for (uint32_t shift = 0; shift < 8; shift += layout->top_bits)
            tops |= *code++ >> 8 << shift;
        out[byte * tile_rows + lane] = (uint8_t)tops;
    }
    for (size_t i = 0; i < at.high - at.low; i++)
        out[(at.low + i / 4 * 4) * tile_rows + 4 * lane + i % 4] = (uint8_t)block->codes[i];
    for (size_t i = 0; i < at.end - at.high; i += 4)
        memcpy(out + (at.high + i) * tile_rows + 4 * lane, &block->signs[i / 4], 4);
}

static void pack_block(const td_layout *layout, td_planes at, const td_block *block,
                       size_t tile_rows, size_t lane, uint8_t *out)
{
    pack_factors(layout, at, block, tile_rows, lane, out);
    pack_plane(block->q, layout->block, 0, layout->low_bits, out + at.low * tile_rows + 4 * lane,
               4 * tile_rows);
    pack_plane(block->q, layout->block, layout->low_bits, layout->high_bits,
               out + at.high * tile_rows + 4 * lane, 4 * tile_rows);
}

static void pack_quantised_row(const td_format *format, const uint8_t *source, uint32_t cols,
                               size_t tile_rows, size_t lane, uint8_t *out)
{
    const td_layout layout = format->layout;
    const td_planes at = td_layout_planes(layout);
    td_block block = {0};

    for (uint32_t col = 0; col < cols; col += layout.block) {
        format->unpack(source, &block);
        if (layout.codes)
            pack_coded_block(&layout, at, &block, tile_rows, lane, out);
        else
            pack_block(&layout, at, &block, tile_rows, lane, out);
        source += format->file_block_bytes;
        out += at.end * tile_rows;
    }
}

static void pack_fp8_row(const uint8_t *restrict source, uint32_t cols, size_t tile_rows,
                         size_t lane, uint8_t *restrict out)
{
    const size_t pitch = 4 * tile_rows;
    out += 4 * lane;
    for (const uint8_t *end = source + cols; source < end; out += pitch) {
        uint8_t *d = out;
        uint32_t carries = 0; /* adding 1 to a magnitude carries out of it only if it is NaN */
        for (size_t quad = 0; quad < TD_FP8_BLOCK / 4; quad++, source += 4) {
            uint32_t word = td_load_u32(source);
            carries |= (word & 0x7f7f7f7fU) + 0x01010101U;
            word = (word & 0xff0000ffU) | (word >> 8 & 0xff00U) | (word << 8 & 0xff0000U);
            out += pitch;
            memcpy(out, &word, sizeof(word));
        }
        memcpy(d, &(float){carries & 0x80808080U ? NAN : 1}, sizeof(float));
    }
}

static void pack_plain_row(const uint8_t *source, size_t bytes, size_t tile_rows, size_t lane,
                           uint8_t *out)
{
    size_t whole = bytes / 4 * 4;
    for (size_t at = 0; at < whole; at += 4)
        memcpy(out + at * tile_rows + 4 * lane, source + at, 4);
    if (whole < bytes)
        memcpy(out + whole * tile_rows + 4 * lane, source + whole, bytes - whole);
}

void td_repack(const td_format *format, const uint8_t *restrict source, uint32_t rows,
               uint32_t cols, uint32_t tile_rows, uint8_t *restrict tiles)
{
    size_t row_bytes = td_format_bytes(format, cols);
    size_t tile_bytes = td_layout_tile_bytes(format->layout, tile_rows, cols);

    for (uint32_t first = 0; first < rows; first += tile_rows, tiles += tile_bytes) {
        uint32_t lanes = TD_MIN(tile_rows, rows - first);
        if (lanes < tile_rows || cols % format->layout.block)
            memset(tiles, 0, tile_bytes);
        for (uint32_t lane = 0; lane < lanes; lane++, source += row_bytes) {
            if (format->unpack)
                pack_quantised_row(format, source, cols, tile_rows, lane, tiles);
            else if (format->layout.kind == TD_LAYOUT_FP8)
                pack_fp8_row(source, cols, tile_rows, lane, tiles);
            else
                pack_plain_row(source, row_bytes, tile_rows, lane, tiles);
        }
    }
}

void td_scale_block(const td_layout *layout, uint8_t *tile, uint32_t tile_rows, uint32_t row,
                    uint32_t block, float scale)
{
    uint8_t *d = tile + (size_t)block * td_layout_planes(*layout).end * tile_rows;
    if (layout->kind == TD_LAYOUT_FP8)
        d += row * sizeof(float);
    if (!isnan(td_f32_from_bits(td_load_u32(d))))
        memcpy(d, &scale, sizeof(scale));
}
