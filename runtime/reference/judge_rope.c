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

/* The `weights` are optional. */
static head read_head(const td_rope_kv_op *rope, const float *in, bool is_normalised,
                      const float *weights)
{
    head h = {0};
    double squares = 0, dim = rope->heads.dim;
    for (size_t d = 0; d < rope->heads.dim; d++)
        squares += (double)in[d] * in[d];
    for (size_t d = 0; d < rope->heads.dim; d++) {
        h.values[d] = weights ? (double)in[d] * weights[d] : in[d];
        if (is_normalised)
            h.values[d] /= sqrt(squares / dim + rope->epsilon);
        if (isfinite(h.values[d]))
            h.tolerance = fmax(h.tolerance, TD_FEW_ROUNDINGS / 2 * fabs(h.values[d]));
    }
    return h;
}

static head value_of(const td_rope_kv_op *rope, const float *in)
{
    head h = read_head(rope, in, rope->normalises_values, NULL);
    if (!rope->normalises_values)
        h.tolerance = 0;
    return h;
}

static head rotate(const td_rope_kv_op *rope, const float *in, const float *weights,
                   const float *angles)
{
    head h = read_head(rope, in, weights != NULL, weights);
    double *x = h.values;
    size_t dim = rope->heads.dim, pairs = rope->rotated_dim / 2;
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
                           const head *h, size_t first)
{
    double largest = 0;
    for (size_t d = first; d < TD_MIN(first + 32, kv_place->heads.dim); d++)
        largest = fmax(largest, fabs(h->values[d]));
    double scale =
        td_kv_place_scale(kv_place, td_fixture_result(judge->fixture, kv_place->head), half, first);
    double least = largest < 1e-30 ? 0 : (largest - h->tolerance) / 127 * (1 - 0x1p-22);
    if (!(scale >= least && scale <= (largest + h->tolerance) / 127 * (1 + 0x1p-7)))
        td_judge_fail(judge, "the %s's scale at place %zu, dimension %zu is %.9g, not %.9g",
                      half ? "value" : "key", kv_place->token, first, scale, largest / 127);
    return scale;
}

/* Each element must be the nearest that the page can hold: truncation fails. A GPU may store a
 * subnormal f16 as zero. */
static void expect_stored(const td_judge *judge, const td_kv_place *kv_place, td_half half,
                          const head *h, size_t first, size_t end)
{
    const uint32_t *result = td_fixture_result(judge->fixture, kv_place->head);
    bool is_f16 = kv_place->heads.kv_type == TD_KV_F16;
    double scale = is_f16 ? 0 : expect_scale(judge, kv_place, half, h, first);
    for (size_t d = first; d < end; d++) {
        double want = h->values[d], got = td_kv_place_read(kv_place, result, half, d);
        double rounding = !is_f16                ? 0.5001 * scale + 1e-30
                          : fabs(want) < 0x1p-14 ? 0x1p-14
                                                 : TD_F16_ROUNDING * fabs(want);
        if (!(fabs(got - want) <= rounding + h->tolerance))
            td_judge_fail(judge, "the %s at place %zu, dimension %zu is %.9g, not %.9g",
                          half ? "value" : "key", kv_place->token, d, got, want);
    }
}

static void expect_spoilt(const td_judge *judge, const td_kv_place *kv_place, size_t first,
                          size_t end)
{
    const uint32_t *result = td_fixture_result(judge->fixture, kv_place->head);
    for (size_t d = first; d < end; d++) {
        float key = td_kv_place_read(kv_place, result, TD_HALF_KEY, d);
        float value = td_kv_place_read(kv_place, result, TD_HALF_VALUE, d);
        if (!isnan(key) || value != 0)
            td_judge_fail(judge, "place %zu, dimension %zu is not spoilt: key %.9g, value %.9g",
                          kv_place->token, d, key, value);
    }
}

/* Whether the dimensions of both stay below the limit, with the key moved by `slack`. */
static bool fits(const head *key, const head *value, size_t first, size_t end, double limit,
                 double slack)
{
    for (size_t d = first; d < end; d++) {
        if (!(fabs(key->values[d]) + slack < limit && fabs(value->values[d]) < limit))
            return false;
    }
    return true;
}

/* Dimensions are spoilt by the pair, or by the block. Rounding may take a key either way across the
 * limit. */
static void expect_token(const td_judge *judge, td_kv_place kv_place, const head *key,
                         const head *value)
{
    const uint32_t *result = td_fixture_result(judge->fixture, kv_place.head);
    uint32_t *image = td_fixture_image(judge->fixture, kv_place.head);
    bool is_f16 = kv_place.heads.kv_type == TD_KV_F16;
    size_t dim = TD_ROUND_UP(kv_place.heads.dim, is_f16 ? 2 : 4), step = is_f16 ? 2 : 32;
    double limit = is_f16 ? 65520 : 0x1p127;
    for (size_t first = 0; first < dim; first += step) {
        size_t end = TD_MIN(first + step, dim);
        double slack = key->tolerance;
        if (!isnan(td_kv_place_read(&kv_place, result, TD_HALF_KEY, first)))
            slack = -slack;
        if (fits(key, value, first, end, limit, slack)) {
            expect_stored(judge, &kv_place, TD_HALF_KEY, key, first, end);
            expect_stored(judge, &kv_place, TD_HALF_VALUE, value, first, end);
        } else {
            expect_spoilt(judge, &kv_place, first, end);
        }
    }
    for (size_t d = 0; d < dim; d++) {
        size_t of_key = td_kv_place_word(&kv_place, TD_HALF_KEY, d);
        size_t of_value = td_kv_place_word(&kv_place, TD_HALF_VALUE, d);
        size_t of_scales = td_kv_place_scale_word(&kv_place, d);
        image[of_key] = result[of_key];
        image[of_value] = result[of_value];
        if (!is_f16)
            image[of_scales] = result[of_scales];
    }
}

void td_judge_rope_kv(const td_judge *judge)
{
    const td_rope_kv_op *rope = &judge->op->rope_kv;
    const size_t dim = rope->heads.dim;
    const float *weights = td_judge_vector(judge, rope->norm_weights);
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t i = 0; i < judge->count; i++) {
        const uint32_t *record = judge->records + i * TD_KV_WORDS;
        const float *q = td_judge_input(judge, judge->op->in, record[TD_KV_ROW]);
        float angles[TD_MAX_HEAD_DIM + 1];
        memcpy(angles, judge->table + record[TD_KV_ANGLES_AT],
               sizeof(float) * (rope->rotated_dim + rope->scales_queries));
        double scale = rope->scales_queries ? angles[rope->rotated_dim] : 1;
        for (size_t h = 0; h < rope->heads.count; h++) {
            head query = rotate(rope, q + h * dim, weights, angles);
            for (size_t d = 0; d < dim; d++)
                td_expect(&out, record[TD_KV_ROW], h * dim + d, scale * query.values[d],
                          fabs(scale) * query.tolerance);
        }
        if (rope->source == TD_KV_BORROWED || record[TD_KV_APPEND] == TD_NONE)
            continue;
        const float *k = q + rope->heads.count * dim;
        const float *v = rope->source == TD_KV_FROM_KEYS ? k : k + rope->heads.kv_count * dim;
        for (size_t h = 0; h < rope->heads.kv_count; h++) {
            head key = rotate(rope, k + h * dim, weights ? weights + dim : NULL, angles);
            head value = value_of(rope, v + h * dim);
            expect_token(judge, td_kv_place_at(&rope->pages, rope->heads, record[TD_KV_APPEND], h),
                         &key, &value);
        }
    }
}
