#include "device/variant.h"

#include <string.h>

#include "device/backend.h"

const td_variant_traits *td_variant_traits_of(td_variant variant)
{
    static const td_variant_traits traits[TD_VARIANTS] = {
        [TD_VARIANT_PORTABLE] = {"portable", TD_OP_KINDS, TD_PRECISION_F32},
        [TD_VARIANT_DIRECT] = {"direct", TD_OP_KINDS, TD_PRECISION_F32},
        [TD_VARIANT_BLOCKED] = {"blocked", TD_OP_MATMUL, TD_PRECISION_F32},
        [TD_VARIANT_BLAS] = {"blas", TD_OP_MATMUL, TD_PRECISION_F32},
        [TD_VARIANT_BLAS_F16] = {"blas-f16", TD_OP_MATMUL, TD_PRECISION_F16},
        [TD_VARIANT_GEMV] = {"gemv", TD_OP_MATMUL, TD_PRECISION_INT8},
        [TD_VARIANT_GEMM_32] = {"gemm-32", TD_OP_MATMUL, TD_PRECISION_F32},
        [TD_VARIANT_GEMM_64] = {"gemm-64", TD_OP_MATMUL, TD_PRECISION_F32},
        [TD_VARIANT_MATRIX_16] = {"matrix-16", TD_OP_MATMUL, TD_PRECISION_F16},
        [TD_VARIANT_MATRIX_32] = {"matrix-32", TD_OP_MATMUL, TD_PRECISION_F16},
        [TD_VARIANT_MATRIX_64] = {"matrix-64", TD_OP_MATMUL, TD_PRECISION_F16},
        [TD_VARIANT_GEMM_INT8] = {"gemm-int8", TD_OP_MATMUL, TD_PRECISION_INT8},
        [TD_VARIANT_MATRIX_INT8] = {"matrix-int8", TD_OP_MATMUL, TD_PRECISION_INT8},
        [TD_VARIANT_ATTENTION_GROUPED] = {"attention-grouped", TD_OP_ATTENTION, TD_PRECISION_F32},
        [TD_VARIANT_ATTENTION_MATRIX] = {"attention-matrix", TD_OP_ATTENTION, TD_PRECISION_F16},
        [TD_VARIANT_ATTENTION_TILED] = {"attention-tiled", TD_OP_ATTENTION, TD_PRECISION_F16},
    };
    return &traits[variant];
}

uint32_t td_row_class(uint32_t rows)
{
    uint32_t class = 0;
    while (class + 1 < TD_ROW_CLASSES && rows > 1U << class)
        class += 1;
    return class;
}

void td_variant_isolate(td_device_info *info, td_variant variant)
{
    info->variants &= TD_VARIANT_BIT(variant) | TD_VARIANT_BIT(TD_VARIANT_DIRECT);
    memset(&info->tuning, (int)variant + 1, sizeof(info->tuning));
}

uint64_t td_blas_workspace_bytes(const td_device_info *info)
{
    return TD_MIN(64 * TD_MIB, info->max_binding_bytes);
}

static bool names_blas(uint8_t winner)
{
    return winner == TD_VARIANT_BLAS + 1 || winner == TD_VARIANT_BLAS_F16 + 1;
}

static bool uses_blas(const td_device_info *info)
{
    for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
        if (names_blas(info->tuning.matmul[i]))
            return true;
    }
    return false;
}

bool td_variant_forgo_blas(td_device_info *info)
{
    bool did_use = uses_blas(info);
    info->variants &= ~TD_VENDOR_VARIANTS;
    for (size_t i = 0; i < TD_ROW_CLASSES; i++) {
        if (names_blas(info->tuning.matmul[i]))
            info->tuning.matmul[i] = 0;
    }
    return did_use;
}

uint64_t td_variant_overhead_bytes(const td_device_info *info, uint64_t mapped_bytes)
{
    if (info->kind == TD_DEVICE_CPU)
        return 0;
    return (uses_blas(info) ? td_blas_workspace_bytes(info) : 0) +
           (info->variants & TD_VARIANT_BIT(TD_VARIANT_DIRECT) ? 0 : mapped_bytes);
}
