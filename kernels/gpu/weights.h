/* Reading abi/layout.h from `weights`, a buffer of words. `tile` is a tile's first word, counted
 * as if there were no book. The buffer starts with a slice, and so with a coded layout's book. */

/* 32 weights of a quantised row: where their bits are, and the factors of each 16. */
RECORD(weight_run)
{
    uint low, high;
    uint tops; /* of a coded run's codes, the first lowest */
    float2 scale, offset;
};

FUNCTION uint block_at(ENV, uint tile, uint col)
{
    uint book_words = CODES != 0U ? TD_BOOK_WORDS(TOP_BITS) : 0U;
    return book_words + tile + (col >> BLOCK_SHIFT) * (BLOCK_BYTES * TD_GPU_TILE_ROWS / 4U);
}

FUNCTION uint col_in_block(ENV, uint col)
{
    return col & ((1U << BLOCK_SHIFT) - 1U);
}

/* Of a column in a block, as the next function's is. */
FUNCTION uint group_of(ENV, uint col)
{
    return col >> (GROUP == 16U ? 4 : 5);
}

/* Where the top bits of the column's octet start in their plane, in bits. */
FUNCTION uint tops_at(ENV, uint col)
{
    return col / 8U * CODES * TOP_BITS;
}

/* The bits for each weight that the low plane has, and the high one. */
FUNCTION uint stored_low_bits(ENV)
{
    return CODES != 0U ? CODES : LOW_BITS;
}

FUNCTION uint stored_high_bits(ENV)
{
    return CODES != 0U && TD_HAS_SIGNS(TOP_BITS) ? 1U : HIGH_BITS;
}

/* Only a layout with a lookup table and halves has them. Saying so spares CUDA's other entries the
 * test, which they would make at run time. */
FUNCTION bool has_e4m3_scales(ENV)
{
    return HAS_LOOKUP != 0U && HAS_HALVES != 0U && CODES == 0U && FACTORS == TD_FACTORS_E4M3;
}

FUNCTION float scale_factor(ENV)
{
    return BITS_TO_FLOAT((127U - SCALE_SHIFT) << 23);
}

/* Element `index` of a plane of 8- or 16-bit elements, in the low bits of the result. */
FUNCTION uint plane_element(ENV, uint block, uint plane_at, uint index, uint row, uint bytes)
{
    uint at = (plane_at + index * bytes) * TD_GPU_TILE_ROWS + row * bytes;
    return weights[block + at / 4U] >> (at % 4U * 8U);
}

/* Scales are often subnormal, and UNPACK_F16 may flush those to zero. */
FUNCTION float f16_scale(uint bits)
{
    float subnormal =
        TO_FLOAT(bits & 0x3ffU) * ((bits & 0x8000U) != 0U ? -1.0F : 1.0F) / 16777216.0F;
    return (bits & 0x7c00U) == 0U ? subnormal : UNPACK_F16(bits).x;
}

/* The E4M3 floats in bytes 1 and 3, over 256. */
FUNCTION float2 fp8_pair(uint word)
{
    uint pair = TD_FP8_AS_F16(word);
#ifdef UNPACK_KEEPS_SUBNORMALS
    return UNPACK_F16(pair);
#else
    return FLOAT2(f16_scale(pair), f16_scale(pair >> 16));
#endif
}

/* `d` has the bits of the block's scale. */
FUNCTION float4 fp8_quad(uint word, uint d)
{
    float2 first = fp8_pair(word << 8), second = fp8_pair(word);
    return FLOAT4(first.x, first.y, second.x, second.y) * (256.0F * BITS_TO_FLOAT(d));
}

FUNCTION float block_scale(ENV, uint block, uint row)
{
    if (has_e4m3_scales(env))
        return BITS_TO_FLOAT(weights[block]);
    if (FACTORS != TD_FACTORS_POWER)
        return f16_scale(plane_element(env, block, 0U, 0U, row, 2U));
    uint e = plane_element(env, block, 0U, 0U, row, 1U) & 255U;
    return BITS_TO_FLOAT(TD_POWER_BITS(e));
}

FUNCTION float group_scale(ENV, uint block, uint group, uint row)
{
    uint bits = plane_element(env, block, SCALES_AT, CODES != 0U ? group / 2U : group, row, 1U);
    if (CODES != 0U)
        return TO_FLOAT(2U * (bits >> (group % 2U * 4U) & 15U) + 1U);
    if (has_e4m3_scales(env))
        return 256.0F * fp8_pair(bits << 8).x;
    return signed_byte(FACTORS == TD_FACTORS_NIBBLES ? bits & 15U : bits);
}

FUNCTION float group_min(ENV, uint block, uint group, uint row)
{
    uint bits = plane_element(env, block, MINS_AT, group, row, 1U) & 255U;
    return TO_FLOAT(FACTORS == TD_FACTORS_NIBBLES ? bits >> 4 : bits);
}

FUNCTION weight_run read_run(ENV, uint tile, uint row, uint col)
{
    uint block = block_at(env, tile, col), first = col_in_block(env, col);
    uint low_bits = stored_low_bits(env), high_bits = stored_high_bits(env);
    float d = block_scale(env, block, row) * scale_factor(env);
    float dmin = HAS_MIN != 0U ? f16_scale(plane_element(env, block, DMIN_AT, 0U, row, 2U)) : 0.0F;

    weight_run run;
    run.low = block + (LOW_AT + first * low_bits / 8U) * (TD_GPU_TILE_ROWS / 4U) + row;
    run.high = block + (HIGH_AT + first * high_bits / 8U) * (TD_GPU_TILE_ROWS / 4U) + row;
    run.tops = 0U;
    if (TOP_BITS != 0U) {
        uint at = tops_at(env, first);
        run.tops = (plane_element(env, block, MINS_AT, at / 8U, row, 1U) & 255U) >> at % 8U |
                   plane_element(env, block, MINS_AT, at / 8U + 1U, row, 1U) << 8;
    }
    run.scale = FLOAT2(d, d);
    run.offset = FLOAT2(dmin, dmin);
    if (GROUP != 0U) {
        uint a = group_of(env, first), b = GROUP == 16U ? a + 1U : a;
        run.scale.x *= group_scale(env, block, a, row);
        run.scale.y *= group_scale(env, block, b, row);
        if (HAS_MIN != 0U) {
            run.offset.x *= group_min(env, block, a, row);
            run.offset.y *= group_min(env, block, b, row);
        }
    }
    return run;
}

FUNCTION uint quad_bits(ENV, uint first_word, uint quad, uint bits)
{
    uint word = weights[first_word + TD_QUAD_WORD(quad, bits) * TD_GPU_TILE_ROWS];
    return word >> TD_QUAD_SHIFT(quad, bits) & ((1U << bits) - 1U) * 0x01010101U;
}

/* Octet `index` of a coded run. `codes` is the word of the low plane that holds its codes, and
 * `tops` starts with their top bits. */
FUNCTION uint expand_octet(ENV, uint codes, uint tops, uint signs, uint index)
{
    uint mask = (1U << TOP_BITS) - 1U;
    codes >>= index * CODES % 4U * 8U;
    uint code = (codes & 255U) | (tops & mask) << 8;
    uint octet = weights[code & (TD_BOOK_WORDS(TOP_BITS) - 1U)];
    if (CODES == 2U)
        octet |= weights[(codes >> 8 & 255U) | (tops >> TOP_BITS & mask) << 8] << 4;
    return octet |
           ((TD_HAS_SIGNS(TOP_BITS) ? signs << (3U - index) : 0U - (code >> 11)) & TD_SIGN_BITS);
}

FUNCTION uint coded_quad_bits(ENV, weight_run run, uint quad)
{
    uint index = quad / 2U, signs = TD_HAS_SIGNS(TOP_BITS) ? weights[run.high] : 0U;
    uint octet = expand_octet(env, weights[run.low + index * CODES / 4U * TD_GPU_TILE_ROWS],
                              run.tops >> tops_at(env, 8U * index), signs, index);
    return octet >> TD_QUAD_SHIFT(quad, 4U) & 0x0f0f0f0fU;
}

/* In the lowest byte, the entry that the lowest four bits choose. The table stays in registers:
 * selects cost less than memory that each invocation indexes differently. */
FUNCTION uint table_entry(ENV, uint bits)
{
    uint low = (bits & 4U) == 0U ? LOOKUP_0 : LOOKUP_1,
         high = (bits & 4U) == 0U ? LOOKUP_2 : LOOKUP_3;
    return ((bits & 8U) == 0U ? low : high) >> ((bits & 3U) * 8U);
}

/* The q of the weight whose stored bits are the lowest byte of `bits`. */
FUNCTION float level(ENV, uint bits)
{
    return signed_byte(HAS_LOOKUP == 0U ? bits : table_entry(env, bits));
}

FUNCTION float4 run_quad(ENV, weight_run run, uint quad)
{
    uint q = CODES != 0U ? coded_quad_bits(env, run, quad)
                         : quad_bits(env, run.low, quad, LOW_BITS) << TD_LOW_SHIFT(LOW_BITS);
    if (HIGH_BITS != 0U)
        q |= quad_bits(env, run.high, quad, HIGH_BITS) << LOW_BITS;
    float4 values =
        FLOAT4(level(env, q), level(env, q >> 8), level(env, q >> 16), level(env, q >> 24));
    return (values - TO_FLOAT(ZERO)) * (quad < 4U ? run.scale.x : run.scale.y) -
           (quad < 4U ? run.offset.x : run.offset.y);
}

FUNCTION float4 plain_quad(ENV, uint tile, uint row, uint quad)
{
    if (KIND == TD_LAYOUT_FP8) {
        uint d_at = block_at(env, tile, 4U * quad) + row;
        uint word_at = d_at + (1U + quad % (TD_FP8_BLOCK / 4U)) * TD_GPU_TILE_ROWS;
        return fp8_quad(weights[word_at], weights[d_at]);
    }
    uint at = tile + quad * (LOW_BITS / 8U) * TD_GPU_TILE_ROWS + row;
    uint a = weights[at], b = weights[at + TD_GPU_TILE_ROWS];
    if (KIND == TD_LAYOUT_F32)
        return FLOAT4(BITS_TO_FLOAT(a), BITS_TO_FLOAT(b),
                      BITS_TO_FLOAT(weights[at + 2U * TD_GPU_TILE_ROWS]),
                      BITS_TO_FLOAT(weights[at + 3U * TD_GPU_TILE_ROWS]));
    if (KIND == TD_LAYOUT_BF16)
        return FLOAT4(BITS_TO_FLOAT(a << 16), BITS_TO_FLOAT(a & 0xffff0000U),
                      BITS_TO_FLOAT(b << 16), BITS_TO_FLOAT(b & 0xffff0000U));
    float2 low = UNPACK_F16(a), high = UNPACK_F16(b);
    return FLOAT4(low.x, low.y, high.x, high.y);
}
