#include "reference/judge.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cpu/kernels.h"

bool td_may_round(const td_device_info *info, td_op_kind op, td_precision precision)
{
    if (info->kind == TD_DEVICE_CPU)
        return op == TD_OP_MATMUL &&
               (precision == TD_PRECISION_INT8 ||
                (precision == TD_PRECISION_BF16 && td_bf16_kernels_for(info->isa)));
    for (td_variant variant = 0; variant < TD_VARIANTS; variant++) {
        const td_variant_traits *traits = td_variant_traits_of(variant);
        if (info->variants & TD_VARIANT_BIT(variant) && traits->precision == precision &&
            (traits->op == op || traits->op == TD_OP_KINDS))
            return true;
    }
    return false;
}

double td_int8_variance(const float *values, size_t count)
{
    float largest = 0; /* GCC 12 for AArch64 crashes on this loop with a double */
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    double step = (double)largest / 127;
    int exponent;
    bool is_exact = frexp(step, &exponent) == 0.5;
    for (size_t i = 0; is_exact && i < count; i++)
        is_exact = values[i] / step == rint(values[i] / step);
    return is_exact ? 0 : step * step / 12;
}

bool td_is_near(td_fixture *fixture, double got, double want, double tolerance)
{
    double error = fabs(got - want);
    if (error > fixture->outcome->worst * tolerance && tolerance > 0 && isfinite(error))
        fixture->outcome->worst = error / tolerance;
    return error <= tolerance;
}

_Noreturn void td_judge_fail(const td_judge *judge, const char *format, ...)
{
    char text[256], place[32] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (judge->end - judge->ops > 1)
        snprintf(place, sizeof(place), " (op %td)", judge->op - judge->ops);
    td_fixture_end(judge->fixture, TD_VERDICT_WRONG, "%s%s: %s", td_op_name(judge->op->kind), place,
                   text);
}

const float *td_judge_input(const td_judge *judge, td_rows rows, size_t row)
{
    return td_fixture_row(judge->fixture, rows, row);
}

const float *td_judge_vector(const td_judge *judge, td_span span)
{
    return span.buffer ? td_fixture_image(judge->fixture, span) : NULL;
}

static bool is_same_span(td_span a, td_span b)
{
    return a.buffer == b.buffer && a.offset == b.offset;
}

td_written td_judge_output(const td_judge *judge, const char *name, td_rows rows)
{
    td_written out = {judge, name, td_fixture_image(judge->fixture, rows.span),
                      td_fixture_result(judge->fixture, rows.span), rows.stride};
    for (const td_op *later = judge->op + 1; later < judge->end; later++) {
        if (is_same_span(later->out.span, rows.span) ||
            (later->kind == TD_OP_NORM && later->norm.delta.span.buffer &&
             is_same_span(later->in.span, rows.span)))
            out.result = NULL;
    }
    return out;
}

void td_expect(const td_written *out, size_t row, size_t col, double want, double tolerance)
{
    size_t at = row * out->stride + col;
    bool is_right = true;
    if (out->result && isfinite(want))
        is_right = td_is_near(out->judge->fixture, out->result[at], want, tolerance);
    else if (out->result)
        is_right = !isfinite(out->result[at]);
    if (!is_right)
        td_judge_fail(out->judge, "%s, row %zu, column %zu is %.9g, not %.9g within %.2g",
                      out->name, row, col, out->result[at], want, tolerance);
    out->image[at] = out->result ? out->result[at] : (float)want;
}

void td_expect_anything(const td_written *out, size_t row, size_t col)
{
    size_t at = row * out->stride + col;
    if (out->result)
        out->image[at] = out->result[at];
}

void td_judge_result(td_fixture *fixture, const td_op *ops, size_t count)
{
    static td_judge_fn *const by_kind[TD_OP_KINDS] = {
        [TD_OP_EMBED] = td_judge_embed,
        [TD_OP_NORM] = td_judge_norm,
        [TD_OP_MATMUL] = td_judge_matmul,
        [TD_OP_ROPE_KV] = td_judge_rope_kv,
        [TD_OP_ATTENTION] = td_judge_attention,
        [TD_OP_MERGE] = td_judge_merge,
        [TD_OP_ROUTE] = td_judge_route,
        [TD_OP_COMBINE] = td_judge_combine,
        [TD_OP_MOVE_ROWS] = td_judge_move,
        [TD_OP_SAMPLE] = td_judge_sample,
        [TD_OP_ELEMENTWISE] = td_judge_elementwise,
        [TD_OP_LAYER_NORM] = td_judge_layer_norm,
        [TD_OP_SINK] = td_judge_sink,
        [TD_OP_CONV] = td_judge_conv,
        [TD_OP_DELTA_RULE] = td_judge_delta_rule,
    };
    for (const td_op *op = ops; op < ops + count; op++) {
        const uint32_t *table = td_fixture_image(fixture, op->table);
        td_judge judge = {fixture,
                          ops,
                          op,
                          ops + count,
                          table,
                          table + table[TD_LIST_AT(op->list)],
                          table[TD_LIST_COUNT(op->list)]};
        if (judge.count)
            by_kind[op->kind](&judge);
    }
    td_fixture_compare(fixture);
}

void td_judge_step(td_fixture *fixture, td_program *program, const td_op *ops, size_t count)
{
    td_ticket ticket = td_fixture_upload(fixture);
    td_fixture_must(fixture,
                    td_device_run(fixture->dev, program, ticket, &ticket, &fixture->outcome->why));
    td_fixture_download(fixture, ticket);
    td_judge_result(fixture, ops, count);
}

td_program *td_judge_ops(td_fixture *fixture, td_op *ops, size_t count)
{
    uint32_t lists[2 * TD_FIXTURE_LISTS],
        *directory = (uint32_t *)fixture->words.data + TD_LIST_AT(1);
    td_program *program = td_fixture_program(fixture, ops, count);
    if (td_fixture_misses_variant(fixture))
        td_fixture_end(fixture, TD_VERDICT_SKIPPED, TD_MISSES_VARIANT);
    memcpy(lists, directory, sizeof(lists));
    memset(directory, 0, sizeof(lists));
    td_judge_step(fixture, program, ops, count);
    memcpy(directory, lists, sizeof(lists));
    td_judge_step(fixture, program, ops, count);
    return program;
}
