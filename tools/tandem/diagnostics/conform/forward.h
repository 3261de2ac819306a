/* A network's forward pass in f64, a token at a time. It shares no code with the runtime. */
#ifndef TD_DIAGNOSTICS_CONFORM_FORWARD_H
#define TD_DIAGNOSTICS_CONFORM_FORWARD_H

#include "diagnostics/conform/network.h"

/* No width of a network here is greater, nor its context. */
#define CONFORM_MAX_WIDTH 512U

typedef struct conform_sequence {
    const conform_network *net;
    uint32_t length; /* may be lowered, to take tokens back */
    double *keys[CONFORM_MAX_LAYERS], *values[CONFORM_MAX_LAYERS];

    /* Of the latest token. */
    double logprobs[CONFORM_MAX_WIDTH];
    double route_margin; /* the least by which a picked expert's logit beat an unpicked one's */
} conform_sequence;

conform_sequence *conform_sequence_make(td_fixture *fixture, const conform_network *net);
void conform_sequence_add(conform_sequence *sequence, uint32_t token);

#endif
