#include "quant/format.h"

#include <math.h>
#include <stdio.h>

#include "base/arith.h"
#include "quant/books.h"
#include "quant/unpack.h"

/* clang-format off */
#define PLAIN(kind, bits) {kind, 4, 0, bits, .high_bits = 0}
#define FP8 {TD_LAYOUT_FP8, TD_FP8_BLOCK, 0, 8, .high_bits = 0}
#define QUANT(block, group, low, high, zero, min, factors, ...) \
    {TD_LAYOUT_QUANT, block, group, low, high, zero, min, TD_FACTORS_##factors, __VA_ARGS__}
#define CODED(group, zero, shift, codes, top_bits, book, levels) \
    {TD_LAYOUT_QUANT, 256, group, 4, 0, zero, 0, TD_FACTORS_WIDE, levels, shift, codes, top_bits, book}

/* Levels that are within 16 of 0 may be raised by a zero of 16: unsigned bytes multiply faster.
 * FP4's are twice its E2M1 numbers. IQ1's are eighths: -1, 0 or 1, plus or minus an eighth. */
#define NO_LEVELS .has_lookup = 0
#define LEVELS(...) 1, .lookup = {__VA_ARGS__}
#define IQ4_LEVELS LEVELS(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
#define FP4_LEVELS LEVELS(16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4)
#define IQ1_LEVELS(zero) \
    LEVELS((zero) - 7, (zero) + 1, (zero) + 9, [8] = (zero) - 9, (zero) - 1, (zero) + 7)
#define IQ2_LEVELS LEVELS(8, 25, 43, [8] = -8, -25, -43)
#define IQ3_XXS_LEVELS LEVELS(4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62)
#define IQ3_S_LEVELS LEVELS(17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1)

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
    {"NVFP4",  40,  64,  36, QUANT( 64,  16,   4,  0,  16,  0, E4M3,    FP4_LEVELS, .scale_shift = 1),
                                                                                     td_unpack_nvfp4},
    {"Q1_0",   41, 128,  18, QUANT(128,   0,   1,  0,   1,  0, WIDE,    NO_LEVELS),  td_unpack_q1_0},
    {"Q2_0",   42,  64,  18, QUANT( 64,   0,   2,  0,   1,  0, WIDE,    NO_LEVELS),  td_unpack_q2_0},
    {"TQ2_0",  35, 256,  66, QUANT(256,   0,   2,  0,   1,  0, WIDE,    NO_LEVELS),  td_unpack_tq2_0},

    /*         type file block     group zero shift codes top */
    {"IQ1_S",   19, 256,  50, CODED(32,  16,   3,    1,   4, td_book_iq1_s,   IQ1_LEVELS(16)), td_unpack_iq1_s},
    {"IQ1_M",   29, 256,  56, CODED(16,   0,   3,    1,   4, td_book_iq1_s,   IQ1_LEVELS(0)),  td_unpack_iq1_m},
    {"IQ2_XXS", 16, 256,  66, CODED(32,   0,   3,    1,   0, td_book_iq2_xxs, IQ2_LEVELS),     td_unpack_iq2_xxs},
    {"IQ2_XS",  17, 256,  74, CODED(16,   0,   3,    1,   1, td_book_iq2_xs,  IQ2_LEVELS),     td_unpack_iq2_xs},
    {"IQ2_S",   22, 256,  82, CODED(16,   0,   3,    1,   2, td_book_iq2_s,   IQ2_LEVELS),     td_unpack_iq2_s},
    {"IQ3_XXS", 18, 256,  98, CODED(32,   0,   2,    2,   0, td_book_iq3_xxs, IQ3_XXS_LEVELS), td_unpack_iq3_xxs},
    {"IQ3_S",   21, 256, 110, CODED(32,  16,   0,    2,   1, td_book_iq3_s,   IQ3_S_LEVELS),   td_unpack_iq3_s},

    /* Files have no blocks of this, but rows must be whole blocks of its layout. */
    {"F8_E4M3", 43, TD_FP8_BLOCK, TD_FP8_BLOCK, FP8, NULL},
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
        [9] = "Q8_1", [15] = "Q8_K", [24] = "I8",  [25] = "I16",
        [26] = "I32", [27] = "I64",  [28] = "F64", [34] = "TQ1_0",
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

static float scale_of(const td_layout *layout, const td_block *block, uint32_t weight)
{
    uint8_t s = layout->group ? block->scales[weight / layout->group] : 1;
    if (layout->factors == TD_FACTORS_E4M3)
        return td_f32_from_e4m3(s);
    if (layout->factors == TD_FACTORS_POWER)
        return td_f32_from_bits(TD_POWER_BITS(block->d));
    return td_f32_from_f16(block->d) * (float)(layout->codes ? 2 * s + 1 : (int8_t)s);
}

static uint32_t bits_of(const td_layout *layout, const td_block *block, uint32_t weight)
{
    if (!layout->codes)
        return block->q[weight];
    const uint16_t *codes = block->codes + (size_t)(weight / 8) * layout->codes;
    return td_octet_bits(td_layout_octet(layout, codes, block->signs[weight / 32], weight / 8 % 4),
                         weight % 8);
}

static void decode_block(const td_layout *layout, const td_block *block, float *out)
{
    for (uint32_t first = 0; first < layout->block; first += 16) {
        float scale = scale_of(layout, block, first) / (float)(1U << layout->scale_shift);
        int m = layout->group ? block->mins[first / layout->group] : 1;
        float min = td_f32_from_f16(block->dmin) * (float)m;
        for (uint32_t i = first; i < first + 16; i++)
            out[i] = scale * (float)td_layout_level(layout, bits_of(layout, block, i)) - min;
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
    } else if (format->layout.kind == TD_LAYOUT_FP8) {
        for (size_t i = 0; i < count; i++)
            out[i] = td_e4m3_is_nan(bytes[i]) ? NAN : td_f32_from_e4m3(bytes[i]);
    } else {
        td_block block = {0};
        for (size_t at = 0; at < count; at += format->file_block) {
            format->unpack(bytes + td_format_bytes(format, at), &block);
            decode_block(&format->layout, &block, out + at);
        }
    }
}
