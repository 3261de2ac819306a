/* The ways in which a GPU can run an op besides the portable one, and the choice among them. */
#ifndef TD_DEVICE_VARIANT_H
#define TD_DEVICE_VARIANT_H

#include "device/op.h"

typedef struct td_device_info td_device_info;

typedef enum td_variant {
    TD_VARIANT_PORTABLE, /* every device has it, and all others fall back to it */
    TD_VARIANT_DIRECT,   /* kernels use upload and readback memory in place, without staging */
    TD_VARIANT_BLOCKED,
    TD_VARIANT_BLAS,
    TD_VARIANT_BLAS_F16,
    TD_VARIANT_GEMV,
    TD_VARIANT_GEMM_32, /* register tiles, for that many rows */
    TD_VARIANT_GEMM_64,
    TD_VARIANT_MATRIX_16, /* tensor cores or cooperative matrices, likewise */
    TD_VARIANT_MATRIX_32,
    TD_VARIANT_MATRIX_64,
    TD_VARIANT_GEMM_INT8,   /* packed dot products, for quantised weights */
    TD_VARIANT_MATRIX_INT8, /* integer tensor cores, likewise */
    TD_VARIANT_ATTENTION_GROUPED,
    TD_VARIANT_ATTENTION_MATRIX,
    TD_VARIANT_ATTENTION_TILED,
    TD_VARIANTS,
} td_variant;

#define TD_VARIANT_BIT(variant) (1U << (variant))
#define TD_MATRIX_VARIANTS (7U * TD_VARIANT_BIT(TD_VARIANT_MATRIX_16))

/* The variants that a backend uses only where tuning names them. */
#define TD_VENDOR_VARIANTS (TD_VARIANT_BIT(TD_VARIANT_BLAS) | TD_VARIANT_BIT(TD_VARIANT_BLAS_F16))

/* What the factors of a variant's products are rounded to. Sums are always f32. */
typedef enum td_precision {
    TD_PRECISION_F32,
    TD_PRECISION_F16,  /* both, after scaling each input row by a power of two */
    TD_PRECISION_INT8, /* inputs, with a scale for each 32, where the weights are quantised */
    TD_PRECISION_BF16, /* inputs, where the weights are BF16 */
} td_precision;

typedef struct td_variant_traits {
    const char *name;
    td_op_kind op; /* TD_OP_KINDS if it bears on all */
    td_precision precision;
} td_variant_traits;

const td_variant_traits *td_variant_traits_of(td_variant variant);

/* Ops are classed by their max_rows: 1, 2, up to 4, and so on; the last is 512 and over. */
#define TD_ROW_CLASSES 10U

uint32_t td_row_class(uint32_t rows);

/* The td_variant found fastest for each class, plus 1. With 0, or one that cannot run the op, the
 * backend takes its default. */
typedef struct td_tuning {
    uint8_t matmul[TD_ROW_CLASSES], attention[TD_ROW_CLASSES];
} td_tuning;

/* Has the device use `variant` for every op that it can run, whatever the size, and else only the
 * portable kernels. Whether it stages stays as it is. */
void td_variant_isolate(td_device_info *info, td_variant variant);

/* Where weights are expanded for a vendor's BLAS. */
uint64_t td_blas_workspace_bytes(const td_device_info *info);

/* Has the device use its own kernels in place of a vendor's BLAS, and so take no workspace. False
 * if it did already. */
bool td_variant_forgo_blas(td_device_info *info);

/* Device memory that a backend takes for itself, given the bytes of upload and readback memory
 * that ops name. */
uint64_t td_variant_overhead_bytes(const td_device_info *info, uint64_t mapped_bytes);

#endif
