/* `--variants V,...`: the only kernel variants that a GPU may use. */
#ifndef TD_DIAGNOSTICS_CONFORM_VARIANTS_FLAG_H
#define TD_DIAGNOSTICS_CONFORM_VARIANTS_FLAG_H

#include "common/flags.h"
#include "device/device.h"

/* uint32_t: a TD_VARIANT_BIT of each, and of the portable kernels and direct access. */
cli_store_fn conform_store_variants;

/* Appends their names to `text`, as the flag takes them. */
void conform_name_variants(uint32_t variants, char *text, size_t capacity);

/* Clears the device's other variants, unless `variants` is 0. False, after saying why, if it lacks
 * one of these. */
bool conform_keep_variants(uint32_t variants, td_device_info *info);

#endif
