/* The roles that a model's tensors play, and their shapes. names.h has what files call them. */
#ifndef TD_MODEL_ROLES_H
#define TD_MODEL_ROLES_H

#include "model/spec.h"

/* The parts of one MATMUL are neighbours. */
typedef enum td_role {
    TD_ROLE_NONE,

    /* Of each layer, in the order of their use. */
    TD_ROLE_MIXER_NORM,
    TD_ROLE_Q,
    TD_ROLE_K,
    TD_ROLE_V,
    TD_ROLE_ATTENTION_GATE,
    TD_ROLE_Q_NORM,
    TD_ROLE_K_NORM,
    TD_ROLE_SINKS,

    TD_ROLE_DELTA_Q,
    TD_ROLE_DELTA_K,
    TD_ROLE_DELTA_V,
    TD_ROLE_DELTA_GATE,
    TD_ROLE_DELTA_BETA,
    TD_ROLE_DELTA_ALPHA,
    TD_ROLE_CONV_IN, /* a short convolution's two gates, and then its input */
    TD_ROLE_CONV,
    TD_ROLE_DELTA_RATES,
    TD_ROLE_DELTA_BIASES,
    TD_ROLE_DELTA_NORM,

    TD_ROLE_MIXER_OUT, /* of attention */
    TD_ROLE_RECURRENT_OUT,
    TD_ROLE_MIXER_POST_NORM,
    TD_ROLE_MIXER_SUM_NORM, /* of an encoder; a LAYER_NORM's weight is followed by its shift */
    TD_ROLE_MIXER_SUM_SHIFT,
    TD_ROLE_FFN_NORM,
    TD_ROLE_GATE,
    TD_ROLE_UP,
    TD_ROLE_DOWN,
    TD_ROLE_DENSE_POST_NORM,

    TD_ROLE_SHARED_GATE,
    TD_ROLE_SHARED_UP,
    TD_ROLE_SHARED_DOWN,
    TD_ROLE_SHARED_LOGIT,
    TD_ROLE_ROUTER_NORM,
    TD_ROLE_ROUTER,
    TD_ROLE_EXPERTS_NORM,

    TD_ROLE_CHOICE_BIASES,
    TD_ROLE_EXPERT_SCALES,
    TD_ROLE_EXPERT_GATE,
    TD_ROLE_EXPERT_UP,
    TD_ROLE_EXPERT_DOWN,

    TD_ROLE_EXPERTS_POST_NORM,
    TD_ROLE_FFN_POST_NORM,
    TD_ROLE_FFN_SUM_NORM,
    TD_ROLE_FFN_SUM_SHIFT,
    TD_ROLE_TABLE_GATE,
    TD_ROLE_TABLE_OUT,
    TD_ROLE_TABLE_POST_NORM,
    TD_ROLE_FACTOR,
    TD_LAYER_ROLES,

    /* Of the model; the layer is ignored. */
    TD_ROLE_EMBEDDING = TD_LAYER_ROLES,
    TD_ROLE_TABLE,            /* each token's per-layer embeddings, side by side */
    TD_ROLE_TABLE_PROJECTION, /* of the embedding, to be normalised and added to those */
    TD_ROLE_TABLE_NORM,
    TD_ROLE_TOKEN_NORM, /* of an MTP head: before its JOIN, on the embedding */
    TD_ROLE_GIVEN_NORM, /* likewise, on the hidden row */
    TD_ROLE_JOIN,
    TD_ROLE_POSITIONS, /* of an encoder, as are the next three */
    TD_ROLE_TOKEN_TYPES,
    TD_ROLE_EMBEDDING_NORM,
    TD_ROLE_EMBEDDING_SHIFT,
    TD_ROLE_OUTPUT_NORM,

    /* Of the head. */
    TD_ROLE_OUTPUT,
    TD_ROLE_POOLER, /* of a classifier: a projection of the first row, which tanh follows */
    TD_ROLE_CLASSIFIER,
    TD_ROLES,
} td_role;

static inline size_t td_role_index(td_role role, uint32_t layer)
{
    if (role >= TD_LAYER_ROLES)
        return role - TD_LAYER_ROLES;
    return TD_ROLES - TD_LAYER_ROLES + (size_t)layer * TD_LAYER_ROLES + role;
}

/* Those of the EXPERTS segment, which may be on another device than the rest of the layer. */
static inline bool td_role_is_expert(td_role role)
{
    return role >= TD_ROLE_CHOICE_BIASES && role <= TD_ROLE_EXPERT_DOWN;
}

/* The others are *vectors*: a device holds them as f32, in the file's order. */
bool td_role_is_matrix(td_role role);

/* The weights of a plain RMS norm, which a DeltaNet's gated one is not. */
bool td_role_is_norm(td_role role);

/* Small matrices that choose or weigh whole results, so that an error in them costs far more than
 * their bytes. They are never quantised on loading. */
static inline bool td_role_is_sensitive(td_role role)
{
    return role == TD_ROLE_ROUTER || role == TD_ROLE_SHARED_LOGIT || role == TD_ROLE_DELTA_BETA ||
           role == TD_ROLE_DELTA_ALPHA || role == TD_ROLE_POSITIONS ||
           role == TD_ROLE_TOKEN_TYPES || role == TD_ROLE_POOLER || role == TD_ROLE_CLASSIFIER;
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

#endif
