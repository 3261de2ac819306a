/* The references of MATMUL and EMBED. */
#include <assert.h>
#include <math.h>

#include "reference/judge.h"
#include "reference/matrix.h"

/* Columns are taken in runs of this many, which share their scales. */
#define RUN 32U

/* Shares of a sum's *spread*: its size if each weight were the largest of its run and the signs
 * were random. f32 sums of up to 16,384 such terms, in any order, deviate by under 2^-19 of that.
 * Two factors in f16 deviate by 0.6 of a rounding, and weights are on average 0.6 of the largest.
 */
#define F32_SUMS 1e-5
#define F16_FACTORS (3 * TD_F16_ROUNDING)

/* IEEE 754 rounds each partial sum, by 0.43 * 2^-24 of it as a deviation. That outweighs F32_SUMS
 * only where long stretches of terms share a sign: if they then cancel, or are over 10,000. */
#define F32_PARTIAL_SUMS (TD_DEVIATIONS * 0.43 * 0x1p-24)

/* An input in BF16 is on a grid whose step is at most 2^-7 of it, and deviates by a step over the
 * root of 12. */
#define BF16_INPUTS (TD_DEVIATIONS * 0x1p-7 / sqrt(12))

/* Matrix units truncate where others round, so their error grows with the sum itself. */
#define TRUNCATED_SUMS 4e-5

/* No gate is steeper. */
#define GATE_SLOPE 1.13

typedef struct estimate {
    double value, tolerance;
} estimate;

typedef struct run {
    float largest, squares;
    float int8_variance; /* of an input */
} run;

typedef struct part {
    const td_known_matrix *known;
    const float *bias;
    const run *runs;
    bool rounds_to_f16, rounds_to_int8, rounds_to_bf16;
} part;

static void measure_runs(const float *values, size_t cols, run *runs)
{
    for (size_t col = 0; col < cols; col += RUN, runs++) {
        *runs = (run){0};
        for (size_t i = col; i < TD_MIN(col + RUN, cols); i++) {
            runs->largest = TD_MAX(runs->largest, fabsf(values[i]));
            runs->squares += values[i] * values[i];
        }
    }
}

/* The CPU may have one int8 scale for as many inputs as a block has weights. */
static void measure_input(const td_judge *judge, const float *x, run *runs)
{
    const td_matmul_op *matmul = &judge->op->matmul;
    size_t cols = matmul->parts[0].matrix->cols, block = RUN;
    for (size_t i = 0; judge->fixture->dev->info.kind == TD_DEVICE_CPU && i < matmul->part_count;
         i++)
        block = TD_MAX(block, matmul->parts[i].matrix->layout.block);
    measure_runs(x, cols, runs);
    double of_block = 0;
    for (size_t col = 0; col + RUN <= cols; col += RUN) {
        of_block = col % block ? of_block : td_int8_variance(x + col, block);
        runs[col / RUN].int8_variance = (float)fmax(of_block, td_int8_variance(x + col, RUN));
    }
}

static part read_part(const td_judge *judge, size_t index)
{
    const td_matmul_op *matmul = &judge->op->matmul;
    const td_matrix *m = matmul->parts[index].matrix;
    const td_device_info *info = &judge->fixture->dev->info;
    size_t rows = (size_t)m->rows * m->experts, each = TD_DIV_UP(m->cols, RUN);
    run *runs = td_fixture_alloc(judge->fixture, rows * each, sizeof(*runs));
    part p = {(const td_known_matrix *)m, .runs = runs};
    for (size_t row = 0; row < rows; row++) {
        if (td_known_row(p.known, row))
            measure_runs(td_known_row(p.known, row), m->cols, runs + row * each);
    }
    if (matmul->parts[index].bias.buffer)
        p.bias = td_fixture_image(judge->fixture, matmul->parts[index].bias);
    p.rounds_to_f16 = td_may_round(info, TD_OP_MATMUL, TD_PRECISION_F16);
    p.rounds_to_int8 =
        m->layout.kind == TD_LAYOUT_QUANT && td_may_round(info, TD_OP_MATMUL, TD_PRECISION_INT8);
    p.rounds_to_bf16 =
        m->layout.kind == TD_LAYOUT_BF16 && td_may_round(info, TD_OP_MATMUL, TD_PRECISION_BF16);
    return p;
}

static double dot(const float *a, const float *b, size_t count)
{
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        for (size_t lane = 0; lane < 4; lane++)
            sums[lane] += (double)a[i + lane] * b[i + lane];
    }
    for (; i < count; i++)
        sums[0] += (double)a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static estimate multiply(const part *p, size_t expert, size_t row, const float *x,
                         const run *x_runs)
{
    const td_matrix *m = &p->known->matrix;
    size_t at = expert * m->rows + row, count = TD_DIV_UP(m->cols, RUN);
    const float *weights = td_known_row(p->known, at);
    double sum = 0, partial_squares = 0, spread = 0, variance = 0;
    double bias = p->bias ? p->bias[at] : 0;
    for (size_t i = 0; i < count; i++) {
        const size_t col = i * RUN, terms = TD_MIN(RUN, m->cols - col);
        sum += dot(weights + col, x + col, terms);
        partial_squares += (double)terms * sum * sum;
        const run *w = &p->runs[at * count + i];
        double largest = p->rounds_to_f16 ? TD_MAX(w->largest, 0x1p-14) : w->largest;
        spread += largest * largest * x_runs[i].squares;
        variance += (double)w->squares * x_runs[i].int8_variance;
    }
    spread = sqrt(spread);
    double tolerance =
        fmax(F32_SUMS * (spread + fabs(sum)), F32_PARTIAL_SUMS * sqrt(partial_squares));
    tolerance += TD_FEW_ROUNDINGS * fabs(bias);
    if (p->rounds_to_f16)
        tolerance += F16_FACTORS * spread + TRUNCATED_SUMS * fabs(sum);
    if (p->rounds_to_int8)
        tolerance += TD_DEVIATIONS * sqrt(variance);
    if (p->rounds_to_bf16)
        tolerance += BF16_INPUTS * spread;
    return (estimate){sum + bias, tolerance};
}

static estimate apply_gate(td_gate kind, estimate a, estimate b)
{
    double x = a.value, gate = x * td_sigmoid_f64(x);
    if (kind == TD_GATE_GELU)
        gate = td_gelu_f64(x);
    if (kind == TD_GATE_CLAMPED) {
        if (!isfinite(a.value) || !isfinite(b.value))
            return (estimate){NAN, 0};
        x = fmin(x, TD_CLAMPED_GATE_LIMIT);
        gate = x * td_sigmoid_f64(TD_CLAMPED_GATE_SLOPE * x);
        b.value = fmax(fmin(b.value, TD_CLAMPED_GATE_LIMIT), -TD_CLAMPED_GATE_LIMIT) + 1;
    }
    double gate_tolerance = GATE_SLOPE * a.tolerance + TD_FEW_ROUNDINGS * fabs(x);
    return (estimate){gate * b.value,
                      gate_tolerance * (fabs(b.value) + b.tolerance) + fabs(gate) * b.tolerance};
}

void td_judge_matmul(const td_judge *judge)
{
    const td_matmul_op *matmul = &judge->op->matmul;
    part parts[TD_MAX_PARTS] = {read_part(judge, 0)};
    for (size_t i = 1; i < matmul->part_count; i++)
        parts[i] = read_part(judge, i);
    const uint32_t *map =
        matmul->expert_map.buffer ? td_fixture_image(judge->fixture, matmul->expert_map) : NULL;
    size_t cols = matmul->parts[0].matrix->cols, picks = td_matmul_outputs(matmul);
    run *runs = td_fixture_alloc(judge->fixture, TD_DIV_UP(cols, RUN), sizeof(*runs));
    td_written out = td_judge_output(judge, "out", judge->op->out);

    for (size_t row = 0; row < judge->count * picks; row++) {
        const float *x =
            td_judge_input(judge, judge->op->in, matmul->input_per_pick ? row : row / picks);
        size_t expert = map ? map[row] : 0, col = 0;
        measure_input(judge, x, runs);
        for (size_t i = 0; i < (matmul->gate ? 1 : matmul->part_count); i++) {
            assert(parts[i].known);
            const size_t height = matmul->parts[i].matrix->rows;
            for (size_t j = 0; j < height; j++) {
                if (!td_known_row(parts[i].known, expert * height + j)) {
                    td_expect_anything(&out, row, col++);
                    continue;
                }
                estimate want = multiply(&parts[i], expert, j, x, runs);
                if (matmul->gate && parts[1].known)
                    want = apply_gate(matmul->gate, want, multiply(&parts[1], expert, j, x, runs));
                td_expect(&out, row, col++, want.value, want.tolerance);
            }
        }
    }
}

/* A weight takes three roundings, which are shares of the largest in its block where it is a
 * difference. */
void td_judge_embed(const td_judge *judge)
{
    const td_embed_op *embed = &judge->op->embed;
    const td_matrix *m = embed->matrix;
    const uint32_t *slots = td_fixture_image(judge->fixture, embed->slots);
    run *runs = td_fixture_alloc(judge->fixture, TD_DIV_UP(m->cols, RUN), sizeof(*runs));
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t row = 0; row < judge->count; row++) {
        const uint32_t *record = judge->records + row * TD_EMBED_WORDS;
        size_t token = record[TD_EMBED_TOKEN] == TD_NONE ? slots[record[TD_EMBED_SLOT]]
                                                         : record[TD_EMBED_TOKEN];
        double scale = token < m->rows ? embed->scale : 0;
        const float *values = td_known_row((const td_known_matrix *)m, token < m->rows ? token : 0);
        measure_runs(values, m->cols, runs);
        for (size_t col = 0; col < m->cols; col++)
            td_expect(&out, row, col, scale * values[col],
                      0x1p-21 * fabs(scale) * runs[col / RUN].largest);
    }
}
