/* The arithmetic of CONV and DELTA_RULE; device/op.h says what each does. */
#ifndef TD_CPU_RECURRENT_H
#define TD_CPU_RECURRENT_H

#include <stddef.h>

/* out[c] = the sum over j < taps of weights[j][c] * rows[j][c], for c from `first` up to `end`. */
typedef void td_convolve_fn(const float *const *weights, const float *const *rows, size_t taps,
                            size_t first, size_t end, float *restrict out);

#define TD_DELTA_DIM 256U /* the largest */

/* What one row gives one value head. The query and the key are normalised. */
typedef struct td_delta_row {
    _Alignas(64) float query[TD_DELTA_DIM];
    float key[TD_DELTA_DIM], value[TD_DELTA_DIM];
    float decay;    /* multiplies the state */
    float strength; /* sigmoid(beta) */
    float *out;
} td_delta_row;

/* Some columns of one head's state. Each column is a recurrence of its own. */
typedef struct td_delta_state {
    const float *from;
    float *to; /* may be `from` */
    size_t key_dim, columns;
    size_t pitch; /* floats from one row of the matrix to the next */
} td_delta_state;

/* Takes the state through `count` rows, at least one. The bits are those of as many calls with
 * one row each. */
typedef void td_delta_rule_fn(const td_delta_state *state, const td_delta_row *rows, size_t count);

td_convolve_fn td_convolve;
td_delta_rule_fn td_delta_rule;

#endif
