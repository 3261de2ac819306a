/* VDPBF16PS adds two products of BF16 to each f32. It takes subnormals as zero. */
#include "cpu/x86/zmm.h"

#define WORD_COLS ((size_t)2)

SPECIALISED floats add_word(floats sums, words weights, octets input)
{
    return _mm512_dpbf16_ps(sums, (__m512bh)weights, (__m512bh)input);
}

#include "cpu/vector/words.h"

/* To the nearest, with ties to even. */
static void round_inputs(const float *restrict in, size_t count, uint16_t *restrict out)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const __m256bh rounded = _mm512_cvtneps_pbh(load_floats(in + i));
        memcpy(out + i, &rounded, sizeof(rounded));
    }
    if (i < count) {
        floats rest = {0};
        memcpy(&rest, in + i, (count - i) * sizeof(*in));
        const __m256bh rounded = _mm512_cvtneps_pbh(rest);
        memcpy(out + i, &rounded, TD_ROUND_UP(count - i, WORD_COLS) * sizeof(*out));
    }
}

const td_bf16_kernels td_kernels_avx512_bf16 = {round_inputs, {tile_words, panel_words}};
