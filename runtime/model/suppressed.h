/* The tokens that a model's files say it must never write. Gemma 4 12B, for one, often ranks the
 * end of an image first in the middle of a sentence.
 *
 * They get a bias in the output's MATMUL, so every device samples as it does for any other model.
 */
#ifndef TD_MODEL_SUPPRESSED_H
#define TD_MODEL_SUPPRESSED_H

#include "model/config.h"

#define TD_MAX_SUPPRESSED 4096U

typedef struct td_suppressed {
    uint32_t count;
    uint32_t tokens[TD_MAX_SUPPRESSED];
} td_suppressed;

/* Ids beyond the vocabulary are left out. Faults go to `config`. */
void td_suppressed_read(td_config *config, uint32_t vocab, td_suppressed *out);

void td_suppressed_biases(const td_suppressed *suppressed, uint32_t vocab, float *out);

#endif
