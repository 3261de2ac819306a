/* The arithmetic of the ops that work on one row at a time; device/op.h says what each does. */
#ifndef TD_CPU_ROW_H
#define TD_CPU_ROW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `out` may be `in`. A `weight` of NULL stands for ones. */
typedef void td_norm_fn(const float *in, const float *weight, size_t width, float epsilon,
                        float *out);

typedef void td_layer_norm_fn(const float *in, const float *delta, const float *weight,
                              const float *shift, size_t width, float epsilon, float *restrict out);

/* x = gate(x) * y, where the gate is SiLU or GELU. `count` is a multiple of 16. */
typedef void td_gate_fn(float *restrict x, const float *restrict y, size_t count, bool is_gelu);

typedef uint32_t td_sample_fn(const float *logits, uint32_t vocab, float temperature,
                              uint32_t key_low, uint32_t key_high);

/* These three are for filters and log-probabilities, and take no NaN. `count` is at least 1. */
typedef float td_largest_fn(const float *x, size_t count);

/* The sum of exp((x - largest) / temperature). */
typedef double td_exp_sum_fn(const float *x, size_t count, float largest, float temperature);

/* The first index from `from` on whose x is at least `floor`; else `count`. */
typedef size_t td_find_fn(const float *x, size_t from, size_t count, float floor);

td_norm_fn td_rms_norm;
td_layer_norm_fn td_layer_norm;
td_gate_fn td_apply_gate;
td_sample_fn td_sample;
td_largest_fn td_largest;
td_exp_sum_fn td_exp_sum;
td_find_fn td_find;

/* `angles` has a cosine and a sine for each of the `pairs`. */
void td_rotate(float *head, const float *angles, size_t pairs, bool split_halves);

#endif
