#include "reference/matrix.h"

#include <math.h>

#include "quant/repack.h"

/* Where a file block has its d, which any dmin follows. Unpacking shows it. */
static size_t find_factors(const td_format *format)
{
    for (size_t at = 0;; at++) {
        uint8_t probe[2 * TD_MAX_BLOCK] = {0};
        td_block block = {0};
        probe[at] = 1;
        format->unpack(probe, &block);
        if (block.d)
            return at;
    }
}

static void set_factors(const td_layout *layout, uint8_t *factors, float d, float dmin)
{
    if (layout->factors == TD_FACTORS_POWER)
        *factors = (uint8_t)(td_f32_bits(d) >> 23);
    else
        memcpy(factors, (td_f16[]){td_f16_from_f32(d), td_f16_from_f32(dmin)},
               layout->has_min ? 4 : 2);
}

static void set_plain(const td_layout *layout, uint8_t *bytes, float value)
{
    uint16_t half = layout->kind == TD_LAYOUT_F16 ? td_f16_from_f32(value)
                                                  : (uint16_t)(td_f32_bits(value) >> 16);
    if (layout->kind == TD_LAYOUT_F32)
        memcpy(bytes, &value, sizeof(value));
    else
        memcpy(bytes, &half, sizeof(half));
}

uint8_t *td_random_weights(td_fixture *fixture, const td_format *format, size_t count,
                           float magnitude)
{
    const td_layout *layout = &format->layout;
    size_t bytes = td_format_bytes(format, count), factors = 0;
    uint8_t *file = td_fixture_alloc(fixture, bytes, 1);
    if (format->unpack) {
        for (size_t i = 0; i < bytes; i++)
            file[i] = (uint8_t)td_fixture_below(fixture, 256);
        uint32_t q_bits = layout->has_lookup ? 8 - layout->zero / 4
                                             : TD_MIN(layout->low_bits + layout->high_bits, 8);
        uint32_t largest_scale = !layout->group                          ? 1
                                 : layout->factors == TD_FACTORS_NIBBLES ? 16
                                                                         : 64;
        magnitude /= (float)(largest_scale << q_bits);
        factors = find_factors(format);
    }
    for (uint8_t *block = file; block < file + bytes; block += format->file_block_bytes) {
        float value = td_fixture_uniform(fixture, magnitude);
        if (format->unpack)
            set_factors(layout, block + factors, value, td_fixture_uniform(fixture, magnitude));
        else
            set_plain(layout, block, value);
    }
    return file;
}

uint8_t *td_uniform_weights(td_fixture *fixture, const td_format *format, size_t count,
                            uint8_t fill)
{
    size_t bytes = td_format_bytes(format, count), factors = find_factors(format);
    uint8_t *file = memset(td_fixture_alloc(fixture, bytes, 1), fill, bytes);
    for (uint8_t *block = file; block < file + bytes; block += format->file_block_bytes) {
        if (format->layout.high_bits == 2) /* Q6_K: its scales are at their limit too */
            memset(block + factors - 16, 0x80, 16);
        set_factors(&format->layout, block + factors, 0x1p-11F, 0x1p-12F);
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
                                          : info->max_binding_bytes / td_matrix_tile_bytes(&m);
    m.tiles_per_slice = (uint32_t)TD_MIN(tiles, TD_MAX(most, TD_DIV_UP(tiles, TD_MAX_SLICES)));
    return m;
}

uint64_t td_fixture_matrix_bytes(const td_fixture *fixture, const td_format *format,
                                 td_matrix_shape shape)
{
    td_matrix m = lay_out(fixture, format, shape);
    return (td_matrix_tiles(&m) * td_matrix_tile_bytes(&m) + sizeof(float) * m.rows) * m.experts +
           (uint64_t)(td_matrix_slices(&m) + 1) * TD_SPAN_ALIGN;
}

const td_known_matrix *td_fixture_matrix(td_fixture *fixture, const td_format *format,
                                         td_matrix_shape shape, const uint8_t *file)
{
    td_known_matrix *known = td_fixture_alloc(fixture, 1, sizeof(*known));
    td_matrix *m = &known->matrix;
    *m = lay_out(fixture, format, shape);
    size_t each = (size_t)m->rows * m->cols, tile_bytes = td_matrix_tile_bytes(m);
    if (!file)
        file = td_random_weights(fixture, format, each * m->experts, 3 / sqrtf((float)m->cols));
    float *values = td_fixture_alloc(fixture, each * m->experts, sizeof(float));
    td_format_decode(format, file, each * m->experts, values);
    known->values = values;

    uint8_t *tiles = td_fixture_alloc(fixture, (size_t)td_matrix_tiles(m) * m->experts, tile_bytes);
    for (size_t e = 0; e < m->experts; e++)
        td_repack(format, file + td_format_bytes(format, e * each), m->rows, m->cols, m->tile_rows,
                  tiles + e * td_matrix_tiles(m) * tile_bytes);
    for (uint32_t i = 0; i < td_matrix_slices(m); i++) {
        m->slices[i] = td_fixture_span(fixture, "weights", TD_MEMORY_WEIGHTS,
                                       td_matrix_slice_tiles(m, i) * tile_bytes);
        memcpy(td_fixture_image(fixture, m->slices[i]),
               tiles + (size_t)i * m->tiles_per_slice * tile_bytes, m->slices[i].size);
    }
    return known;
}
