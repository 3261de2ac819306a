/* MXFP4 as folders have it, made to look as GGUF has it. The matrices NAME are two tensors of
 * bytes: NAME_scales has each block's exponent, and NAME_blocks has its 16 bytes, with neighbouring
 * weights in the two nibbles of each. */
#ifndef TD_FORMATS_MXFP4_H
#define TD_FORMATS_MXFP4_H

#include "formats/checkpoint.h"

/* Replaces each such pair with one tensor, NAME. The tensors must be sorted before, and again
 * after. */
tandem_status td_mxfp4_join(td_checkpoint *checkpoint, tandem_error *err);

/* td_tensor_read(), for a joined tensor. */
tandem_status td_mxfp4_read(const td_tensor *tensor, uint64_t first, uint64_t count, uint8_t *out,
                            tandem_error *err);

#endif
