/* Choosing among a GPU's variants by timing them on a model's shapes. */
#ifndef TD_TUNING_TUNE_H
#define TD_TUNING_TUNE_H

#include "tandem/engine.h"
#include "tuning/needs.h"

/* Times every variant in every class of rows. One that fails is passed over, with a warning. */
td_tuning td_tune_fully(const td_device_info *info, const td_needs *needs,
                        const tandem_engine_params *params);

/* Those of the device's doubtful variants without which an op is clearly faster. False if it could
 * not be timed. */
bool td_find_slow_variants(const td_device_info *info, const td_needs *needs,
                           const tandem_engine_params *params, uint32_t *slow);

/* Only compares vendor BLAS with the default, from the largest batch down while it wins. Starts no
 * measurement after a few seconds. */
td_tuning td_tune_quickly(const td_device_info *info, const td_needs *needs,
                          const tandem_engine_params *params);

typedef struct td_tuned {
    td_tuning tuning;
    uint32_t slow_variants;
} td_tuned;

/* In the cache, for a device and driver and for those shapes. */
uint64_t td_tuning_key(const td_device_info *info, const td_needs *needs);
bool td_tuning_load(uint64_t key, td_tuned *out);
void td_tuning_store(uint64_t key, const td_tuned *tuned);

#endif
