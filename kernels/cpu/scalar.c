#include "cpu/kernels.h"

static td_product product_for(const td_layout *layout)
{
    return (td_product){.tile =
                            layout->kind == TD_LAYOUT_QUANT ? td_tile_quantised : td_tile_plain};
}

static td_attend_fn *attend_for(size_t dim)
{
    (void)dim;
    return td_attend;
}

const td_kernels td_kernels_scalar = {
    .quantise = td_quantise,
    .product_for = product_for,
    .attend_for = attend_for,
    .page_store = td_page_store,
    .norm = td_rms_norm,
    .layer_norm = td_layer_norm,
    .gate = td_apply_gate,
    .sample = td_sample,
    .largest = td_largest,
    .exp_sum = td_exp_sum,
    .find = td_find,
    .unary = td_apply_unary,
    .convolve = td_convolve,
    .delta_rule = td_delta_rule,
};
