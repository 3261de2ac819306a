/* How long one long text would take on a placement, for choosing between placements. The rates are
 * those of a typical PC with a card of that size, never measured ones: a placement must depend only
 * on the flags and the free memory, or `tandem plan` could not give it. */
#ifndef TD_PLACEMENT_ESTIMATE_H
#define TD_PLACEMENT_ESTIMATE_H

#include "layout/placement.h"

/* In a nanosecond: bytes read, and multiply-adds. */
typedef struct td_rates {
    double bytes, matrix_macs, attention_macs;
} td_rates;

/* What is the same for every placement of a model on some devices. */
typedef struct td_estimator {
    const td_spec *spec;
    td_rates gpu;
    td_weight_counts counts[TD_MAX_LAYERS];
    double dense_bytes[TD_MAX_LAYERS], expert_bytes[TD_MAX_LAYERS], head_bytes;
} td_estimator;

void td_estimator_init(td_estimator *estimator, const td_placement *placement);

typedef struct td_text {
    uint32_t tokens;
    uint32_t device_tokens; /* the latest, which the device pool holds */
    double cache_bytes;     /* of the GPU's memory, that it leaves for caching experts */
} td_text;

/* Reading all of it as a prompt. */
double td_estimate_prefill_ns(const td_estimator *estimator, const td_placement *placement,
                              td_text text);

/* Generating one more token. */
double td_estimate_decode_ns(const td_estimator *estimator, const td_placement *placement,
                             td_text text);

/* The fewest rows for which uploading the CPU's layers and experts takes less time than computing
 * them there; 0 if it has none. */
uint32_t td_estimate_stream_rows(const td_placement *placement);

#endif
