/* Measuring what work costs on a device, and keeping the result in the cache. */
#ifndef TD_PROFILE_PROFILE_H
#define TD_PROFILE_PROFILE_H

#include "device/backend.h"
#include "model/model.h"
#include "os/file.h"
#include "profile/file.h"
#include "tandem/engine.h"

typedef struct td_subject {
    const td_model *model;
    const td_format *quantize;          /* may be NULL */
    const td_device_info *device, *cpu; /* may be the same */
    const tandem_engine_params *params; /* for its memory budgets and its log */
} td_subject;

td_profile_key td_profile_key_of(const td_subject *subject);

/* Where the cache keeps it. */
td_path td_profile_path(const td_profile_key *key);

/* From the cache. TANDEM_E_IO if there is none; another failure if it is stale or damaged. */
tandem_status td_profile_load(const td_subject *subject, td_profile *out, tandem_error *err);

/* Opens the device, loads a few layers and runs them. Each table stops growing when it has had its
 * time, so a slow device gives fewer points. */
tandem_status td_profile_measure(const td_subject *subject, bool is_quick, td_profile *out,
                                 tandem_error *err);

#endif
