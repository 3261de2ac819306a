/* A model with random weights, as a GGUF file and as the values that the file holds. It is a Llama,
 * unless its shape varies that. */
#ifndef TD_DIAGNOSTICS_CONFORM_NETWORK_H
#define TD_DIAGNOSTICS_CONFORM_NETWORK_H

#include "model/names.h"
#include "quant/format.h"
#include "reference/fixture.h"

#define CONFORM_MAX_LAYERS 80U
#define CONFORM_ROPE_BASE 10000.0F

typedef struct conform_shape {
    uint32_t layers, width, ffn_width, vocab, context;
    td_heads heads;
    uint32_t experts, picks;
    const char *format;
    const char *other_format; /* of V, the down projection and the output, if it differs */
    bool mixes_as_q4_k_m;     /* half of the layers have no `other_format` */
    bool is_tied;             /* the embedding is the output too */

    /* NULL, or makes the Llama's spec into another. The file's settings cannot say that, so such a
     * model has to be opened with the network's own spec and family. */
    void (*vary)(td_spec *spec);
    bool has_biases; /* in attention, the routers and the experts */
} conform_shape;

/* A tensor of over a million weights repeats its first million, and has no values here. */
typedef struct conform_weights {
    const float *values, *biases;
    uint32_t rows, cols;
} conform_weights;

typedef struct conform_network {
    td_spec spec;
    conform_weights *weights; /* by td_role_index(); zero where a layer lacks the role */

    /* Has a name for every role. */
    td_family family;
    td_spelling spellings[TD_ROLES];
    char names[TD_ROLES][24];
} conform_network;

/* Writes the file to `descriptor`. */
const conform_network *conform_network_write(td_fixture *fixture, const conform_shape *shape,
                                             int descriptor);

#endif
