/* A model's weights, or a share of them, on one device. */
#ifndef TD_WEIGHTS_WEIGHTS_H
#define TD_WEIGHTS_WEIGHTS_H

#include "base/progress.h"
#include "device/arena.h"
#include "model/model.h"

/* Which weights a device holds. Zero is none. */
typedef struct td_share {
    uint32_t first_layer, end_layer; /* all but the experts of these; routers are included */
    uint32_t first_expert_layer, end_expert_layer;
    bool embedding;
    bool
        table; /* of per-layer embeddings; what is projected onto those goes with the first layer */
    bool head; /* the final norm and the output, which may be the embedding */
    bool attends; /* the Q/K norms of every layer: all that a device needs to attend for others */

    /* NULL, or the format that 16- and 32-bit matrices are converted to while they load. Sensitive
     * ones (model/roles.h) and those whose rows are not whole blocks stay as they are, and the
     * output keeps 8 bits. */
    const td_format *quantize;
} td_share;

td_share td_share_all(const td_spec *spec);

/* The format that a user's "q8_0" or "q4_0" names, in either case; NULL for NULL. */
tandem_status td_quantize_format(const char *name, const td_format **out, tandem_error *err);

/* What a share takes on any device, without the padding of tiles and spans. */
uint64_t td_share_bytes(const td_model *model, const td_share *share);

typedef struct td_weight {
    td_matrix matrix;
    const td_format *format; /* of the matrix; NULL if the device does not hold one */

    /* f32: a vector's weights, or the matrix's biases if it has one. TD_ROLE_Q_NORM's also holds
     * the weights for K, as ROPE_KV takes them. */
    td_span vector;
} td_weight;

typedef struct td_weights {
    const td_model *model;
    td_arena arena; /* its `bytes` is what the weights take on the device */

    /* For an MTP head: the weights on this device of the model that it follows, whose embedding and
     * output it uses. */
    const struct td_weights *lender;
    td_weight of[]; /* by td_role_index() */
} td_weights;

/* Lays a share out for a device, which need not be open. Fails if it asks to quantise a model that
 * has nothing to convert. */
tandem_status td_weights_plan(const td_model *model, const td_device_info *info,
                              const td_share *share, td_weights **out, tandem_error *err);

/* Allocates them, and fills them in small chunks, on several threads: the file is never in memory
 * whole. `progress` may be NULL. */
tandem_status td_weights_load(td_weights *weights, td_device *dev, td_progress *progress,
                              tandem_error *err);
void td_weights_destroy(td_weights *weights);

/* A tied output gives the embedding. A role that the device does not hold gives zeros. */
const td_weight *td_weights_find(const td_weights *weights, td_role role, uint32_t layer);

#endif
