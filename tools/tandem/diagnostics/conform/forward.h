/* A network's forward pass in f64, a token at a time. It follows the spec and the names of the
 * roles, and shares no arithmetic and no graph with the runtime. */
#ifndef TD_DIAGNOSTICS_CONFORM_FORWARD_H
#define TD_DIAGNOSTICS_CONFORM_FORWARD_H

#include "diagnostics/conform/network.h"

/* No width of a network here is greater, nor its context. */
#define CONFORM_MAX_WIDTH 512U

/* What a layer keeps of the text. */
typedef struct conform_memory {
    double *keys, *values; /* by position */
    double *conv_inputs;   /* likewise */
    double *states[2];     /* of a DeltaNet, after an even and an odd number of tokens */
} conform_memory;

typedef struct conform_sequence {
    const conform_network *net;
    uint32_t length; /* may be lowered by one, to take the latest token back */
    conform_memory layers[CONFORM_MAX_LAYERS];

    /* Of the latest token. */
    double logprobs[CONFORM_MAX_WIDTH];
    double route_margin; /* the least move of the logits that would pick other experts */

    /* The most by which a DeltaNet head's output is smaller than its terms would make it with
     * random signs. The norm that follows multiplies their errors by as much. */
    double cancellation;
} conform_sequence;

conform_sequence *conform_sequence_make(td_fixture *fixture, const conform_network *net);
void conform_sequence_add(conform_sequence *sequence, uint32_t token);

#endif
