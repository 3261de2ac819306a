/* The references of NORM, COMBINE, MOVE_ROWS and SAMPLE. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "abi/noise.h"
#include "base/half.h"
#include "reference/judge.h"

/* GPUs' logarithms differ, so a draw may go to any token whose score is this near to the best. */
#define DRAW_SLACK 1e-4

void td_judge_norm(const td_judge *judge)
{
    const td_norm_op *norm = &judge->op->norm;
    const float *weight = td_fixture_image(judge->fixture, norm->weight);
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t row = 0; row < judge->count; row++) {
        const float *x = td_judge_input(judge, judge->op->in, row);
        if (norm->delta.span.buffer) {
            td_written in = td_judge_output(judge, "in", judge->op->in);
            const float *delta = td_judge_input(judge, norm->delta, row);
            for (size_t i = 0; i < norm->width; i++)
                td_expect(&in, row, i, (double)x[i] + delta[i],
                          0x1p-22 * (fabsf(x[i]) + fabsf(delta[i])));
        }
        for (size_t head = 0; head < TD_MAX(norm->heads, 1); head++, x += norm->width) {
            double squares = 0;
            for (size_t i = 0; i < norm->width; i++)
                squares += (double)x[i] * x[i];
            double scale = 1 / sqrt(squares / norm->width + norm->epsilon);
            for (size_t i = 0; i < norm->width; i++) {
                double want = x[i] * scale * weight[i];
                td_expect(&out, row, head * norm->width + i, want,
                          TD_FEW_ROUNDINGS * fmax(fabs(want), 0.1));
            }
        }
    }
}

static void expect_word(const td_judge *judge, const char *name, td_span span, size_t at,
                        uint32_t want)
{
    uint32_t got = ((const uint32_t *)td_fixture_result(judge->fixture, span))[at];
    if (got != want)
        td_judge_fail(judge, "%s, word %zu is %" PRIu32 ", not %" PRIu32, name, at, got, want);
    ((uint32_t *)td_fixture_image(judge->fixture, span))[at] = want;
}

void td_judge_combine(const td_judge *judge)
{
    const td_combine_op *combine = &judge->op->combine;
    const float *weights = td_fixture_image(judge->fixture, combine->weights);
    const float *in = td_judge_input(judge, judge->op->in, 0);
    td_written out = td_judge_output(judge, "out", judge->op->out);
    for (size_t row = 0; row < judge->count; row++) {
        for (size_t col = 0; col < combine->width; col++) {
            double sum = 0, size = 0;
            for (size_t p = row * combine->picks; p < (row + 1) * combine->picks; p++) {
                double term = (double)weights[p] * in[p * judge->op->in.stride + col];
                sum += term;
                size += fabs(term);
            }
            td_expect(&out, row, col, sum, 0x1p-23 * (combine->picks + 1) * size);
        }
    }
}

void td_judge_move(const td_judge *judge)
{
    const td_op *op = judge->op;
    td_written out = td_judge_output(judge, "out", op->out);
    for (size_t i = 0; i < judge->count; i++) {
        const uint32_t *record = judge->records + i * TD_MOVE_WORDS;
        bool has_records = judge->records != judge->table;
        size_t to = has_records ? record[TD_MOVE_TO] : i;
        const float *from = td_judge_input(judge, op->in, has_records ? record[TD_MOVE_FROM] : i);
        memcpy(out.image + to * out.stride, from, sizeof(float) * op->move.width);
        for (size_t col = 0; out.result && col < op->move.width; col++) {
            uint32_t got = td_f32_bits(out.result[to * out.stride + col]);
            if (got != td_f32_bits(from[col]))
                td_judge_fail(judge, "out, row %zu, column %zu is 0x%08x, not 0x%08x", to, col, got,
                              td_f32_bits(from[col]));
        }
    }
}

static double draw_score(const float *logits, const uint32_t *record, uint32_t token)
{
    double temperature = td_f32_from_bits(record[TD_SAMPLE_TEMPERATURE]);
    if (temperature == 0)
        return logits[token];
    return logits[token] / temperature +
           td_gumbel(record[TD_SAMPLE_KEY_LOW], record[TD_SAMPLE_KEY_HIGH], token);
}

static int likeliest_first(const void *left, const void *right)
{
    const float *a = *(const float *const *)left, *b = *(const float *const *)right;
    return *a > *b || (*a == *b && a < b) ? -1 : 1;
}

/* How many of the ranked tokens pass the filters, with top_p and min_p eased by a share. */
static size_t count_kept(const float *const *ranked, size_t count, const uint32_t *record,
                         double ease)
{
    double temperature = td_f32_from_bits(record[TD_SAMPLE_TEMPERATURE]);
    double top_p = td_f32_from_bits(record[TD_SAMPLE_TOP_P]) * (1 + ease);
    double min_p = td_f32_from_bits(record[TD_SAMPLE_MIN_P]) * (1 - ease), total = 0, before = 0;
    count = record[TD_SAMPLE_TOP_K] ? TD_MIN(count, record[TD_SAMPLE_TOP_K]) : count;
    for (size_t i = 0; i < count; i++)
        total += exp(((double)*ranked[i] - *ranked[0]) / temperature);
    for (size_t i = 0; i < count; i++) {
        double weight = exp(((double)*ranked[i] - *ranked[0]) / temperature);
        if (i > 0 && (weight < min_p || (top_p > 0 && before >= top_p * total)))
            return i;
        before += weight;
    }
    return count;
}

/* The right token; or `got`, if only rounding can tell the two apart. */
static uint32_t expected_draw(const float **ranked, const float *logits, uint32_t vocab,
                              const uint32_t *record, uint32_t got)
{
    for (uint32_t token = 0; token < vocab; token++) {
        if (!isfinite(logits[token]))
            return TD_NONE;
        ranked[token] = &logits[token];
    }
    bool is_warm = record[TD_SAMPLE_TEMPERATURE] != 0;
    size_t sure = vocab, possible = vocab;
    if (is_warm &&
        (record[TD_SAMPLE_TOP_K] || record[TD_SAMPLE_TOP_P] || record[TD_SAMPLE_MIN_P])) {
        qsort(ranked, vocab, sizeof(*ranked), likeliest_first);
        sure = count_kept(ranked, vocab, record, -DRAW_SLACK);
        possible = count_kept(ranked, vocab, record, DRAW_SLACK);
    }
    uint32_t want = 0;
    double best = -INFINITY;
    for (size_t i = 0; i < sure; i++) {
        uint32_t token = (uint32_t)(ranked[i] - logits);
        double score = draw_score(logits, record, token);
        want = score > best ? token : want;
        best = fmax(best, score);
    }
    for (size_t i = 0; is_warm && i < possible; i++) {
        if (ranked[i] - logits == got && draw_score(logits, record, got) >= best - DRAW_SLACK)
            return got;
    }
    return want;
}

/* Masked logits get the lowest float, and edited ones at least half of it. */
static void expect_steered(const td_judge *judge, const uint32_t *record, size_t row)
{
    td_written in = td_judge_output(judge, "in", judge->op->in);
    const float *logits = td_judge_input(judge, judge->op->in, row);
    const uint32_t *mask = judge->table + record[TD_SAMPLE_MASK_AT];
    for (uint32_t token = 0; record[TD_SAMPLE_MASK_AT] && token < judge->op->sample.vocab;
         token++) {
        if (!(mask[token / 32] >> token % 32 & 1) && isfinite(logits[token]))
            td_expect(&in, row, token, -FLT_MAX, 0);
    }
    const uint32_t *edit = judge->table + record[TD_SAMPLE_EDITS_AT];
    for (size_t i = 0; i < record[TD_SAMPLE_EDITS]; i++, edit += TD_EDIT_WORDS) {
        double x = logits[edit[TD_EDIT_TOKEN]], offset = td_f32_from_bits(edit[TD_EDIT_OFFSET]);
        if (!isfinite(x) || x == -FLT_MAX)
            continue;
        x *= pow(td_f32_from_bits(edit[TD_EDIT_PENALTY]), x > 0 ? -1 : 1);
        td_expect(&in, row, edit[TD_EDIT_TOKEN], fmin(fmax(x + offset, -FLT_MAX / 2), FLT_MAX),
                  TD_FEW_ROUNDINGS * fmin(fabs(x) + fabs(offset), FLT_MAX));
    }
}

void td_judge_sample(const td_judge *judge)
{
    const td_sample_op *sample = &judge->op->sample;
    const uint32_t *tokens = td_fixture_result(judge->fixture, sample->tokens);
    const float **ranked = td_fixture_alloc(judge->fixture, sample->vocab, sizeof(*ranked));
    for (size_t row = 0; row < judge->count; row++) {
        const uint32_t *record = judge->records + row * TD_SAMPLE_WORDS;
        if (record[TD_SAMPLE_SLOT] == TD_NONE)
            continue;
        if (sample->is_steered)
            expect_steered(judge, record, row);
        uint32_t want = expected_draw(ranked, td_judge_input(judge, judge->op->in, row),
                                      sample->vocab, record, tokens[row]);
        expect_word(judge, "tokens", sample->tokens, row, want);
        expect_word(judge, "slots", sample->slots, record[TD_SAMPLE_SLOT], want);
    }
}
