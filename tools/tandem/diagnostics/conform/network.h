/* A Llama model with random weights, as a GGUF file and as the values that the file holds. */
#ifndef TD_DIAGNOSTICS_CONFORM_NETWORK_H
#define TD_DIAGNOSTICS_CONFORM_NETWORK_H

#include "quant/format.h"
#include "reference/fixture.h"

#define CONFORM_MAX_LAYERS 80U
#define CONFORM_EPSILON 1e-5F
#define CONFORM_ROPE_BASE 10000.0F

/* How one layer attends. */
typedef struct conform_attention {
    td_heads heads;
    uint32_t window; /* 0: none */
    bool skips_rope;
} conform_attention;

typedef struct conform_shape {
    uint32_t layers, width, ffn_width, vocab, context;
    td_heads heads;
    uint32_t experts, picks;
    const char *format;
    const char *other_format; /* of V, the down projection and the output, if it differs */
    bool mixes_as_q4_k_m;     /* half of the layers have no `other_format` */
    bool is_tied;             /* the embedding is the output too */

    /* NULL, or each layer's, in place of `heads`. The file's settings cannot say that, so such a
     * model has to be opened with a spec of its own. */
    const conform_attention *attentions;
} conform_shape;

static inline conform_attention conform_attention_of(const conform_shape *shape, size_t layer)
{
    return shape->attentions ? shape->attentions[layer]
                             : (conform_attention){.heads = shape->heads};
}

typedef struct conform_layer {
    const float *attention_norm, *q, *k, *v, *out;
    const float *ffn_norm, *router, *gate, *up, *down;
} conform_layer;

/* A tensor of over a million weights repeats its first million, and has no values here. */
typedef struct conform_network {
    conform_shape shape;
    const float *embedding, *output_norm, *output;
    conform_layer layers[CONFORM_MAX_LAYERS];
} conform_network;

/* Writes the file to `descriptor`. */
const conform_network *conform_network_write(td_fixture *fixture, const conform_shape *shape,
                                             int descriptor);

#endif
