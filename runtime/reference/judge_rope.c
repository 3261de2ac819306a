/* The reference of ROPE_KV. */
#include <math.h>

#include "base/half.h"
#include "reference/judge.h"
#include "reference/pool.h"

/* A head, and how far f32 arithmetic may leave each of its values. */
typedef struct head {
    double values[TD_MAX_HEAD_DIM + 2], tolerance;
} head;

/* By the matrix itself, whose entry (i, j) is negative if i & j has an odd number of bits. */
static void hadamard(head *h, size_t dim)
{
    size_t run = 32;
    while (dim % run)
        run /= 2;
    head in = *h;
    for (size_t i = 0; i < dim; i++) {
        double sum = 0;
        for (size_t j = 0; j < run; j++)
            sum += (__builtin_parity((unsigned)(i & j)) ? -1 : 1) * in.values[i / run * run + j];
        h->values[i] = sum / sqrt((double)run);
    }
}

static head rotate(const td_rope_kv_op *rope, const float *in, const float *weights,
                   const float *angles)
{
    head h = {0};
    double squares = 0, *x = h.values;
    size_t dim = rope->heads.dim, pairs = rope->rotated_dim / 2;
    for (size_t d = 0; d < dim; d++)
        squares += (double)in[d] * in[d];
    for (size_t d = 0; d < dim; d++) {
        x[d] = weights ? (double)in[d] * weights[d] / sqrt(squares / (double)dim + rope->epsilon)
                       : in[d];
        h.tolerance = fmax(h.tolerance, TD_FEW_ROUNDINGS / 2 * fabs(x[d]));
    }
    for (size_t i = 0; i < pairs; i++) {
        size_t a = rope->split_halves ? i : 2 * i, b = rope->split_halves ? i + pairs : 2 * i + 1;
        double first = x[a], second = x[b];
        x[a] = first * angles[2 * i] - second * angles[2 * i + 1];
        x[b] = first * angles[2 * i + 1] + second * angles[2 * i];
    }
    if (rope->heads.kv_type == TD_KV_Q8_0)
        hadamard(&h, dim);
    return h;
}

/* The scale is the block's largest over 127, rounded up to the 8 bits of bf16. */
static double expect_scale(const td_judge *judge, const td_kv_place *kv_place, td_half half,
                           const head *h, size_t first, size_t place)
{
    double largest = 0;
    for (size_t d = first; d < TD_MIN(first + 32, kv_place->heads.dim); d++)
        largest = fmax(largest, fabs(h->values[d]));
    double scale =
        td_kv_place_scale(kv_place, td_fixture_result(judge->fixture, kv_place->head), half, first);
    double least = largest < 1e-30 ? 0 : (largest - h->tolerance) / 127 * (1 - 0x1p-22);
    if (!(scale >= least && scale <= (largest + h->tolerance) / 127 * (1 + 0x1p-7)))
        td_judge_fail(judge, "the %s's scale at place %zu, dimension %zu is %.9g, not %.9g",
                      half ? "value" : "key", place, first, scale, largest / 127);
    return scale;
}

/* Each element must be the nearest that the page can hold: truncation fails. A GPU may store a
 * subnormal f16 as zero. */
static void expect_stored(const td_judge *judge, size_t place, size_t kv_head, td_half half,
                          const head *h)
{
    const td_rope_kv_op *rope = &judge->op->rope_kv;
    td_kv_place kv_place = td_kv_place_at(&rope->pages, rope->heads, place, kv_head);
    const uint32_t *result = td_fixture_result(judge->fixture, kv_place.head);
    uint32_t *image = td_fixture_image(judge->fixture, kv_place.head);
    bool is_f16 = rope->heads.kv_type == TD_KV_F16;
    double scale = 0;
    for (size_t d = 0; d < (is_f16 ? rope->heads.dim : TD_ROUND_UP(rope->heads.dim, 4)); d++) {
        if (!is_f16 && d % 32 == 0) {
            scale = expect_scale(judge, &kv_place, half, h, d, place);
            image[td_kv_place_scale_word(&kv_place, d)] =
                result[td_kv_place_scale_word(&kv_place, d)];
        }
        double want = is_f16 ? fmax(-65504, fmin(65504, h->values[d])) : h->values[d];
        double got = td_kv_place_read(&kv_place, result, half, d);
        double rounding = !is_f16                ? 0.5001 * scale + 1e-30
                          : fabs(want) < 0x1p-14 ? 0x1p-14
                                                 : TD_F16_ROUNDING * fabs(want);
        if (!(fabs(got - want) <= rounding + h->tolerance))
            td_judge_fail(judge, "the %s at place %zu, head %zu, dimension %zu is %.9g, not %.9g",
                          half ? "value" : "key", place, kv_head, d, got, want);
        image[td_kv_place_word(&kv_place, half, d)] = result[td_kv_place_word(&kv_place, half, d)];
    }
}

void td_judge_rope_kv(const td_judge *judge)
{
    const td_rope_kv_op *rope = &judge->op->rope_kv;
    const size_t dim = rope->heads.dim;
    const float *weights =
        rope->norm_weights.buffer ? td_fixture_image(judge->fixture, rope->norm_weights) : NULL;
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t i = 0; i < judge->count; i++) {
        const uint32_t *record = judge->records + i * TD_KV_WORDS;
        const float *q = td_judge_input(judge, judge->op->in, record[TD_KV_ROW]);
        const float *k = q + rope->heads.count * dim, *v = k + rope->heads.kv_count * dim;
        float angles[TD_MAX_HEAD_DIM];
        memcpy(angles, judge->table + record[TD_KV_ANGLES_AT], sizeof(float) * rope->rotated_dim);
        for (size_t h = 0; h < rope->heads.count; h++) {
            head query = rotate(rope, q + h * dim, weights, angles);
            for (size_t d = 0; d < dim; d++)
                td_expect(&out, record[TD_KV_ROW], h * dim + d, query.values[d], query.tolerance);
        }
        for (size_t h = 0; record[TD_KV_APPEND] != TD_NONE && h < rope->heads.kv_count; h++) {
            head key = rotate(rope, k + h * dim, weights ? weights + dim : NULL, angles),
                 value = {0};
            for (size_t d = 0; d < dim; d++)
                value.values[d] = v[h * dim + d];
            expect_stored(judge, record[TD_KV_APPEND], h, TD_HALF_KEY, &key);
            expect_stored(judge, record[TD_KV_APPEND], h, TD_HALF_VALUE, &value);
        }
    }
}
