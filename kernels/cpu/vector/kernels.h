/* Builds every kernel, and the table KERNELS. Head sizes that do not fill this instruction set's
 * vectors go to NARROWER_KERNELS. */
#ifndef TD_CPU_VECTOR_KERNELS_H
#define TD_CPU_VECTOR_KERNELS_H

#include "cpu/vector/attention.h"
#include "cpu/vector/functions.h"
#include "cpu/vector/matmul.h"
#include "cpu/vector/page.h"
#include "cpu/vector/peak.h"
#include "cpu/vector/quantiser.h"
#include "cpu/vector/recurrent.h"
#include "cpu/vector/row.h"

const td_kernels KERNELS = {
    .quantise = quantise,
    .product_for = product_for,
    .attend_for = attend_for,
    .page_store = page_store,
    .norm = norm,
    .layer_norm = layer_norm,
    .gate = gate,
    .sample = sample,
    .largest = largest_of,
    .exp_sum = exp_sum,
    .find = find,
    .unary = apply_unary,
    .convolve = convolve,
    .delta_rule = delta_rule,
    .peak = peak,
};

#endif
