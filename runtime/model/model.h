/* A spec, and where the checkpoint has each role's weights, checked against each other. */
#ifndef TD_MODEL_MODEL_H
#define TD_MODEL_MODEL_H

#include "model/segments.h"

/* Consecutive rows of a tensor, which may hold other roles and experts too. */
typedef struct td_strip {
    const td_tensor *tensor;
    uint64_t first; /* a row of a matrix; an element of a vector */
} td_strip;

typedef struct td_source {
    td_role role;
    uint32_t layer;
    uint32_t rows, cols, experts;
    const td_strip *matrices; /* by expert, all of one format; NULL for a norm */
    td_strip vector;          /* a norm's `cols` weights or a matrix's `rows` biases; or none */
} td_source;

typedef struct td_model {
    td_spec spec;
    td_graph graph;
    const char *path;
    float norm_offset; /* to be added to the stored weights of every norm */
    size_t source_count;
    td_source sources[]; /* by td_role_index(); zero where a role is absent or an output tied */
} td_model;

/* The model borrows the checkpoint, and is freed with td_free(). */
tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err);

/* The same, with a spec in place of the one that the checkpoint's settings describe. */
tandem_status td_model_create_as(const td_checkpoint *checkpoint, const td_spec *spec,
                                 td_model **out, tandem_error *err);

/* Sets what follows from the layers: the spec's groups, and the graph. */
void td_model_derive(td_model *model);

static inline bool td_model_is_tied(const td_model *model)
{
    return !model->sources[td_role_index(TD_ROLE_OUTPUT, 0)].matrices;
}

#endif
