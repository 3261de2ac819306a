/* Lets several engines and embedders share a machine: one set of CPU workers, one context on each
 * GPU, and one budget. Name it in their parameters. See docs/several-models.md.
 *
 * Structs that start with `size` only ever grow at the end. Set `size` to the struct's sizeof;
 * zero is the default of every other field. */
#ifndef TANDEM_HARDWARE_H
#define TANDEM_HARDWARE_H

#include "tandem/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tandem_hardware tandem_hardware;

/* Called on the thread that is creating an engine or an embedder, while others hold memory that it
 * needs. Destroy one of them and return true, and it looks again. Return false, and it makes do
 * with what is left or fails with TANDEM_E_NO_MEMORY. It may wait as long as it likes. */
typedef bool tandem_make_room_fn(void *user);

typedef struct tandem_hardware_params {
    size_t size;

    /* As in tandem_engine_params, but for all together. Leave those at zero. */
    uint32_t threads;
    uint64_t device_memory_bytes, host_memory_bytes;

    tandem_make_room_fn *make_room; /* NULL: as if it returned false */
    void *make_room_user;
} tandem_hardware_params;

/* Opens no device yet. `params` may be NULL. Any thread may use the result. */
TANDEM_API tandem_status tandem_hardware_create(const tandem_hardware_params *params,
                                                tandem_hardware **out, tandem_error *err);

/* Destroy its engines and embedders first. Takes NULL. */
TANDEM_API void tandem_hardware_destroy(tandem_hardware *hardware);

/* Announces that `model` will be loaded with `params`, whose `hardware` must be set. Engines that
 * are created later leave room for it, where their KV pools would else take all. It loads no
 * weights, but checks and measures devices for the model, so call it before any model is at work.
 * It fails if the model could not be loaded even alone. `model` must outlive the hardware.
 *
 * *out_context, unless it is NULL, is the most tokens that a request could have beside the models
 * that are expected so far. Calling again for the same model brings that up to date. */
TANDEM_API tandem_status tandem_model_expect(const tandem_model *model,
                                             const tandem_engine_params *params,
                                             uint32_t *out_context, tandem_error *err);

/* What the engines and embedders have been granted, which is the most that they can take. */
typedef struct tandem_hardware_stats {
    size_t size;
    uint64_t device_bytes, host_bytes; /* the first is of the GPU that has most */
    uint64_t device_bytes_peak, host_bytes_peak;
} tandem_hardware_stats;

/* Fills the first `stats->size` bytes. */
TANDEM_API void tandem_hardware_describe(tandem_hardware *hardware, tandem_hardware_stats *stats);

#ifdef __cplusplus
}
#endif
#endif
