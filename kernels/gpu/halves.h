/* Leaves a row as f16 in `halves`, scaled by a power of two into that range, and the inverse in
 * `row_scales`. The including kernel defines row_value(), which each invocation is asked only for
 * the columns 2 * THREAD and the next, and so on at steps of 2 * TD_GROUP_SIZE. */

/* The factor for a row, given the largest magnitude that each invocation has of it. The largest of
 * all lands in [2^14, 2^15). */
FUNCTION float choose_row_scale(ENV, uint row, float largest)
{
    uint exponent = max(FLOAT_TO_BITS(group_max(env, largest)) >> 23, 15U) - 14U;
    if (THREAD == 0U)
        row_scales[row] = BITS_TO_FLOAT(exponent << 23);
    return BITS_TO_FLOAT((254U - exponent) << 23);
}

FUNCTION void halve_row(ENV, uint row, uint pitch)
{
    float largest = 0.0F;
    for (uint col = 2U * THREAD; col < pitch; col += 2U * TD_GROUP_SIZE)
        largest = fmaxf(
            largest, fmaxf(fabsf(row_value(env, row, col)), fabsf(row_value(env, row, col + 1U))));

    float factor = choose_row_scale(env, row, largest);
    for (uint col = 2U * THREAD; col < pitch; col += 2U * TD_GROUP_SIZE)
        halves[(row * pitch + col) / 2U] =
            PACK_F16(row_value(env, row, col) * factor, row_value(env, row, col + 1U) * factor);
}
