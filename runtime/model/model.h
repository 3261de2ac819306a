/* A spec, and the checkpoint's tensor for each role in it, checked against each other. */
#ifndef TD_MODEL_MODEL_H
#define TD_MODEL_MODEL_H

#include "model/spec.h"

typedef enum td_role {
    /* Of each layer. */
    TD_ROLE_MIXER_NORM,
    TD_ROLE_Q,
    TD_ROLE_K,
    TD_ROLE_V,
    TD_ROLE_MIXER_OUT,
    TD_ROLE_FFN_NORM,
    TD_ROLE_GATE,
    TD_ROLE_UP,
    TD_ROLE_DOWN,
    TD_LAYER_ROLES,

    /* Of the model; the layer is ignored. */
    TD_ROLE_EMBEDDING = TD_LAYER_ROLES,
    TD_ROLE_OUTPUT_NORM,
    TD_ROLE_OUTPUT,
    TD_ROLES,
} td_role;

typedef struct td_source {
    const td_tensor *weight; /* NULL only for an output that is tied to the embedding */
    const td_tensor *bias;   /* optional */
    bool is_vector;
} td_source;

typedef struct td_model {
    td_spec spec;
    size_t source_count;
    td_source sources[]; /* by td_role_index() */
} td_model;

static inline size_t td_role_index(td_role role, uint32_t layer)
{
    if (role >= TD_LAYER_ROLES)
        return role - TD_LAYER_ROLES;
    return TD_ROLES - TD_LAYER_ROLES + (size_t)layer * TD_LAYER_ROLES + role;
}

/* The model borrows the checkpoint, and is freed with td_free(). */
tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err);

#endif
