#include "cpu/matmul.h"

#include <math.h>

#include "base/half.h"

#define LANES ((size_t)TD_CPU_TILE_ROWS)

static void quantise_block(const float *in, float inverse, float scale, td_q8_block *out)
{
    *out = (td_q8_block){.scale = scale};
    for (size_t i = 0; i < 32; i++) {
        int16_t *negated = &out->negated_sums[i / 16][i % 4 / 2];
        out->q[i] = (int8_t)(isnan(scale) ? 0 : lrintf(in[i] * inverse));
        *negated = (int16_t)(*negated - out->q[i]);
    }
}

void td_quantise(const float *restrict in, size_t count, size_t span, td_q8_block *restrict out)
{
    for (const float *end = in + count; in < end; in += span) {
        float max = 0, zero_or_nan = 0;
        for (size_t i = 0; i < span; i++) {
            max = fmaxf(max, fabsf(in[i]));
            zero_or_nan += in[i] * 0;
        }
        float inverse = max > TD_Q8_SMALLEST_MAX ? 127 / max : 0;
        for (size_t i = 0; i < span; i += 32, out++) {
            quantise_block(in + i, inverse, max / 127 + zero_or_nan, out);
            td_q8_derive_sums(out, (int16_t)(i ? out[-1].block_sums[1] : 0));
        }
    }
}

static uint32_t read_bits(const uint8_t *plane, size_t row, size_t i, uint32_t bits)
{
    if (!bits)
        return 0;
    uint32_t byte = plane[(TD_QUAD_WORD(i / 4, bits) * LANES + row) * 4 + i % 4];
    return byte >> TD_QUAD_SHIFT(i / 4, bits) & ((1U << bits) - 1);
}

static float load_float(const uint8_t *bytes)
{
    return td_f32_from_bits(td_load_u32(bytes));
}

static float plain_weight(const td_layout *layout, const uint8_t *tile, size_t row, size_t col)
{
    if (layout->kind == TD_LAYOUT_F32)
        return load_float(tile + (col * LANES + row) * 4);
    if (layout->kind == TD_LAYOUT_FP8) {
        const td_planes at = td_layout_planes(*layout);
        const uint8_t *block = tile + col / TD_FP8_BLOCK * at.end * LANES;
        size_t place = col % TD_FP8_BLOCK / 4 * 4 + col % 2 * 2 + col / 2 % 2;
        return load_float(block + 4 * row) *
               td_f32_from_e4m3((uint8_t)read_bits(block + at.low * LANES, row, place, 8));
    }
    uint16_t bits = td_load_u16(tile + (col / 2 * LANES + row) * 4 + col % 2 * 2);
    return layout->kind == TD_LAYOUT_F16 ? td_f32_from_f16(bits) : td_f32_from_bf16(bits);
}

/* Sixteen weights of a quantised row, from `col` on: each is scale * q - min. */
typedef struct run {
    float scale, min;
    int q[16];
} run;

/* Field `index` of a plane of bytes that hold several. */
static uint32_t read_field(const uint8_t *plane, size_t row, size_t index, uint32_t bits)
{
    return (uint32_t)plane[index * bits / 8 * LANES + row] >> index * bits % 8 & ((1U << bits) - 1);
}

static run read_coded_run(const td_layout *layout, const uint8_t *block, size_t row, size_t first)
{
    const td_planes at = td_layout_planes(*layout);
    uint32_t n = read_field(block + at.scales * LANES, row, first / layout->group, 4), signs = 0;
    run out = {.scale = td_f32_from_f16(td_load_u16(block + 2 * row)) * (float)(2 * n + 1) /
                        (float)(1U << layout->scale_shift)};
    if (TD_HAS_SIGNS(layout->top_bits))
        signs = td_load_u32(block + at.high * LANES + (first / 32 * LANES + row) * 4);

    for (size_t octet = first / 8; octet < first / 8 + 2; octet++) {
        uint16_t codes[2] = {0};
        for (size_t i = 0, code = octet * layout->codes; i < layout->codes; i++, code++)
            codes[i] =
                (uint16_t)(read_bits(block + at.low * LANES, row, code, 8) |
                           read_field(block + at.mins * LANES, row, code, layout->top_bits) << 8);
        uint32_t word = td_layout_octet(layout, codes, signs, octet % 4);
        for (uint32_t i = 0; i < 8; i++)
            out.q[octet % 2 * 8 + i] = td_layout_level(layout, td_octet_bits(word, i));
    }
    return out;
}

static float read_d(const td_layout *layout, const uint8_t *block, size_t row)
{
    if (layout->factors == TD_FACTORS_POWER)
        return td_f32_from_bits(TD_POWER_BITS(block[row]));
    if (layout->factors == TD_FACTORS_E4M3)
        return load_float(block) / (float)(1U << layout->scale_shift);
    return td_f32_from_f16(td_load_u16(block + 2 * row));
}

static run read_run(const td_layout *layout, const uint8_t *tile, size_t row, size_t col)
{
    td_planes at = td_layout_planes(*layout);
    const uint8_t *block = tile + col / layout->block * at.end * LANES;
    size_t first = col % layout->block;
    if (layout->codes)
        return read_coded_run(layout, block, row, first);

    run out = {.scale = read_d(layout, block, row)};
    if (layout->has_min)
        out.min = td_f32_from_f16(td_load_u16(block + at.dmin * LANES + 2 * row));
    if (layout->group) {
        size_t group = first / layout->group;
        uint8_t scale = block[(at.scales + group) * LANES + row];
        uint8_t min = layout->has_min ? block[(at.mins + group) * LANES + row] : 0;
        bool are_nibbles = layout->factors == TD_FACTORS_NIBBLES;
        if (layout->factors == TD_FACTORS_E4M3)
            out.scale *= td_f32_from_e4m3(scale);
        else
            out.scale *= (float)(are_nibbles ? scale & 15 : (int8_t)scale);
        out.min *= (float)(are_nibbles ? min >> 4 : min);
    }
    for (size_t i = 0; i < 16; i++) {
        uint32_t low = read_bits(block + at.low * LANES, row, first + i, layout->low_bits);
        uint32_t high = read_bits(block + at.high * LANES, row, first + i, layout->high_bits);
        out.q[i] = td_layout_level(layout, low | high << layout->low_bits);
    }
    return out;
}

void td_tile_decode_row(const td_layout *layout, const uint8_t *tile, uint32_t cols, uint32_t row,
                        float *out)
{
    if (layout->kind == TD_LAYOUT_F32) { /* an encoder looks up three rows for each token */
        for (size_t col = 0; col < cols; col++)
            out[col] = load_float(tile + (col * LANES + row) * 4);
        return;
    }
    if (layout->kind != TD_LAYOUT_QUANT) {
        for (size_t col = 0; col < cols; col++)
            out[col] = plain_weight(layout, tile, row, col);
        return;
    }
    for (size_t col = 0; col < cols; col += 16) {
        run weights = read_run(layout, tile, row, col);
        for (size_t i = 0; i < 16; i++)
            out[col + i] = weights.scale * (float)weights.q[i] - weights.min;
    }
}

void td_tile_plain(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                   uint32_t count, td_tile_sums *out)
{
    memset(out, 0, tile.streams * count * sizeof(*out));
    for (size_t col = 0; col < tile.cols; col++) {
        for (size_t n = 0; n < tile.streams * LANES; n++) {
            size_t stream = n / LANES, row = n % LANES;
            float weight = plain_weight(layout, tile.weights[stream], row, col);
            for (size_t i = 0; i < count; i++)
                out[stream + i][row] += weight * ((const float *)inputs[i])[col];
        }
    }
}

static float run_dot(const run *weights, const td_q8_block *input, size_t first)
{
    int dot = 0, sum = 0;
    for (size_t i = 0; i < 16; i++) {
        dot += weights->q[i] * input->q[first + i];
        sum += input->q[first + i];
    }
    return input->scale * (weights->scale * (float)dot - weights->min * (float)sum);
}

void td_tile_quantised(const td_layout *layout, td_cpu_tile tile, const void *const *inputs,
                       uint32_t count, td_tile_sums *out)
{
    memset(out, 0, tile.streams * count * sizeof(*out));
    for (size_t col = 0; col < tile.cols; col += 16) {
        for (size_t n = 0; n < tile.streams * LANES; n++) {
            size_t stream = n / LANES, row = n % LANES;
            run weights = read_run(layout, tile.weights[stream], row, col);
            for (size_t i = 0; i < count; i++)
                out[stream + i][row] +=
                    run_dot(&weights, (const td_q8_block *)inputs[i] + col / 32, col % 32);
        }
    }
}
