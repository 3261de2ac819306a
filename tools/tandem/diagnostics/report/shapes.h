/* The models that a GPU is measured on. */
#ifndef TD_DIAGNOSTICS_REPORT_SHAPES_H
#define TD_DIAGNOSTICS_REPORT_SHAPES_H

#include "diagnostics/conform/network.h"

/* Llama 3.1 8B in Q4_K, with V, the down projections and the output in Q6_K; and one small enough
 * for a software driver. */
static inline conform_shape report_shape(bool is_small)
{
    conform_shape large = {32,
                           4096,
                           14336,
                           128256,
                           131072,
                           {32, 8, 128, TD_KV_F16},
                           .format = "Q4_K",
                           .other_format = "Q6_K"};
    conform_shape small = {
        4, 256, 256, 1024, 8192, {4, 1, 64, TD_KV_F16}, .format = "Q4_K", .other_format = "Q6_K"};
    return is_small ? small : large;
}

#endif
