/* The backends of this build, and choosing among their devices. */
#ifndef TD_ENGINE_BACKENDS_H
#define TD_ENGINE_BACKENDS_H

#include "device/device.h"

#define TD_BACKENDS 4U
#define TD_MAX_DEVICES 32U

typedef struct td_listing {
    const char *backend;
    size_t count;
    td_device_info devices[TD_MAX_DEVICES];
    tandem_error why_none;
} td_listing;

/* The cards whose free memory has been read, and whose drivers' state is kept for whoever opens
 * them next (td_backend.hold). It starts as zero. */
typedef struct td_holds {
    size_t count;
    struct td_hold {
        const td_backend *backend;
        uint32_t index;
        void *held;
    } of[TD_MAX_DEVICES];
} td_holds;

/* Lets go of every card but the `count` in `kept`. */
void td_holds_release(td_holds *holds, const td_device_info *kept, size_t count);

/* False past the last backend. The CPU is the first. Holds all that it lists. */
bool td_backend_list(size_t index, td_holds *holds, td_listing *out);

td_device_info td_cpu_info(void);

/* Of a listing that is not empty: by kind, then by free memory. */
const td_device_info *td_listing_best(const td_listing *listing);

/* `name` is one device, as tandem_engine_params.device has it. With no model to profile, "auto" is
 * the discrete GPU with the most free memory, else the CPU. A name with a number holds no card but
 * that one. */
tandem_status td_device_find(const char *name, td_holds *holds, td_device_info *out,
                             tandem_error *err);

/* The same for diagnostics: nothing stays held, and the device has any vendor's BLAS. */
tandem_status td_device_choose(const char *name, td_device_info *out, tandem_error *err);

#endif
