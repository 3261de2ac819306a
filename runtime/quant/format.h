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
} td_block;

typedef void td_unpack_fn(const uint8_t *restrict bytes, td_block *restrict block);

typedef struct td_format {
    const char *name;
    uint32_t gguf_type;
    uint32_t file_block, file_block_bytes; /* weights and bytes of a block in the file */
    td_layout layout;
    td_unpack_fn *unpack; /* NULL if plain */
} td_format;

/* Each returns NULL if there is no such format. Safetensors and GGUF agree on the plain names. */
const td_format *td_format_at(size_t index);
const td_format *td_format_by_gguf_type(uint32_t type);
const td_format *td_format_by_name(const char *name);

/* For messages: a GGUF type's name, supported or not, and the names of the supported ones. */
const char *td_gguf_type_name(uint32_t type);
void td_format_names(char *text, size_t capacity);

/* `count` is a multiple of the file's block in all three. */
uint64_t td_format_bytes(const td_format *format, uint64_t count);
void td_format_decode(const td_format *format, const uint8_t *restrict bytes, size_t count,
                      float *restrict out);

/* `format` is Q8_0 or Q4_0. Returns false if it cannot hold some block, whose scale would exceed
 * f16 or which is not all finite. Such a block decodes as NaN. */
bool td_format_encode(const td_format *format, const float *values, size_t count, uint8_t *bytes);

#endif
