#include "tuning/select.h"

#include "tuning/selftest.h"
#include "tuning/tune.h"

/* What a backend uses only where tuning names it need not be loaded, compiled or tested: a
 * vendor's library, and on a software driver all that was written for real cards. */
static void drop_unused(td_device_info *info)
{
    uint32_t used = info->kind == TD_DEVICE_SOFTWARE
                        ? TD_VARIANT_BIT(TD_VARIANT_DIRECT) | TD_VARIANT_BIT(TD_VARIANT_BLOCKED)
                        : ~TD_VENDOR_VARIANTS;
    for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
        used |= TD_VARIANT_BIT(info->tuning.matmul[i]) >> 1;
        used |= TD_VARIANT_BIT(info->tuning.attention[i]) >> 1;
    }
    info->variants &= used;
}

tandem_status td_select_kernels(td_device_info *info, const td_needs *needs, td_effort effort,
                                const tandem_engine_params *params, tandem_error *err)
{
    uint64_t key = td_tuning_key(info, needs);
    if (effort == TD_EFFORT_FULL) {
        TD_TRY(td_selftest(info, needs, true, params, err));
        info->tuning = td_tune_fully(info, needs, params);
        td_tuning_store(key, &info->tuning);
        drop_unused(info);
        return TANDEM_OK;
    }
    if (!td_tuning_load(key, &info->tuning) && effort == TD_EFFORT_QUICK &&
        info->kind > TD_DEVICE_SOFTWARE && info->variants & TD_VENDOR_VARIANTS) {
        info->tuning = td_tune_quickly(info, needs, params);
        td_tuning_store(key, &info->tuning);
    }
    drop_unused(info);
    return td_selftest(info, needs, effort == TD_EFFORT_QUICK, params, err);
}
