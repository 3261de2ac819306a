#include "cpu/recurrent.h"

void td_convolve(const float *const *weights, const float *const *rows, size_t taps, size_t first,
                 size_t end, float *restrict out)
{
    for (size_t c = first; c < end; c++) {
        float sum = 0;
        for (size_t j = 0; j < taps; j++)
            sum += weights[j][c] * rows[j][c];
        out[c] = sum;
    }
}

static void take_row(const td_delta_state *state, const float *from, const td_delta_row *row)
{
    float recalled[TD_DELTA_DIM] = {0}, correction[TD_DELTA_DIM];
    for (size_t i = 0; i < state->key_dim; i++) {
        for (size_t c = 0; c < state->columns; c++)
            recalled[c] += row->key[i] * from[i * state->pitch + c];
    }
    for (size_t c = 0; c < state->columns; c++) {
        correction[c] = row->strength * (row->value[c] - row->decay * recalled[c]);
        row->out[c] = 0;
    }
    for (size_t i = 0; i < state->key_dim; i++) {
        for (size_t c = 0, at = i * state->pitch; c < state->columns; c++, at++) {
            state->to[at] = row->decay * from[at] + row->key[i] * correction[c];
            row->out[c] += row->query[i] * state->to[at];
        }
    }
}

void td_delta_rule(const td_delta_state *state, const td_delta_row *rows, size_t count)
{
    for (size_t t = 0; t < count; t++)
        take_row(state, t == 0 ? state->from : state->to, &rows[t]);
}
