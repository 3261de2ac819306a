/* Reading abi/layout.h from `weights`, a buffer of words. `tile` is a tile's first word. */

/* 32 weights of a quantised row: where their bits are, and the factors of each 16. */
RECORD(weight_run)
{
    uint low, high;
    float2 scale, offset;
};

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

FUNCTION float block_scale(ENV, uint block, uint row)
{
    if (FACTORS != TD_FACTORS_POWER)
        return f16_scale(plane_element(env, block, 0U, 0U, row, 2U));
    uint e = plane_element(env, block, 0U, 0U, row, 1U) & 255U;
    return BITS_TO_FLOAT(TD_POWER_BITS(e));
}

FUNCTION float group_scale(ENV, uint block, uint group, uint row)
{
    uint bits = plane_element(env, block, SCALES_AT, group, row, 1U);
    return signed_byte(FACTORS == TD_FACTORS_NIBBLES ? bits & 15U : bits);
}

FUNCTION float group_min(ENV, uint block, uint group, uint row)
{
    uint bits = plane_element(env, block, MINS_AT, group, row, 1U) & 255U;
    return TO_FLOAT(FACTORS == TD_FACTORS_NIBBLES ? bits >> 4 : bits);
}

FUNCTION weight_run read_run(ENV, uint tile, uint row, uint col)
{
    uint block = tile + (col >> BLOCK_SHIFT) * (BLOCK_BYTES * TD_GPU_TILE_ROWS / 4U);
    uint first = col & ((1U << BLOCK_SHIFT) - 1U);
    float d = block_scale(env, block, row);
    float dmin = HAS_MIN != 0U ? f16_scale(plane_element(env, block, DMIN_AT, 0U, row, 2U)) : 0.0F;

    weight_run run;
    run.low = block + (LOW_AT + first * LOW_BITS / 8U) * (TD_GPU_TILE_ROWS / 4U) + row;
    run.high = block + (HIGH_AT + first * HIGH_BITS / 8U) * (TD_GPU_TILE_ROWS / 4U) + row;
    run.scale = FLOAT2(d, d);
    run.offset = FLOAT2(dmin, dmin);
    if (GROUP != 0U) {
        uint a = first >> (GROUP == 16U ? 4 : 5), b = GROUP == 16U ? a + 1U : a;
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
    uint q = quad_bits(env, run.low, quad, LOW_BITS);
    if (HIGH_BITS != 0U)
        q |= quad_bits(env, run.high, quad, HIGH_BITS) << LOW_BITS;
    float4 values =
        FLOAT4(level(env, q), level(env, q >> 8), level(env, q >> 16), level(env, q >> 24));
    return (values - TO_FLOAT(ZERO)) * (quad < 4U ? run.scale.x : run.scale.y) -
           (quad < 4U ? run.offset.x : run.offset.y);
}

FUNCTION float4 plain_quad(ENV, uint tile, uint row, uint quad)
{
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
