/* Variations on a model, which itself never changes. Each borrows the original, is freed with
 * td_free(), and is NULL if memory runs out. */
#ifndef TD_PLACEMENT_MODEL_H
#define TD_PLACEMENT_MODEL_H

#include "model/model.h"

td_model *td_model_with_kv_type(const td_model *model, uint32_t kv_type);

/* Its first `layers` layers, as one group with no window and one RoPE: enough to measure what a
 * mean layer costs. It has no per-layer embeddings. One of the layers must attend. */
td_model *td_model_sample(const td_model *model, uint32_t layers);

#endif
