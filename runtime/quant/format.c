#include "quant/format.h"

#include <stdio.h>

#include "base/arith.h"

/* `count` bytes hold weights 0..count-1 in their low nibbles and the next ones in their high. */
static void split_nibbles(const uint8_t *restrict bytes, size_t count, uint8_t *restrict q)
{
    for (size_t i = 0; i < count; i++) {
        q[i] = bytes[i] & 15;
        q[count + i] = bytes[i] >> 4;
    }
}

static void unpack_q8_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    memcpy(block->q, bytes + 2, 32);
}

static void unpack_q4_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    split_nibbles(bytes + 2, 16, block->q);
}

static void unpack_q4_1(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    block->dmin = td_load_u16(bytes + 2) ^ 0x8000; /* the file adds what the layout subtracts */
    split_nibbles(bytes + 4, 16, block->q);
}

/* Twelve bytes hold eight 6-bit scales and mins. The first four of each have a byte to themselves;
 * the others have a nibble, and the two spare bits of those bytes. */
static void unpack_q4_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    block->dmin = td_load_u16(bytes + 2);
    const uint8_t *scales = bytes + 4, *mins = bytes + 8, *nibbles = bytes + 12;
    for (size_t i = 0; i < 4; i++) {
        block->scales[i] = scales[i] & 63;
        block->mins[i] = mins[i] & 63;
        block->scales[4 + i] = (uint8_t)((scales[i] >> 6) << 4 | (nibbles[i] & 15));
        block->mins[4 + i] = (uint8_t)((mins[i] >> 6) << 4 | nibbles[i] >> 4);
        split_nibbles(bytes + 16 + 32 * i, 32, block->q + 64 * i);
    }
}

/* Each half of the block has 64 bytes of nibbles, and 32 bytes with four 2-bit tops each. */
static void unpack_q6_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t half = 0; half < 2; half++) {
        uint8_t *q = block->q + 128 * half;
        const uint8_t *tops = bytes + 128 + 32 * half;
        split_nibbles(bytes + 64 * half, 64, q);
        for (size_t run = 0; run < 4; run++) {
            for (size_t i = 0; i < 32; i++)
                q[32 * run + i] |= (uint8_t)((tops[i] >> 2 * run & 3) << 4);
        }
    }
    memcpy(block->scales, bytes + 192, 16);
    block->d = td_load_u16(bytes + 208);
}

/* clang-format off */
static const td_format formats[] = {
    /*       type  file block   kind            block group low high zero min */
    {"F32",   0,    1,    4,   {TD_LAYOUT_F32,     4,   0,  32,  0,   0,  0},  NULL},
    {"F16",   1,    1,    2,   {TD_LAYOUT_F16,     4,   0,  16,  0,   0,  0},  NULL},
    {"BF16", 30,    1,    2,   {TD_LAYOUT_BF16,    4,   0,  16,  0,   0,  0},  NULL},
    {"Q8_0",  8,   32,   34,   {TD_LAYOUT_QUANT,  32,   0,   8,  0,   0,  0},  unpack_q8_0},
    {"Q4_0",  2,   32,   18,   {TD_LAYOUT_QUANT,  32,   0,   4,  0,   8,  0},  unpack_q4_0},
    {"Q4_1",  3,   32,   20,   {TD_LAYOUT_QUANT,  32,   0,   4,  0,   0,  1},  unpack_q4_1},
    {"Q4_K", 12,  256,  144,   {TD_LAYOUT_QUANT, 256,  32,   4,  0,   0,  1},  unpack_q4_k},
    {"Q6_K", 14,  256,  210,   {TD_LAYOUT_QUANT, 256,  16,   4,  2,  32,  0},  unpack_q6_k},
};
/* clang-format on */

const td_format *td_format_at(size_t index)
{
    return index < TD_COUNT(formats) ? &formats[index] : NULL;
}

const td_format *td_format_by_gguf_type(uint32_t type)
{
    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        if (formats[i].gguf_type == type)
            return &formats[i];
    }
    return NULL;
}

const td_format *td_format_by_name(const char *name)
{
    for (size_t i = 0; i < TD_COUNT(formats); i++) {
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    }
    return NULL;
}

const char *td_gguf_type_name(uint32_t type)
{
    static const char *const others[] = {
        [6] = "Q5_0",   [7] = "Q5_1",    [9] = "Q8_1",     [10] = "Q2_K",   [11] = "Q3_K",
        [13] = "Q5_K",  [15] = "Q8_K",   [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
        [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",   [22] = "IQ2_S",  [23] = "IQ4_XS",
        [24] = "I8",    [25] = "I16",    [26] = "I32",     [27] = "I64",    [28] = "F64",
        [29] = "IQ1_M", [34] = "TQ1_0",  [35] = "TQ2_0",   [39] = "MXFP4",
    };
    const td_format *format = td_format_by_gguf_type(type);
    if (format)
        return format->name;
    return type < TD_COUNT(others) && others[type] ? others[type] : "unknown";
}

void td_format_names(char *text, size_t capacity)
{
    size_t used = 0;
    for (size_t i = 0; i < TD_COUNT(formats) && used < capacity; i++)
        used +=
            (size_t)snprintf(text + used, capacity - used, "%s%s", i ? ", " : "", formats[i].name);
}

uint64_t td_format_bytes(const td_format *format, uint64_t count)
{
    return count / format->file_block * format->file_block_bytes;
}

static float block_weight(const td_layout *layout, const td_block *block, uint32_t i)
{
    int q = layout->low_bits == 8 ? (int8_t)block->q[i] : block->q[i] - (int)layout->zero;
    int scale = layout->group ? (int8_t)block->scales[i / layout->group] : 1;
    int min = layout->group ? block->mins[i / layout->group] : 1;
    return td_f32_from_f16(block->d) * (float)scale * (float)q -
           td_f32_from_f16(block->dmin) * (float)min;
}

void td_format_decode(const td_format *format, const uint8_t *bytes, size_t count, float *out)
{
    td_block block = {0};
    for (size_t at = 0; at < count; at += format->file_block, bytes += format->file_block_bytes) {
        if (format->layout.kind == TD_LAYOUT_F32) {
            memcpy(&out[at], bytes, sizeof(float));
        } else if (format->layout.kind == TD_LAYOUT_F16) {
            out[at] = td_f32_from_f16(td_load_u16(bytes));
        } else if (format->layout.kind == TD_LAYOUT_BF16) {
            out[at] = td_f32_from_bf16(td_load_u16(bytes));
        } else {
            format->unpack(bytes, &block);
            for (uint32_t i = 0; i < format->file_block; i++)
                out[at + i] = block_weight(&format->layout, &block, i);
        }
    }
}
