/* The arithmetic of the ops that work on one row at a time; device/op.h says what each does. */
#ifndef TD_CPU_ROW_H
#define TD_CPU_ROW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `out` may be `in`. */
void td_rms_norm(const float *in, const float *weight, size_t width, float epsilon, float *out);

/* `angles` has a cosine and a sine for each of the `pairs`. */
void td_rotate(float *head, const float *angles, size_t pairs, bool split_halves);

float td_silu(float x);
float td_gelu(float x);

void td_route(const float *logits, uint32_t experts, uint32_t picks, bool renormalise,
              uint32_t *ids, float *weights);

uint32_t td_sample(const float *logits, uint32_t vocab, float temperature, uint32_t key_low,
                   uint32_t key_high);

#endif
