/* Rotary position embedding: frequencies, their scalings, and the angles of a position. */
#ifndef TD_MODEL_ROPE_H
#define TD_MODEL_ROPE_H

#include "model/spec.h"

/* Writes a position's *angles*: for each of the model's RoPEs in turn, a cosine and a sine for each
 * pair of dimensions, and then, if it scales queries, their factor and a zero that keeps the pairs
 * aligned. `is_long` picks LongRoPE's frequencies for a text beyond `short_context`. */
void td_rope_angles(const td_spec *spec, bool is_long, uint32_t position, float *out);

#define TD_MAX_ANGLE_FLOATS (TD_MAX_ROPES * (TD_MAX_HEAD_DIM + 2))

/* The number of floats in those, and where a group's start among them. */
uint32_t td_rope_angle_floats(const td_spec *spec);
uint32_t td_rope_offset(const td_spec *spec, uint32_t group);

/* A scaling as a divisor for each pair's frequency, over that of `theta` alone. */
typedef struct td_divisors {
    float of[TD_MAX_HEAD_DIM / 2];
} td_divisors;

typedef struct td_scaling {
    uint32_t rotated_dim;
    double theta, factor;
    double context; /* that the model had before it was stretched */

    /* Pairs that turn less than `slow_turns` times in that context are stretched by the factor,
     * those that turn more than `fast_turns` stay, and those between are blended. */
    double slow_turns, fast_turns;
} td_scaling;

td_divisors td_divisors_linear(double factor);
td_divisors td_divisors_llama3(const td_scaling *scaling);

/* With `whole_pairs`, the blend starts and ends on a pair. */
td_divisors td_divisors_yarn(const td_scaling *scaling, bool whole_pairs);

void td_rope_frequencies(const td_scaling *scaling, const td_divisors *divisors, float *out);

#endif
