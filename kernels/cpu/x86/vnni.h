/* VNNI multiplies unsigned by signed bytes, in dot_bytes(). Signed q are raised by 128, and a run
 * starts by taking away what that, or the layout's zero, will add. */
#ifndef TD_CPU_X86_VNNI_H
#define TD_CPU_X86_VNNI_H

#include "cpu/vector/runs.h"

SPECIALISED ints run_start(td_layout layout, const td_q8_block *x, size_t half)
{
    const uint16_t excess = is_signed(layout) ? 128 : (uint16_t)layout.zero;
    if (!excess)
        return (ints){0};
    shorts sums = (shorts)splat_word(x->negated_sums[half]);
    if (run_quads(layout) == 8)
        sums += (shorts)splat_word(x->negated_sums[1]);
    return dot_shorts(sums, (shorts){0} + excess);
}

SPECIALISED ints run_add(td_layout layout, ints sums, octets q, octets x)
{
    return dot_bytes(sums, is_signed(layout) ? q ^ 128 : q, x);
}

#endif
