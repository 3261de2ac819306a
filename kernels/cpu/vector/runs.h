/* The rest of what blocks.h asks for, where products are summed straight into 32 bits. */
#ifndef TD_CPU_VECTOR_RUNS_H
#define TD_CPU_VECTOR_RUNS_H

SPECIALISED size_t run_quads(td_layout layout)
{
    return layout.group == 16 ? 4 : 8;
}

SPECIALISED ints run_scales(td_layout layout, const uint8_t *plane, size_t v)
{
    if (!layout.group)
        return (ints){0} + 1;
    const uint8_t *from = plane + v * LANES;
    return layout.factors == TD_FACTORS_NIBBLES ? load_u8(from) & 15 : load_i8(from);
}

SPECIALISED ints run_end(td_layout layout, ints sums, ints scales)
{
    return layout.group ? sums * scales : sums;
}

#endif
