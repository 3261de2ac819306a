#include "tuning/select.h"

#include "tuning/selftest.h"
#include "tuning/tune.h"

/* The most of a GPU's memory that the workspace of a vendor's BLAS may take from the model. */
#define BLAS_SHARE 16U

static bool has_room_for_blas(const td_device_info *info)
{
    return td_blas_workspace_bytes(info) <= info->free_bytes / BLAS_SHARE;
}

static void find_blas(td_device_info *info)
{
    if (!has_room_for_blas(info))
        td_variant_forgo_blas(info);
    else if (info->backend->find_blas)
        info->backend->find_blas(info);
}

static uint32_t named_by(const td_tuning *tuning)
{
    uint32_t variants = 0;
    for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
        variants |= TD_VARIANT_BIT(tuning->matmul[i]) >> 1;
        variants |= TD_VARIANT_BIT(tuning->attention[i]) >> 1;
    }
    return variants;
}

/* What a backend uses only where tuning names it need not be loaded, compiled or tested: a
 * vendor's library, and on a software driver all that was written for real cards. */
static void apply(td_device_info *info, const td_tuned *tuned)
{
    uint32_t by_default = ~(TD_VENDOR_VARIANTS | tuned->slow_variants);
    if (info->kind == TD_DEVICE_SOFTWARE)
        by_default = TD_VARIANT_BIT(TD_VARIANT_DIRECT) | TD_VARIANT_BIT(TD_VARIANT_BLOCKED);
    info->tuning = tuned->tuning;
    info->variants &= by_default | named_by(&tuned->tuning);
    if (!has_room_for_blas(info))
        td_variant_forgo_blas(info);
}

/* Only kernels that have passed the self-test are timed, but for the vendor's, which is tested if
 * it wins. With nothing to time nothing is stored, so that a library is noticed once it is
 * installed. */
static tandem_status tune_at_first_start(td_device_info *info, const td_needs *needs, uint64_t key,
                                         const tandem_engine_params *params, td_tuned *tuned,
                                         tandem_error *err)
{
    find_blas(info);
    uint32_t vendors = info->variants & TD_VENDOR_VARIANTS;
    if (!vendors && !info->doubtful_variants)
        return TANDEM_OK;
    info->variants &= ~vendors;
    TD_TRY(td_selftest(info, needs, true, params, err));
    bool is_timed = td_find_slow_variants(info, needs, params, &tuned->slow_variants);
    info->variants = (info->variants & ~tuned->slow_variants) | vendors;
    if (vendors)
        tuned->tuning = td_tune_quickly(info, needs, params);
    if (is_timed)
        td_tuning_store(key, tuned);
    return TANDEM_OK;
}

tandem_status td_select_kernels(td_device_info *info, const td_needs *needs, td_effort effort,
                                const tandem_engine_params *params, tandem_error *err)
{
    uint64_t key = td_tuning_key(info, needs);
    td_tuned tuned = {0};
    if (effort == TD_EFFORT_FULL) {
        find_blas(info);
        TD_TRY(td_selftest(info, needs, true, params, err));
        tuned.tuning = td_tune_fully(info, needs, params);
        td_tuning_store(key, &tuned);
    } else if (td_tuning_load(key, &tuned)) {
        if (named_by(&tuned.tuning) & TD_VENDOR_VARIANTS)
            find_blas(info);
    } else if (effort == TD_EFFORT_QUICK && info->kind > TD_DEVICE_SOFTWARE) {
        TD_TRY(tune_at_first_start(info, needs, key, params, &tuned, err));
    }
    apply(info, &tuned);
    return td_selftest(info, needs, effort == TD_EFFORT_QUICK, params, err);
}
