#include "reference/matrix.h"

#include <math.h>

#include "quant/repack.h"

/* Which of a file block's nibbles hold d, and then dmin. */
typedef struct factor_places {
    size_t nibbles[8], count;
} factor_places;

/* Unpacking shows them. */
static factor_places find_factors(const td_format *format)
{
    factor_places places = {0};
    for (size_t at = 0; at < 2 * (size_t)format->file_block_bytes; at++) {
        uint8_t probe[TD_MAX_BLOCK] = {0};
        td_block block = {0};
        probe[at / 2] = at % 2 ? 16 : 1;
        format->unpack(probe, &block);
        uint32_t both = (block.d | (uint32_t)block.dmin << 16) & 0x11111111U;
        if (both) {
            places.nibbles[__builtin_ctz(both) / 4] = at;
            places.count++;
        }
    }
    return places;
}

/* Rounds towards zero. */
static uint8_t to_e4m3(float value)
{
    td_f16 half = td_f16_from_f32(value / 256);
    return (uint8_t)((half >> 8 & 0x80) | TD_MIN((half & 0x7fff) >> 7, 0x7e));
}

static void set_factors(const td_layout *layout, const factor_places *places, uint8_t *block,
                        float d, float dmin)
{
    uint32_t both = td_f16_from_f32(d) | (uint32_t)td_f16_from_f32(dmin) << 16;
    if (layout->factors == TD_FACTORS_POWER)
        both = td_f32_bits(d) >> 23;
    for (size_t i = 0; i < places->count; i++) {
        uint8_t *byte = block + places->nibbles[i] / 2;
        const size_t shift = places->nibbles[i] % 2 * 4;
        *byte = (uint8_t)((*byte & ~(15U << shift)) | (both >> 4 * i & 15) << shift);
    }
}

/* About the largest s * (q - zero) / 2^scale_shift. */
static float largest_product(const td_layout *layout)
{
    if (layout->codes) {
        int level = 0;
        for (uint32_t bits = 0; bits < 8; bits++)
            level = TD_MAX(level, td_layout_level(layout, bits));
        return (float)(32 * level >> layout->scale_shift);
    }
    uint32_t q_bits =
        layout->has_lookup ? 8 - layout->zero / 4 : TD_MIN(layout->low_bits + layout->high_bits, 8);
    uint32_t scale = !layout->group ? 1 : layout->factors == TD_FACTORS_NIBBLES ? 16 : 64;
    return (float)(scale << q_bits);
}

static void set_plain(const td_layout *layout, uint8_t *bytes, float value)
{
    uint16_t half = layout->kind == TD_LAYOUT_F16 ? td_f16_from_f32(value)
                                                  : (uint16_t)(td_f32_bits(value) >> 16);
    if (layout->kind == TD_LAYOUT_F32)
        memcpy(bytes, &value, sizeof(value));
    else if (layout->kind == TD_LAYOUT_FP8)
        *bytes = to_e4m3(value);
    else
        memcpy(bytes, &half, sizeof(half));
}

static void fill_blocks(td_fixture *fixture, const td_format *format, uint8_t *file, size_t bytes,
                        float magnitude)
{
    const td_layout *layout = &format->layout;
    const factor_places places = find_factors(format);
    const float largest_d = magnitude / largest_product(layout);
    for (size_t i = 0; i < bytes; i++)
        file[i] = (uint8_t)td_fixture_below(fixture, 256);
    for (uint8_t *block = file; block < file + bytes; block += format->file_block_bytes) {
        float d = td_fixture_uniform(fixture, largest_d);
        set_factors(layout, &places, block, d, td_fixture_uniform(fixture, largest_d));
        for (size_t i = 0; layout->factors == TD_FACTORS_E4M3 && i < 4; i++) /* NVFP4's scales */
            block[i] = to_e4m3(td_fixture_uniform(fixture, magnitude / 6));
    }
}

uint8_t *td_random_weights(td_fixture *fixture, const td_format *format, size_t count,
                           float magnitude)
{
    size_t bytes = td_format_bytes(format, count);
    uint8_t *file = td_fixture_alloc(fixture, bytes, 1);
    if (format->unpack) {
        fill_blocks(fixture, format, file, bytes, magnitude);
        return file;
    }
    for (size_t at = 0; at < bytes; at += format->layout.low_bits / 8)
        set_plain(&format->layout, file + at, td_fixture_uniform(fixture, magnitude));
    return file;
}

static float sum_of_block(const td_format *format, const uint8_t *block)
{
    float weights[TD_MAX_BLOCK], sum = 0;
    td_format_decode(format, block, format->layout.block, weights);
    for (size_t i = 0; i < format->layout.block; i++)
        sum += weights[i];
    return sum;
}

void td_centre_weights(const td_format *format, uint8_t *file, size_t count)
{
    const td_layout *layout = &format->layout;
    if (!layout->has_min)
        return;
    const factor_places places = find_factors(format);
    const size_t bytes = td_format_bytes(format, count);
    for (uint8_t *block = file; block < file + bytes; block += format->file_block_bytes) {
        td_block fields;
        format->unpack(block, &fields);
        const float d = td_f32_from_f16(fields.d);
        set_factors(layout, &places, block, 0, 1);
        const float per_dmin = sum_of_block(format, block);
        set_factors(layout, &places, block, d, 0);
        if (per_dmin != 0)
            set_factors(layout, &places, block, d, -sum_of_block(format, block) / per_dmin);
    }
}

uint8_t *td_uniform_weights(td_fixture *fixture, const td_format *format, size_t count,
                            uint8_t fill)
{
    const size_t bytes = td_format_bytes(format, count);
    const factor_places places = find_factors(format);
    uint8_t *file = memset(td_fixture_alloc(fixture, bytes, 1), fill, bytes);
    for (uint8_t *block = file; block < file + bytes; block += format->file_block_bytes) {
        if (format->layout.high_bits == 2) /* Q6_K: its scales are at their limit too */
            memset(block + places.nibbles[0] / 2 - 16, 0x80, 16);
        set_factors(&format->layout, &places, block, 0x1p-11F, 0x1p-12F);
    }
    return file;
}

static td_matrix lay_out(const td_fixture *fixture, const td_format *format, td_matrix_shape shape)
{
    const td_device_info *info = &fixture->dev->info;
    td_matrix m = {format->layout, shape.rows, shape.cols, TD_MAX(shape.experts, 1),
                   .tile_rows = info->tile_rows};
    uint64_t tiles = (uint64_t)td_matrix_tiles(&m) * m.experts;
    uint64_t most = shape.tiles_per_slice ? shape.tiles_per_slice
                                          : td_matrix_tiles_within(&m, info->max_binding_bytes);
    m.tiles_per_slice = (uint32_t)TD_MIN(tiles, TD_MAX(most, TD_DIV_UP(tiles, TD_MAX_SLICES)));
    return m;
}

uint64_t td_fixture_matrix_bytes(const td_fixture *fixture, const td_format *format,
                                 td_matrix_shape shape)
{
    td_matrix m = lay_out(fixture, format, shape);
    return (td_matrix_tiles(&m) * td_matrix_tile_bytes(&m) + sizeof(float) * m.rows) * m.experts +
           (uint64_t)(td_matrix_slices(&m) + 1) * (TD_SPAN_ALIGN + td_layout_book_bytes(&m.layout));
}

/* Gives each block a scale of its own, as another tensor would. Rows share theirs if they must. */
static void scale_blocks(td_fixture *fixture, const td_matrix *m, float largest, uint8_t *tiles,
                         float *values)
{
    const uint32_t blocks = m->cols / m->layout.block;
    for (size_t n = 0; n < (size_t)m->experts * blocks; n++) {
        const size_t expert = n / blocks, block = n % blocks;
        float scale = 0;
        for (uint32_t row = 0; row < m->rows; row++) {
            if (m->layout.kind == TD_LAYOUT_FP8 || row % m->tile_rows == 0)
                scale = largest * (0.75F + td_fixture_uniform(fixture, 0.25F));
            size_t tile = expert * td_matrix_tiles(m) + row / m->tile_rows;
            td_scale_block(&m->layout, tiles + tile * td_matrix_tile_bytes(m), m->tile_rows,
                           row % m->tile_rows, (uint32_t)block, scale);
            float *weights = values + (expert * m->rows + row) * m->cols + block * m->layout.block;
            for (size_t i = 0; i < m->layout.block; i++)
                weights[i] *= scale;
        }
    }
}

static void place_slices(td_fixture *fixture, td_matrix *m, const uint8_t *tiles)
{
    const size_t book_bytes = td_layout_book_bytes(&m->layout);
    for (uint32_t i = 0; i < td_matrix_slices(m); i++) {
        m->slices[i] =
            td_fixture_span(fixture, "weights", TD_MEMORY_WEIGHTS, td_matrix_slice_bytes(m, i));
        uint8_t *image = td_fixture_image(fixture, m->slices[i]);
        if (book_bytes)
            memcpy(image, m->layout.book, book_bytes);
        memcpy(image + book_bytes, tiles + (size_t)i * m->tiles_per_slice * td_matrix_tile_bytes(m),
               m->slices[i].size - book_bytes);
    }
}

const td_known_matrix *td_fixture_matrix(td_fixture *fixture, const td_format *format,
                                         td_matrix_shape shape, const uint8_t *file)
{
    td_known_matrix *known = td_fixture_alloc(fixture, 1, sizeof(*known));
    td_matrix *m = &known->matrix;
    *m = lay_out(fixture, format, shape);
    size_t each = (size_t)m->rows * m->cols, tile_bytes = td_matrix_tile_bytes(m);
    const float magnitude = 3 / sqrtf((float)m->cols);

    /* Stored weights that are about 1 have both normal and subnormal E4M3 floats among them. */
    const bool is_scaled = !file && td_format_takes_scales(format);
    if (!file)
        file = td_random_weights(fixture, format, each * m->experts, is_scaled ? 1 : magnitude);
    float *values = td_fixture_alloc(fixture, each * m->experts, sizeof(float));
    td_format_decode(format, file, each * m->experts, values);
    known->values = values;

    uint8_t *tiles = td_fixture_alloc(fixture, (size_t)td_matrix_tiles(m) * m->experts, tile_bytes);
    for (size_t e = 0; e < m->experts; e++)
        td_repack(format, file + td_format_bytes(format, e * each), m->rows, m->cols, m->tile_rows,
                  tiles + e * td_matrix_tiles(m) * tile_bytes);
    if (is_scaled)
        scale_blocks(fixture, m, magnitude, tiles, values);
    place_slices(fixture, m, tiles);
    return known;
}
