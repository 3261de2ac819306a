/* Without VNNI, dot_pairs() multiplies unsigned by signed bytes into sums of pairs, in 16 bits.
 * Widening takes the same multiplier again, so unsigned q stay in 16 bits for a whole run. Their
 * sums may wrap, but end up exact if the true sum of (q - zero) * x fits: over 32 columns while
 * |q - zero| is at most 16, and over 16 while it is at most 32.
 *
 * Signed q give their signs to the inputs. Those under 64 still stay in 16 bits for two quads. */
#ifndef TD_CPU_X86_PAIRS_H
#define TD_CPU_X86_PAIRS_H

SPECIALISED bool is_small_signed(td_layout layout)
{
    return layout.zero == 64;
}

SPECIALISED size_t run_quads(td_layout layout)
{
    if (is_small_signed(layout))
        return 2;
    bool is_wide = (1U << (layout.low_bits + layout.high_bits)) - layout.zero > 16;
    return layout.group == 16 || (is_wide && !is_signed(layout)) ? 4 : 8;
}

SPECIALISED octets run_weights(td_layout layout, octets q)
{
    return is_small_signed(layout) ? q - 64 : q;
}

SPECIALISED ints add_short_pairs(ints sums, shorts a, const int16_t b[2])
{
    return held(sums + dot_shorts(a, (shorts)splat_word(b)));
}

SPECIALISED ints run_start(td_layout layout, const td_q8_block *x, size_t half)
{
    if (!layout.zero || is_small_signed(layout))
        return (ints){0};
    shorts sums = (shorts)splat_word(x->negated_sums[half]);
    if (run_quads(layout) == 8)
        sums += (shorts)splat_word(x->negated_sums[1]);
    return (ints)(sums * (uint16_t)layout.zero);
}

SPECIALISED ints run_add(td_layout layout, ints sums, octets q, octets x)
{
    if (is_signed(layout))
        sums += dot_shorts(dot_signed_pairs(q, x), (shorts){0} + 1);
    else if (is_small_signed(layout))
        sums = (ints)((shorts)sums + dot_signed_pairs(q, x));
    else
        sums = (ints)((shorts)sums + dot_pairs(q, x));
    return held(sums);
}

/* For sums of 16 bits, a row's scale is in both halves of its lane. */
SPECIALISED ints run_scales(td_layout layout, const uint8_t *plane, size_t v)
{
    if (!layout.group)
        return (ints)((shorts){0} + 1);
    if (is_signed(layout))
        return load_i8(plane + v * LANES);
    words rows = (lane_numbers() + (uint32_t)(v * LANES)) * 0x01010101U;
    if (!layout.has_min)
        return (ints)((signed_shorts)look_up(load_table(plane), (octets)rows) >> 8);
    shorts scales = (shorts)look_up(load_table(plane), (octets)(rows | 0x80008000U)); /* zeroes */
    return (ints)(layout.factors == TD_FACTORS_NIBBLES ? scales & 15 : scales);
}

SPECIALISED ints run_end(td_layout layout, ints sums, ints scales)
{
    if (is_signed(layout))
        return layout.group ? sums * scales : sums;
    return dot_shorts((shorts)sums, (shorts)scales);
}

#endif
