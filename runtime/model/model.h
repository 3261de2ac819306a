/* A spec, and where the checkpoint has each role's weights, checked against each other. */
#ifndef TD_MODEL_MODEL_H
#define TD_MODEL_MODEL_H

#include "model/segments.h"
#include "model/suppressed.h"

/* What multiplies a tensor of FP8 or NVFP4: a scale for each block of its matrices. */
typedef struct td_scales {
    const td_tensor *tensor; /* NULL: they are all 1 */
    uint32_t rows, cols;     /* of a block; with no rows, one block has all the matrices */
} td_scales;

/* Some rows of a tensor, which may hold other roles and experts too. In a vector, read "elements".
 */
typedef struct td_strip {
    const td_tensor *tensor;
    uint64_t first;
    uint32_t run, stride; /* they come `run` at a time, `stride` rows apart; 0: all together */
    bool is_transposed;   /* each of the tensor's matrices is; rows count as if it were not */
    td_scales scales;
} td_strip;

/* The tensor's row that is row `index` of the strip. */
static inline uint64_t td_strip_row(td_strip strip, uint64_t index)
{
    return strip.first + (strip.run ? index / strip.run * strip.stride + index % strip.run : index);
}

/* What turns a vector's stored values into those that the op takes. */
typedef enum td_decoding {
    TD_DECODING_NONE,
    TD_DECODING_PLUS_ONE,
    TD_DECODING_NEGATIVE_EXP,
    TD_DECODING_OVER_ROOT, /* of the vector's length */
} td_decoding;

typedef struct td_source {
    td_role role;
    uint32_t layer;
    uint32_t rows, cols, experts;
    const td_strip *matrices; /* by expert, all of one format; NULL for a vector */
    td_strip vector;          /* a vector's weights, or each expert's `rows` biases; or none */
    td_decoding decoding;
    const td_suppressed
        *suppressed; /* NULL, or what gives the output's biases in place of `vector` */
} td_source;

static inline uint64_t td_source_vector_floats(const td_source *source)
{
    if (!source->vector.tensor && !source->suppressed)
        return 0;
    return (uint64_t)source->rows * (source->matrices ? source->experts : source->cols);
}

typedef struct td_model {
    td_spec spec;
    td_graph graph;
    td_suppressed suppressed;
    const td_checkpoint *checkpoint;
    const char *path;
    size_t source_count;
    td_source sources[]; /* by td_role_index(); zero where a role is absent or an output tied */
} td_model;

/* The model borrows the checkpoint, and is freed with td_free(). */
tandem_status td_model_create(const td_checkpoint *checkpoint, td_model **out, tandem_error *err);

/* The same, with a family and a spec in place of those that the checkpoint's settings give. */
tandem_status td_model_create_as(const td_checkpoint *checkpoint, const td_family *family,
                                 const td_spec *spec, td_model **out, tandem_error *err);

/* Sets what follows from the layers: the spec's groups, and the graph. */
void td_model_derive(td_model *model);

static inline bool td_model_is_tied(const td_model *model)
{
    return !model->sources[td_role_index(TD_ROLE_OUTPUT, 0)].matrices;
}

#endif
