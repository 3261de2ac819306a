#ifndef TD_CPU_VECTOR_EXP_H
#define TD_CPU_VECTOR_EXP_H

/* e^x for x <= 0, to about 2e-7: 2^n times a Taylor polynomial of the remainder. NaN stays. Below
 * -60 it gives 0, since products with less would be slow subnormals. */
SPECIALISED floats exp_negative(floats x)
{
    static const float terms[] = {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1, 1};
    const floats whole = splat(0x1.8p23F + 127); /* adding it leaves n + 127 in the lowest bits */
    floats biased = fma_floats(x, splat(1.44269504F), whole);
    floats rest = fma_floats(biased - whole, splat(-0.693147181F), x), sum = splat(1 / 720.0F);
    UNROLLED
    for (size_t i = 0; i < TD_COUNT(terms); i++)
        sum = fma_floats(sum, rest, splat(terms[i]));
    return (floats)(~(x < -60) & (ints)(sum * (floats)((words)biased << 23)));
}

#endif
