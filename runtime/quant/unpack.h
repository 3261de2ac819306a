/* One function for each quantised format: a block's bytes in a file, to a td_block. Each leaves
 * alone what its layout does not have. */
#ifndef TD_QUANT_UNPACK_H
#define TD_QUANT_UNPACK_H

#include "quant/format.h"

td_unpack_fn td_unpack_q4_0, td_unpack_q4_1, td_unpack_q5_0, td_unpack_q5_1, td_unpack_q8_0;
td_unpack_fn td_unpack_q2_k, td_unpack_q3_k, td_unpack_q4_k, td_unpack_q5_k, td_unpack_q6_k;
td_unpack_fn td_unpack_iq4_xs, td_unpack_mxfp4, td_unpack_nvfp4;
td_unpack_fn td_unpack_q1_0, td_unpack_q2_0, td_unpack_tq2_0;

/* unpack_coded.c */
td_unpack_fn td_unpack_iq1_s, td_unpack_iq1_m, td_unpack_iq2_xxs, td_unpack_iq2_xs, td_unpack_iq2_s;
td_unpack_fn td_unpack_iq3_xxs, td_unpack_iq3_s;

#endif
