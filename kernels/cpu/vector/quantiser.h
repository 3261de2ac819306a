/* The kernel for td_quantise_fn. */
#ifndef TD_CPU_VECTOR_QUANTISER_H
#define TD_CPU_VECTOR_QUANTISER_H

typedef uint16_t quad_sums __attribute__((vector_size(16)));

/* Word i of the result is the sum of lanes i, i + 4 and so on, with its halves kept apart. */
SPECIALISED quad_sums fold_to_quad(words lanes)
{
    quad_sums parts[LANES / 4], sums = {0};
    memcpy(parts, &lanes, sizeof(lanes));
    UNROLLED
    for (size_t i = 0; i < LANES / 4; i++)
        sums += parts[i];
    return sums;
}

SPECIALISED void quantise_block(const float *in, float inverse, td_q8_block *out)
{
    words halves[2] = {{0}};
    UNROLLED
    for (size_t i = 0; i < 32; i += LANES) {
        ints q = round_floats(load_floats(in + i) * inverse);
        store_i8(out->q + i, q);
        halves[i / 16] -= (words)q;
    }
    const quad_sums sums = fold_to_quad((halves[0] & 0xffffU) | halves[1] << 16);
    UNROLLED
    for (size_t n = 0; n < 4; n++) {
        const size_t half = n / 2, pair = n % 2;
        out->negated_sums[half][pair] =
            (int16_t)(sums[4 * pair + half] + sums[4 * pair + 2 + half]);
    }
}

static void quantise(const float *restrict in, size_t count, size_t span, td_q8_block *restrict out)
{
    for (const float *end = in + count; in < end; in += span) {
        floats maxes = {0};
        ints is_spoilt = {0};
        for (size_t i = 0; i < span; i += LANES) {
            floats size = magnitude(load_floats(in + i));
            maxes = max_floats(maxes, size);
            is_spoilt |= ~(size < INFINITY);
        }
        const float max = any(is_spoilt) ? NAN : reduce_max(maxes);
        const float inverse = max > TD_Q8_SMALLEST_MAX ? 127 / max : 0;
        int16_t sum_before = 0;
        for (size_t i = 0; i < span; i += 32, out++) {
            out->scale = max / 127;
            quantise_block(in + i, inverse, out);
            td_q8_derive_sums(out, sum_before);
            sum_before = out->block_sums[1];
        }
    }
}

#endif
