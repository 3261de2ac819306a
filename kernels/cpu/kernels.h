/* One instruction set's kernels. The scalar ones are the specification; the others are all built
 * from the bodies in vector/. None allocates or blocks. */
#ifndef TD_CPU_KERNELS_H
#define TD_CPU_KERNELS_H

#include "cpu/attention.h"
#include "cpu/functions.h"
#include "cpu/isa.h"
#include "cpu/matmul.h"
#include "cpu/recurrent.h"
#include "cpu/row.h"

typedef struct td_kernels {
    td_quantise_fn *quantise;
    td_product (*product_for)(const td_layout *layout);
    td_attend_fn *(*attend_for)(size_t dim);
    td_page_store_fn *page_store;
    td_norm_fn *norm;
    td_layer_norm_fn *layer_norm;
    td_gate_fn *gate;
    td_sample_fn *sample;
    td_largest_fn *largest;
    td_exp_sum_fn *exp_sum;
    td_find_fn *find;
    td_unary_fn *unary;
    td_convolve_fn *convolve;
    td_delta_rule_fn *delta_rule;

    /* For benchmarks: multiplies as fast as the vector units can, and returns how many times. NULL
     * at the scalar level. */
    uint64_t (*peak)(bool is_int8, uint32_t rounds);
} td_kernels;

const td_kernels *td_kernels_for(td_isa isa);
const td_bf16_kernels *td_bf16_kernels_for(td_isa isa); /* NULL at most levels */

extern const td_kernels td_kernels_scalar;
extern const td_kernels td_kernels_avx2, td_kernels_avx_vnni, td_kernels_avx512,
    td_kernels_avx512_vnni;
extern const td_bf16_kernels td_kernels_avx512_bf16;
extern const td_kernels td_kernels_neon, td_kernels_dotprod, td_kernels_i8mm;

#endif
