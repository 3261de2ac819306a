#include "quant/format.h"

#include <stdio.h>

#include "base/arith.h"
#include "quant/unpack.h"

/* clang-format off */
#define PLAIN(kind, bits) {kind, 4, 0, bits, .high_bits = 0}
#define QUANT(block, group, low, high, zero, min, factors, lookup) \
    {TD_LAYOUT_QUANT, block, group, low, high, zero, min, TD_FACTORS_##factors, lookup}

/* MXFP4's levels are twice its E2M1 numbers, plus a zero of 16: unsigned bytes multiply faster. */
#define NO_LEVELS 0, {0}
#define IQ4_LEVELS 1, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
#define FP4_LEVELS 1, {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4}

static const td_format formats[] = {
    /*        type file block      block group low high zero min */
    {"F32",     0,   1,   4, PLAIN(TD_LAYOUT_F32, 32),                              NULL},
    {"F16",     1,   1,   2, PLAIN(TD_LAYOUT_F16, 16),                              NULL},
    {"BF16",   30,   1,   2, PLAIN(TD_LAYOUT_BF16, 16),                             NULL},
    {"Q8_0",    8,  32,  34, QUANT( 32,   0,   8,  0,   0,  0, WIDE,    NO_LEVELS),  td_unpack_q8_0},
    {"Q4_0",    2,  32,  18, QUANT( 32,   0,   4,  0,   8,  0, WIDE,    NO_LEVELS),  td_unpack_q4_0},
    {"Q4_1",    3,  32,  20, QUANT( 32,   0,   4,  0,   0,  1, WIDE,    NO_LEVELS),  td_unpack_q4_1},
    {"Q5_0",    6,  32,  22, QUANT( 32,   0,   4,  1,  16,  0, WIDE,    NO_LEVELS),  td_unpack_q5_0},
    {"Q5_1",    7,  32,  24, QUANT( 32,   0,   4,  1,   0,  1, WIDE,    NO_LEVELS),  td_unpack_q5_1},
    {"Q2_K",   10, 256,  84, QUANT(256,  16,   2,  0,   0,  1, NIBBLES, NO_LEVELS),  td_unpack_q2_k},
    {"Q3_K",   11, 256, 110, QUANT(256,  16,   2,  1,   4,  0, WIDE,    NO_LEVELS),  td_unpack_q3_k},
    {"Q4_K",   12, 256, 144, QUANT(256,  32,   4,  0,   0,  1, WIDE,    NO_LEVELS),  td_unpack_q4_k},
    {"Q5_K",   13, 256, 176, QUANT(256,  32,   4,  1,   0,  1, WIDE,    NO_LEVELS),  td_unpack_q5_k},
    {"Q6_K",   14, 256, 210, QUANT(256,  16,   4,  2,  32,  0, WIDE,    NO_LEVELS),  td_unpack_q6_k},
    {"IQ4_NL", 20,  32,  18, QUANT( 32,   0,   4,  0,   0,  0, WIDE,    IQ4_LEVELS), td_unpack_q4_0},
    {"IQ4_XS", 23, 256, 136, QUANT(256,  32,   4,  0,   0,  0, WIDE,    IQ4_LEVELS), td_unpack_iq4_xs},
    {"MXFP4",  39,  32,  17, QUANT( 32,   0,   4,  0,  16,  0, POWER,   FP4_LEVELS), td_unpack_mxfp4},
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
        [9] = "Q8_1",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
        [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S",   [24] = "I8",     [25] = "I16",
        [26] = "I32",   [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",  [34] = "TQ1_0",
        [35] = "TQ2_0", [40] = "NVFP4", [41] = "Q1_0",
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

static void decode_block(const td_layout *layout, const td_block *block, float *out)
{
    float d = layout->factors == TD_FACTORS_POWER ? td_f32_from_bits(TD_POWER_BITS(block->d))
                                                  : td_f32_from_f16(block->d);
    for (uint32_t i = 0; i < layout->block; i++) {
        int scale = layout->group ? (int8_t)block->scales[i / layout->group] : 1;
        int min = layout->group ? block->mins[i / layout->group] : 1;
        out[i] = d * (float)scale * (float)td_layout_level(layout, block->q[i]) -
                 td_f32_from_f16(block->dmin) * (float)min;
    }
}

void td_format_decode(const td_format *format, const uint8_t *restrict bytes, size_t count,
                      float *restrict out)
{
    if (format->layout.kind == TD_LAYOUT_F32) {
        memcpy(out, bytes, count * sizeof(float));
    } else if (format->layout.kind == TD_LAYOUT_F16) {
        for (size_t i = 0; i < count; i++)
            out[i] = td_f32_from_f16(td_load_u16(bytes + 2 * i));
    } else if (format->layout.kind == TD_LAYOUT_BF16) {
        for (size_t i = 0; i < count; i++)
            out[i] = td_f32_from_bf16(td_load_u16(bytes + 2 * i));
    } else {
        td_block block = {0};
        for (size_t at = 0; at < count; at += format->file_block) {
            format->unpack(bytes + td_format_bytes(format, at), &block);
            decode_block(&format->layout, &block, out + at);
        }
    }
}
