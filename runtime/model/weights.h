/* A model's weights on one device. */
#ifndef TD_MODEL_WEIGHTS_H
#define TD_MODEL_WEIGHTS_H

#include "device/arena.h"
#include "model/model.h"

typedef struct td_weight {
    td_matrix matrix;
    td_span vector; /* f32: a norm's weights, or the matrix's bias if it has one */
} td_weight;

typedef struct td_weights {
    const td_model *model;
    td_arena arena; /* its `bytes` is what the weights take on the device */
    td_weight of[]; /* by td_role_index() */
} td_weights;

/* Lays the weights out for a device, which need not be open. */
tandem_status td_weights_plan(const td_model *model, const td_device_info *info, td_weights **out,
                              tandem_error *err);

/* Allocates them, and fills them a few megabytes at a time: the file is never in memory whole. */
tandem_status td_weights_load(td_weights *weights, td_device *dev, tandem_error *err);
void td_weights_destroy(td_weights *weights);

/* A tied output gives the embedding. */
const td_weight *td_weights_find(const td_weights *weights, td_role role, uint32_t layer);

#endif
