/* The buffers for the rows that a model's ops pass on, and their sizes. */
#ifndef TD_MODEL_ACTIVATIONS_H
#define TD_MODEL_ACTIVATIONS_H

#include "model/segments.h"

/* Every layer uses the same buffers, so a stride is that of the widest layer. It is the same on
 * every device. */
typedef struct td_activations {
    td_rows rows[TD_ACTIVATIONS];
    td_span expert_map, expert_weights; /* as ROUTE leaves them */
    td_span scratch;
    td_span arrivals; /* for ATTENTION of decodes; whoever passes it on must have zeroed it */

    /* The latest token that was drawn in each slot, which the next step may embed before the host
     * has seen it. As many spare places follow, for the outputs that draw no token. */
    td_span slots;
} td_activations;

/* The most floats that a row of an activation has in one layer. */
uint32_t td_activation_width(const td_spec *spec, uint32_t layer, td_activation activation);

/* Has every stride, and no span. */
td_activations td_activations_of(const td_spec *spec);

/* Grows the sizes of the spans to what a segment needs for `rows` rows and `slots` requests, which
 * is also how many outputs the head takes at once. The caller then places the spans. */
void td_activations_fit(td_activations *at, const td_spec *spec, const td_segment *segment,
                        uint32_t rows, uint32_t slots);

#define TD_ACTIVATION_SPANS (TD_ACTIVATIONS + 5)

/* Lists the spans that have a size, and returns their number. */
size_t td_activations_spans(td_activations *at, td_span *spans[TD_ACTIVATION_SPANS]);

/* For a span that holds `count` rows of each activation in a set, one activation after another: its
 * size, and where it has one of them. */
uint64_t td_packed_bytes(const td_activations *at, td_activation_set set, uint32_t count);
td_rows td_packed_rows(const td_activations *at, td_activation_set set, uint32_t count,
                       td_span span, td_activation activation);

#endif
