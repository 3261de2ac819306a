/* The f64 reference of every op, and how far a device may be from it.
 *
 * The ops of a program are judged in order. A value that passes enters the image as the device
 * gave it, so the next op is judged on the device's own inputs and errors do not add up. At the end
 * nothing else may have changed. docs/conformance.md gives the reason for each tolerance. */
#ifndef TD_REFERENCE_JUDGE_H
#define TD_REFERENCE_JUDGE_H

#include <math.h>

#include "reference/fixture.h"

/* Uploads the image, runs the program of those ops, and judges the result. */
void td_judge_step(td_fixture *fixture, td_program *program, const td_op *ops, size_t count);

/* Makes a program and judges two steps: with every list empty, and as the lists are. The trial is
 * skipped if it misses an isolated variant. */
td_program *td_judge_ops(td_fixture *fixture, td_op *ops, size_t count);

/* Judges a result that is already downloaded. */
void td_judge_result(td_fixture *fixture, const td_op *ops, size_t count);

/* Whether the device may round the factors of that op to `precision`. */
bool td_may_round(const td_device_info *info, td_op_kind op, td_precision precision);

/* The rest is for the references. */

typedef struct td_judge {
    td_fixture *fixture;
    const td_op *ops, *op, *end;
    const uint32_t *table, *records;
    uint32_t count; /* of the op's list */
} td_judge;

typedef struct td_written {
    const td_judge *judge;
    const char *name;
    float *image;
    const float *result; /* NULL if a later op overwrites it; the reference then stands in */
    size_t stride;
} td_written;

const float *td_judge_input(const td_judge *judge, td_rows rows, size_t row);
const float *td_judge_vector(const td_judge *judge, td_span span); /* NULL if it is absent */
td_written td_judge_output(const td_judge *judge, const char *name, td_rows rows);

/* Where `want` is NaN or infinite, either of those is right, and no number is. */
void td_expect(const td_written *out, size_t row, size_t col, double want, double tolerance);
void td_expect_anything(const td_written *out, size_t row, size_t col);

/* Notes the error, and says whether it is within the tolerance. NaN is not. */
bool td_is_near(td_fixture *fixture, double got, double want, double tolerance);
TD_PRINTF(2) _Noreturn void td_judge_fail(const td_judge *judge, const char *format, ...);

/* A few f32 operations, one of which may be a GPU's exp() or inverse square root. */
#define TD_FEW_ROUNDINGS 2e-6

/* Rounding to f16 moves a value by at most this share of it. */
#define TD_F16_ROUNDING 0x1p-11

/* The variance that rounding up to 32 values to int8 adds to each; 0 if they are held exactly. */
double td_int8_variance(const float *values, size_t count);

/* Sums of many independent roundings stay within this many deviations, but for 3 in 10^12. */
#define TD_DEVIATIONS 7

static inline double td_sigmoid_f64(double x)
{
    return 1 / (1 + exp(-x));
}

static inline double td_gelu_f64(double x)
{
    return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

typedef void td_judge_fn(const td_judge *judge);
td_judge_fn td_judge_embed, td_judge_matmul;
td_judge_fn td_judge_rope_kv, td_judge_attention, td_judge_merge;
td_judge_fn td_judge_norm, td_judge_route, td_judge_combine, td_judge_move, td_judge_sample;
td_judge_fn td_judge_elementwise, td_judge_sink, td_judge_conv, td_judge_delta_rule;
td_judge_fn td_judge_layer_norm;

#endif
