/* The forward pass of whole texts on one device, and all the memory that it takes. */
#ifndef TD_EMBED_PASS_H
#define TD_EMBED_PASS_H

#include "embed/pack.h"
#include "weights/weights.h"

typedef struct td_pass td_pass;

/* Lays it out for texts of up to `max_tokens`, on a device that need not be open. It borrows the
 * model. Destroy it whatever the outcome. */
tandem_status td_pass_plan(const td_model *model, const td_format *quantize, td_pooling pooling,
                           uint32_t max_tokens, const td_device_info *info, td_pass **out,
                           tandem_error *err);

/* The device must be idle. Takes NULL. */
void td_pass_destroy(td_pass *pass);

typedef struct td_pass_bytes {
    uint64_t weights, scratch; /* on the device */
    uint64_t staging;          /* in host memory */
} td_pass_bytes;

td_pass_bytes td_pass_bytes_of(const td_pass *pass);

/* Allocates it all, and reads the weights. `progress` may be NULL. */
tandem_status td_pass_load(td_pass *pass, td_device *dev, td_progress *progress, tandem_error *err);

/* Runs one pack of the texts from *next on, and before `end`, and moves *next past them. Text i
 * leaves its first `dimensions` pooled values at vectors[i * dimensions]. */
tandem_status td_pass_run(td_pass *pass, const td_texts *texts, size_t *next, size_t end,
                          uint32_t dimensions, float *vectors, tandem_error *err);

#endif
