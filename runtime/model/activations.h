/* The rows that a model's ops pass on, and which of them each duty needs. */
#ifndef TD_MODEL_ACTIVATIONS_H
#define TD_MODEL_ACTIVATIONS_H

#include "model/spec.h"

typedef struct td_activations {
    td_rows residual, normed, delta, hidden;
    td_rows qkv, queries, attended;
    td_rows scores;                    /* the router's, for each expert */
    td_rows expert_hidden, expert_out; /* a row for each pick */
    td_span expert_map, expert_weights;
    td_rows logits;
    td_span scratch;
    td_span slots; /* each request's last sampled token */
} td_activations;

/* What a device does, as a set of bits; each names functions of graph.h. */
typedef enum td_duty {
    TD_DUTY_DENSE = 1,     /* embed, enter and leave */
    TD_DUTY_ATTENTION = 2, /* attend: from `qkv` to `attended` */
    TD_DUTY_EXPERTS = 4,   /* experts: from `normed` and `scores` to `delta` */
    TD_DUTY_HEAD = 8,      /* head */
    TD_DUTY_ALL = 15,
} td_duty;

#define TD_MAX_ACTIVATIONS 15U

/* Sizes `at` for steps of up to `rows` rows and for `samples` requests: sets every stride, and the
 * size of each span that the duties need. Lists those spans, for the caller to place, and returns
 * their number. */
size_t td_activations_list(const td_spec *spec, unsigned duties, uint32_t rows, uint32_t samples,
                           td_activations *at, td_span *spans[TD_MAX_ACTIVATIONS]);

#endif
