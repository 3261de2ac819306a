/* What a model asks of a GPU's kernels: all that the self-test and the tuner know of it. */
#ifndef TD_TUNING_NEEDS_H
#define TD_TUNING_NEEDS_H

#include "device/backend.h"
#include "model/model.h"

/* The shape of one MATMUL. */
typedef struct td_projection {
    const td_format *formats[TD_MAX_PARTS];
    uint32_t rows[TD_MAX_PARTS], cols;
    td_gate gate;
    uint32_t experts, picks; /* 0 if dense */
    bool input_per_pick;
} td_projection;

#define TD_PROJECTIONS 4U
#define TD_MAX_HEAD_SHAPES 4U

typedef struct td_needs {
    uint64_t formats; /* bit i: some matrix is in td_format_at(i) */
    /* Each shape of heads that some layer has. */
    uint32_t head_shapes;
    td_heads heads[TD_MAX_HEAD_SHAPES];

    uint32_t features;  /* each td_feature (reference/scenes.h) that some layer has */
    uint32_t functions; /* bit i: some ELEMENTWISE has td_function i */
    td_recurrent_spec delta_net, short_conv; /* of a layer with that mixer; else zero */

    /* Of the middle layer: into the mixer, out of it, gate and up, down. */
    td_projection projections[TD_PROJECTIONS];
} td_needs;

/* `quantize` is as in td_share. */
tandem_status td_needs_of(const td_model *model, const td_format *quantize,
                          const td_device_info *info, td_needs *out, tandem_error *err);

/* td_device_open() for kernels that have yet to prove themselves: every wait has a limit. */
tandem_status td_trial_open(const td_device_info *info, td_device **out, tandem_error *err);

/* For keys in the cache: the device, its driver, its limits, the variants that it may use and
 * their code. */
uint64_t td_device_hash(const td_device_info *info);

#endif
