#include "cpu/matmul.h"

#include <math.h>

#include "base/half.h"

#define LANES ((size_t)TD_CPU_TILE_ROWS)

static void quantise_block(const float *in, float inverse, float scale, td_q8_block *out)
{
    *out = (td_q8_block){.scale = scale};
    int sum = 0;
    for (size_t i = 0; i < 32; i++) {
        int16_t *negated = &out->negated_sums[i / 16][i % 4 / 2];
        out->q[i] = (int8_t)(isnan(scale) ? 0 : lrintf(in[i] * inverse));
        *negated = (int16_t)(*negated - out->q[i]);
        sum += out->q[i];
    }
    out->sum = scale * (float)sum;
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
        for (size_t i = 0; i < span; i += 32)
            quantise_block(in + i, inverse, max / 127 + zero_or_nan, out++);
    }
}

static uint32_t read_bits(const uint8_t *plane, size_t row, size_t i, uint32_t bits)
{
    if (!bits)
        return 0;
    uint32_t byte = plane[(TD_QUAD_WORD(i / 4, bits) * LANES + row) * 4 + i % 4];
    return byte >> TD_QUAD_SHIFT(i / 4, bits) & ((1U << bits) - 1);
}

static float plain_weight(const td_layout *layout, const uint8_t *tile, size_t row, size_t col)
{
    if (layout->kind == TD_LAYOUT_F32) {
        float weight;
        memcpy(&weight, tile + (col * LANES + row) * 4, sizeof(weight));
        return weight;
    }
    uint16_t bits = td_load_u16(tile + (col / 2 * LANES + row) * 4 + col % 2 * 2);
    return layout->kind == TD_LAYOUT_F16 ? td_f32_from_f16(bits) : td_f32_from_bf16(bits);
}

/* Sixteen weights of a quantised row, from `col` on: each is scale * q - min. */
typedef struct run {
    float scale, min;
    int q[16];
} run;

static run read_run(const td_layout *layout, const uint8_t *tile, size_t row, size_t col)
{
    td_planes at = td_layout_planes(*layout);
    const uint8_t *block = tile + col / layout->block * at.end * LANES;
    size_t first = col % layout->block;

    run out = {.scale = layout->factors == TD_FACTORS_POWER
                            ? td_f32_from_bits(TD_POWER_BITS(block[row]))
                            : td_f32_from_f16(td_load_u16(block + 2 * row))};
    if (layout->has_min)
        out.min = td_f32_from_f16(td_load_u16(block + at.dmin * LANES + 2 * row));
    if (layout->group) {
        size_t group = first / layout->group;
        uint8_t scale = block[(at.scales + group) * LANES + row];
        uint8_t min = layout->has_min ? block[(at.mins + group) * LANES + row] : 0;
        bool are_nibbles = layout->factors == TD_FACTORS_NIBBLES;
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
                   uint32_t count, float out[][TD_CPU_TILE_ROWS])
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
                       uint32_t count, float out[][TD_CPU_TILE_ROWS])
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
