#include "selftest/vet.h"

#include "selftest/selftest.h"
#include "selftest/tune.h"

/* A library that is not used need not be loaded, compiled or tested. */
static void drop_unused_vendors(td_device_info *info)
{
    uint32_t used = 0;
    for (size_t i = 0; i < TD_ROW_CLASSES; i++)
        used |= info->tuning.matmul[i] ? TD_VARIANT_BIT(info->tuning.matmul[i] - 1) : 0;
    info->variants &= used | ~TD_VENDOR_VARIANTS;
}

tandem_status td_vet(td_device_info *info, const td_needs *needs, td_effort effort,
                     const tandem_engine_params *params, tandem_error *err)
{
    uint64_t key = td_tuning_key(info, needs);
    if (effort == TD_EFFORT_FULL) {
        TD_TRY(td_selftest(info, needs, true, params, err));
        info->tuning = td_tune_fully(info, needs, params);
        td_tuning_store(key, &info->tuning);
        drop_unused_vendors(info);
        return TANDEM_OK;
    }
    if (!td_tuning_load(key, &info->tuning) && effort == TD_EFFORT_QUICK &&
        info->kind > TD_DEVICE_SOFTWARE && info->variants & TD_VENDOR_VARIANTS) {
        info->tuning = td_tune_quickly(info, needs, params);
        td_tuning_store(key, &info->tuning);
    }
    drop_unused_vendors(info);
    return td_selftest(info, needs, effort == TD_EFFORT_QUICK, params, err);
}
