/* VNNI multiplies unsigned by signed bytes, in dot_bytes(). Signed q are raised by 128, and a run
 * starts by taking away what that, or the layout's zero, will add. */
#ifndef TD_CPU_X86_VNNI_H
#define TD_CPU_X86_VNNI_H

#include "cpu/vector/runs.h"

SPECIALISED octets run_weights(td_layout layout, octets q)
{
    return is_signed(layout) ? q ^ 128 : q;
}

/* A zero is a power of two. */
SPECIALISED ints run_start(td_layout layout, const td_q8_block *x, size_t half)
{
    const uint32_t excess = is_signed(layout) ? 128 : layout.zero;
    if (!excess)
        return (ints){0};
    const ints offset = (ints)splat_word(&x->offsets[run_quads(layout) == 8 ? 2 : half]);
    return offset >> __builtin_ctz(128 / excess);
}

SPECIALISED ints run_add(td_layout layout, ints sums, octets q, octets x)
{
    (void)layout;
    return dot_bytes(sums, q, x);
}

#endif
