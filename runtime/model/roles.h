/* The roles that a model's tensors play, their shapes, and what files call them. */
#ifndef TD_MODEL_ROLES_H
#define TD_MODEL_ROLES_H

#include "model/spec.h"

/* The parts of one MATMUL, which files may fuse into one tensor, are neighbours. */
typedef enum td_role {
    /* Of each layer. */
    TD_ROLE_MIXER_NORM,
    TD_ROLE_Q,
    TD_ROLE_K,
    TD_ROLE_V,
    TD_ROLE_Q_NORM,
    TD_ROLE_K_NORM,
    TD_ROLE_MIXER_OUT,
    TD_ROLE_MIXER_POST_NORM,
    TD_ROLE_FFN_NORM,
    TD_ROLE_GATE,
    TD_ROLE_UP,
    TD_ROLE_DOWN,
    TD_ROLE_FFN_POST_NORM,
    TD_ROLE_ROUTER,
    TD_ROLE_EXPERT_GATE,
    TD_ROLE_EXPERT_UP,
    TD_ROLE_EXPERT_DOWN,
    TD_LAYER_ROLES,

    /* Of the model; the layer is ignored. */
    TD_ROLE_EMBEDDING = TD_LAYER_ROLES,
    TD_ROLE_OUTPUT_NORM,
    TD_ROLE_OUTPUT,
    TD_ROLES,
} td_role;

static inline size_t td_role_index(td_role role, uint32_t layer)
{
    if (role >= TD_LAYER_ROLES)
        return role - TD_LAYER_ROLES;
    return TD_ROLES - TD_LAYER_ROLES + (size_t)layer * TD_LAYER_ROLES + role;
}

static inline bool td_role_is_expert(td_role role)
{
    return role >= TD_ROLE_EXPERT_GATE && role <= TD_ROLE_EXPERT_DOWN;
}

/* False if layer `index` has no weights in that role. */
bool td_role_exists(const td_spec *spec, td_role role, uint32_t index);

/* A side of a tensor, and the setting that gives it; that is TD_KEYS for a side of 1. */
typedef struct td_side {
    uint32_t size;
    td_key key;
} td_side;

typedef struct td_role_shape {
    td_side cols, rows, experts;
} td_role_shape;

td_role_shape td_shape_of(const td_spec *spec, td_role role, uint32_t index);

/* One way of storing the roles from `first` to `last`, as the rows of one tensor in that order. */
typedef struct td_spelling {
    td_role first, last;

    /* After the layer's prefix. A '#' stands for an expert's number; without one, the tensor has a
     * matrix for each expert. A final '.' is followed by "weight" or "bias". */
    const char *name;
} td_spelling;

/* Steps through a role's spellings, the usual one first. `*cursor` starts at 0; NULL ends it. */
const td_spelling *td_spelling_next(const td_config *config, td_role role, size_t *cursor);

#endif
