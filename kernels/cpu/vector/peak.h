/* Products in registers alone, in chains that do not wait for each other. */
#ifndef TD_CPU_VECTOR_PEAK_H
#define TD_CPU_VECTOR_PEAK_H

static uint64_t peak(bool is_int8, uint32_t rounds)
{
    const td_layout nibbles = {.kind = TD_LAYOUT_QUANT, .block = 32, .low_bits = 4};
    volatile float unknown = 0;
    floats sums[MAX_SUMS], factor = splat(unknown);
    UNROLLED
    for (size_t i = 0; i < MAX_SUMS; i++)
        sums[i] = splat(unknown);
    for (uint32_t round = 0; is_int8 && round < rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < MAX_SUMS; i++)
            sums[i] = (floats)run_add(nibbles, (ints)sums[i], (octets)sums[i], (octets)factor);
    }
    for (uint32_t round = 0; !is_int8 && round < rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < MAX_SUMS; i++)
            sums[i] = fma_floats(sums[i], factor, sums[i]);
    }
    UNROLLED
    for (size_t i = 0; i < MAX_SUMS; i++)
        unknown = reduce_sum(sums[i]);
    return (uint64_t)rounds * MAX_SUMS * LANES * (is_int8 ? 4 : 1);
}

#endif
