/* Rotary position embedding: a model's frequencies, and the angles of a position. */
#ifndef TD_MODEL_ROPE_H
#define TD_MODEL_ROPE_H

#include "model/spec.h"

/* A GGUF's own divisor for each frequency; it is how Llama 3's scaling is stored there. */
#define TD_ROPE_DIVISORS "rope_freqs.weight"

/* Fills the spec's rotation fields, once its sizes are read. */
void td_rope_read(const td_checkpoint *checkpoint, td_settings *s, td_spec *spec);

/* A cosine and a sine for each pair: `rotated_dim` floats. */
void td_rope_angles(const td_spec *spec, uint32_t position, float *out);

#endif
