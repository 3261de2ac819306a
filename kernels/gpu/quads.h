/* Reading abi/layout.h for a quad of rows at once: a 128-bit load of `weight_quads` is one word of
 * each. Loading is apart from decoding, so that a kernel can load a step ahead. F32 is not read. */
#include "gpu/weights.h"

RECORD(factor_bits)
{
    uint d_01, d_23, dmin_01, dmin_23, scales, mins;
    uint col; /* in the block; it tells which of a byte's fields a coded layout wants */
};

/* A weight is scale * (q - ZERO) - offset. */
RECORD(quad_factors)
{
    float4 scale, offset;
};

/* Eight columns. Quantised: the low words of each four (if they differ), and the high word. FP8:
 * the words of each four, and d. */
RECORD(octet_bits)
{
    uint4 a, b, c, d;
    factor_bits factors;
};

FUNCTION factor_bits load_factors(ENV, uint tile, uint quad, uint col)
{
    uint block = block_at(env, tile, col);
    uint group = col_in_block(env, col) >> (HAS_HALVES != 0U ? 4 : 5);
    bool is_power = FACTORS == TD_FACTORS_POWER;
    factor_bits bits;
    bits.col = col_in_block(env, col);
    bits.d_01 = weights[block + (has_e4m3_scales(env) ? 0U : is_power ? quad : 2U * quad)];
    bits.d_23 = has_e4m3_scales(env) || is_power ? 0U : weights[block + 2U * quad + 1U];
    if (CODES != 0U) {
        bits.dmin_01 = bits.dmin_23 = 0U;
        bits.scales = weights[block + 4U * (SCALES_AT + group_of(env, bits.col) / 2U) + quad];
        bits.mins = TOP_BITS != 0U
                        ? weights[block + 4U * (MINS_AT + tops_at(env, bits.col) / 8U) + quad]
                        : 0U;
        return bits;
    }
    bits.dmin_01 = HAS_MIN != 0U ? weights[block + 4U * DMIN_AT + 2U * quad] : 0U;
    bits.dmin_23 = HAS_MIN != 0U ? weights[block + 4U * DMIN_AT + 2U * quad + 1U] : 0U;
    bits.scales = GROUP != 0U ? weights[block + 4U * (SCALES_AT + group) + quad] : 0U;
    bits.mins = GROUP != 0U && HAS_MIN != 0U ? weights[block + 4U * (MINS_AT + group) + quad] : 0U;
    return bits;
}

FUNCTION float4 f16_scales(uint low, uint high)
{
#ifdef UNPACK_KEEPS_SUBNORMALS
    float2 a = UNPACK_F16(low), b = UNPACK_F16(high);
    return FLOAT4(a.x, a.y, b.x, b.y);
#else
    return FLOAT4(f16_scale(low), f16_scale(low >> 16), f16_scale(high), f16_scale(high >> 16));
#endif
}

FUNCTION float power_scale(uint bits)
{
    return BITS_TO_FLOAT(TD_POWER_BITS(bits & 255U));
}

FUNCTION quad_factors decode_factors(ENV, factor_bits bits)
{
    quad_factors f;
    f.offset = four_times(0.0F);
    uint d = bits.d_01;
    if (CODES != 0U) {
        uint nibbles = bits.scales >> (group_of(env, bits.col) % 2U * 4U) & 0x0f0f0f0fU;
        f.scale =
            f16_scales(d, bits.d_23) * signed_bytes(2U * nibbles + 0x01010101U) * scale_factor(env);
        return f;
    }
    if (has_e4m3_scales(env)) {
        float4 s = fp8_quad(bits.scales, d) * scale_factor(env);
        f.scale = FLOAT4(s.x, s.z, s.y, s.w);
        return f;
    }
    if (HAS_LOOKUP != 0U && FACTORS == TD_FACTORS_POWER)
        f.scale =
            FLOAT4(power_scale(d), power_scale(d >> 8), power_scale(d >> 16), power_scale(d >> 24));
    else
        f.scale = f16_scales(d, bits.d_23);
    bool is_narrow = FACTORS == TD_FACTORS_NIBBLES;
    if (GROUP != 0U)
        f.scale = f.scale * signed_bytes(is_narrow ? bits.scales & 0x0f0f0f0fU : bits.scales);

    if (HAS_MIN != 0U)
        f.offset = f16_scales(bits.dmin_01, bits.dmin_23);
    if (HAS_MIN != 0U && GROUP != 0U) {
        uint m = is_narrow ? bits.mins >> 4 & 0x0f0f0f0fU : bits.mins;
        f.offset = f.offset * FLOAT4(TO_FLOAT(m & 255U), TO_FLOAT(m >> 8 & 255U),
                                     TO_FLOAT(m >> 16 & 255U), TO_FLOAT(m >> 24));
    }
    return f;
}

/* The word of a plane that holds a column. */
FUNCTION uint4 load_plane(ENV, uint tile, uint quad, uint col, uint plane_at, uint bits)
{
    uint word = col_in_block(env, col) * bits / 32U;
    return weight_quads[block_at(env, tile, col) / 4U + plane_at + 4U * word + quad];
}

/* The bytes of `set` where q has bit `bit`, and of `clear` elsewhere. */
FUNCTION uint choose_bytes(uint q, uint bit, uint set, uint clear)
{
    uint mask = (q >> bit & 0x01010101U) * 255U;
    return (set & mask) | (clear & ~mask);
}

/* For four q at once, one of the first three bytes of `entries`. */
FUNCTION uint one_of_three(uint q, uint entries)
{
    uint of_two =
        choose_bytes(q, 0U, (entries >> 8 & 255U) * 0x01010101U, (entries & 255U) * 0x01010101U);
    return choose_bytes(q, 1U, (entries >> 16 & 255U) * 0x01010101U, of_two);
}

FUNCTION uint look_up(ENV, uint q)
{
#ifdef PERMUTE_BYTES
    uint nibbles = PERMUTE_BYTES(q | q >> 4, 0U, 0x20U);
    return PERMUTE_BYTES(PERMUTE_BYTES(LOOKUP_0, LOOKUP_1, nibbles & 0x7777U),
                         PERMUTE_BYTES(LOOKUP_2, LOOKUP_3, nibbles & 0x7777U),
                         0x3210U | (nibbles & 0x8888U) >> 1);
#else
    if (CODES == 1U)
        return choose_bytes(q, 3U, one_of_three(q, LOOKUP_2), one_of_three(q, LOOKUP_0));
    return (table_entry(env, q) & 255U) | (table_entry(env, q >> 8) & 255U) << 8 |
           (table_entry(env, q >> 16) & 255U) << 16 | table_entry(env, q >> 24) << 24;
#endif
}

FUNCTION uint levels_of_row(ENV, uint low, uint high, uint four)
{
    uint q = low >> TD_QUAD_SHIFT(four, LOW_BITS) & ((1U << LOW_BITS) - 1U) * 0x01010101U;
    q <<= TD_LOW_SHIFT(LOW_BITS);
    q |= (high >> TD_QUAD_SHIFT(four, HIGH_BITS) & ((1U << HIGH_BITS) - 1U) * 0x01010101U)
         << LOW_BITS;
    return HAS_LOOKUP != 0U ? look_up(env, q) : q;
}

/* For each row, the q of columns 4 * four and the next three, as signed bytes. */
FUNCTION uint4 levels(ENV, uint4 low, uint4 high, uint four)
{
    return UINT4(levels_of_row(env, low.x, high.x, four), levels_of_row(env, low.y, high.y, four),
                 levels_of_row(env, low.z, high.z, four), levels_of_row(env, low.w, high.w, four));
}

/* For each row, octet `index` of a coded run, as a word of four-bit weights. `factors` are those
 * of the same 16 columns. */
FUNCTION uint4 expand_octets(ENV, uint4 codes, uint4 signs, factor_bits factors, uint index)
{
    uint tops = factors.mins >> tops_at(env, (factors.col & ~31U) + 8U * index) % 8U;
    return UINT4(expand_octet(env, codes.x, tops, signs.x, index),
                 expand_octet(env, codes.y, tops >> 8, signs.y, index),
                 expand_octet(env, codes.z, tops >> 16, signs.z, index),
                 expand_octet(env, codes.w, tops >> 24, signs.w, index));
}

FUNCTION octet_bits load_octet(ENV, uint tile, uint quad, uint col)
{
    octet_bits bits;
    bits.b = bits.c = bits.d = UINT4(0U, 0U, 0U, 0U);
    bits.factors.d_01 = bits.factors.d_23 = bits.factors.dmin_01 = bits.factors.dmin_23 = 0U;
    bits.factors.scales = bits.factors.mins = bits.factors.col = 0U;
    if (KIND == TD_LAYOUT_FP8) {
        bits.a = load_plane(env, tile, quad, col, LOW_AT, 8U);
        bits.b = load_plane(env, tile, quad, col + 4U, LOW_AT, 8U);
        bits.c = load_plane(env, tile, quad, col, 0U, 0U);
        return bits;
    }
    if (KIND != TD_LAYOUT_QUANT) {
        uint at = tile / 4U + 2U * col + quad;
        bits.a = weight_quads[at];
        bits.b = weight_quads[at + 4U];
        bits.c = weight_quads[at + 8U];
        bits.d = weight_quads[at + 12U];
        return bits;
    }
    bits.a = load_plane(env, tile, quad, col, LOW_AT, stored_low_bits(env));
    if (LOW_BITS == 8U)
        bits.b = load_plane(env, tile, quad, col + 4U, LOW_AT, LOW_BITS);
    if (stored_high_bits(env) != 0U)
        bits.c = load_plane(env, tile, quad, col, HIGH_AT, stored_high_bits(env));
    bits.factors = load_factors(env, tile, quad, col);
    return bits;
}

/* `col` is the first of the octet's first or second four columns, as in the next function. */
FUNCTION uint4 octet_levels(ENV, octet_bits bits, uint col)
{
    uint4 low = LOW_BITS == 8U && (col & 4U) != 0U ? bits.b : bits.a;
    if (CODES != 0U)
        low = expand_octets(env, low, bits.c, bits.factors, col / 8U % 4U);
    return levels(env, low, bits.c, col / 4U);
}

/* The same less ZERO. Flipping the top bits first keeps one byte from borrowing from the next. */
FUNCTION uint4 centred_levels(ENV, octet_bits bits, uint col)
{
    uint4 q = octet_levels(env, bits, col);
    if (LOW_BITS == 8U)
        return q;
    uint top = 0x80808080U, zeros = ZERO * 0x01010101U;
    return UINT4(((q.x ^ top) - zeros) ^ top, ((q.y ^ top) - zeros) ^ top,
                 ((q.z ^ top) - zeros) ^ top, ((q.w ^ top) - zeros) ^ top);
}

FUNCTION float4 plain_column(ENV, uint4 words, bool is_odd)
{
    if (KIND == TD_LAYOUT_BF16)
        return floats_of(is_odd ? words & 0xffff0000U : words << 16U);
    float2 x = UNPACK_F16(words.x), y = UNPACK_F16(words.y), z = UNPACK_F16(words.z),
           w = UNPACK_F16(words.w);
    return is_odd ? FLOAT4(x.y, y.y, z.y, w.y) : FLOAT4(x.x, y.x, z.x, w.x);
}

RECORD(four_columns)
{
    float4 of[4];
};

FUNCTION four_columns decode_four(ENV, octet_bits bits, uint col)
{
    four_columns w;
    if (KIND == TD_LAYOUT_FP8) {
        uint4 words = (col & 4U) == 0U ? bits.a : bits.b;
        float4 a = fp8_quad(words.x, bits.c.x), b = fp8_quad(words.y, bits.c.y),
               c = fp8_quad(words.z, bits.c.z), d = fp8_quad(words.w, bits.c.w);
        w.of[0] = FLOAT4(a.x, b.x, c.x, d.x);
        w.of[1] = FLOAT4(a.y, b.y, c.y, d.y);
        w.of[2] = FLOAT4(a.z, b.z, c.z, d.z);
        w.of[3] = FLOAT4(a.w, b.w, c.w, d.w);
        return w;
    }
    if (KIND != TD_LAYOUT_QUANT) {
        uint4 first = (col & 4U) == 0U ? bits.a : bits.c,
              second = (col & 4U) == 0U ? bits.b : bits.d;
        UNROLL
        for (uint i = 0U; i < 4U; i++)
            w.of[i] = plain_column(env, i < 2U ? first : second, i % 2U != 0U);
        return w;
    }
    quad_factors f = decode_factors(env, bits.factors);
    uint4 q = octet_levels(env, bits, col);
    UNROLL
    for (uint i = 0U; i < 4U; i++) {
        float4 level_of = FLOAT4(signed_byte(q.x >> 8U * i), signed_byte(q.y >> 8U * i),
                                 signed_byte(q.z >> 8U * i), signed_byte(q.w >> 8U * i));
        w.of[i] = (level_of - TO_FLOAT(ZERO)) * f.scale - f.offset;
    }
    return w;
}

FUNCTION float4 add_four(float4 sum, four_columns w, float4 x)
{
    return sum + w.of[0] * x.x + w.of[1] * x.y + w.of[2] * x.z + w.of[3] * x.w;
}

/* An octet as f16: for each row, its eight columns. */
RECORD(octet_halves)
{
    uint4 of[4];
};

#define ROW_AS_HALVES(row)                                                        \
    UINT4(PACK_F16(a.of[0].row, a.of[1].row), PACK_F16(a.of[2].row, a.of[3].row), \
          PACK_F16(b.of[0].row, b.of[1].row), PACK_F16(b.of[2].row, b.of[3].row))

FUNCTION octet_halves decode_halves(ENV, octet_bits bits, uint col)
{
    octet_halves w;
    if (KIND == TD_LAYOUT_F16) {
        w.of[0] = UINT4(bits.a.x, bits.b.x, bits.c.x, bits.d.x);
        w.of[1] = UINT4(bits.a.y, bits.b.y, bits.c.y, bits.d.y);
        w.of[2] = UINT4(bits.a.z, bits.b.z, bits.c.z, bits.d.z);
        w.of[3] = UINT4(bits.a.w, bits.b.w, bits.c.w, bits.d.w);
        return w;
    }
    four_columns a = decode_four(env, bits, col & ~4U), b = decode_four(env, bits, col | 4U);
    w.of[0] = ROW_AS_HALVES(x);
    w.of[1] = ROW_AS_HALVES(y);
    w.of[2] = ROW_AS_HALVES(z);
    w.of[3] = ROW_AS_HALVES(w);
    return w;
}
