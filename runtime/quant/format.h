/* The weight formats of model files. Adding one takes a row in format.c and a function
 * in unpack.c. */
#ifndef TD_QUANT_FORMAT_H
#define TD_QUANT_FORMAT_H

#include <stddef.h>

#include "abi/layout.h"
#include "base/half.h"

#define TD_MAX_BLOCK 256

/* One block of any quantised format, spelled out in the terms of abi/layout.h. */
typedef struct td_block {
    uint16_t d, dmin; /* as stored */
    uint8_t scales[TD_MAX_BLOCK / 16], mins[TD_MAX_BLOCK / 16];
    uint8_t q[TD_MAX_BLOCK];

    /* A coded layout has these in place of q. */
    uint16_t codes[TD_MAX_BLOCK / 4];
    uint32_t signs[TD_MAX_BLOCK / 32];
} td_block;

typedef void td_unpack_fn(const uint8_t *restrict bytes, td_block *restrict block);

typedef struct td_format {
    const char *name;
    uint32_t gguf_type;
    uint32_t file_block, file_block_bytes; /* weights and bytes of a block in the file */
    td_layout layout;
    td_unpack_fn *unpack; /* NULL if the weights are floats */
} td_format;

/* Each returns NULL if there is no such format. Safetensors and GGUF agree on the floats' names. */
const td_format *td_format_at(size_t index);
const td_format *td_format_by_gguf_type(uint32_t type);
const td_format *td_format_by_name(const char *name);

/* For messages: a GGUF type's name, supported or not, and the names of the supported ones. */
const char *td_gguf_type_name(uint32_t type);
void td_format_names(char *text, size_t capacity);

/* FP8 and NVFP4 leave the scale of a matrix, or of its blocks, to another tensor. Until
 * td_scale_block() has set it, it is 1. */
static inline bool td_format_takes_scales(const td_format *format)
{
    return format->layout.kind == TD_LAYOUT_FP8 || format->layout.factors == TD_FACTORS_E4M3;
}

static inline bool td_e4m3_is_nan(uint8_t value)
{
    return (value & 0x7f) == 0x7f;
}

/* `count` is a multiple of the file's block in all three. */
uint64_t td_format_bytes(const td_format *format, uint64_t count);
void td_format_decode(const td_format *format, const uint8_t *restrict bytes, size_t count,
                      float *restrict out);

/* `format` is Q8_0 or Q4_0. Returns false if it cannot hold some block, whose scale would exceed
 * f16 or which is not all finite. Such a block decodes as NaN. */
bool td_format_encode(const td_format *format, const float *values, size_t count, uint8_t *bytes);

#endif
