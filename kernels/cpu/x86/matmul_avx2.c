/* A vector holds one word of each of a tile's eight rows, so a lane accumulates one row and the
 * inputs are broadcast: no sum across a vector is needed. */
#include "base/arith.h"
#include "cpu/matmul.h"
#include "cpu/x86/avx2.h"

#define LANES ((size_t)TD_CPU_TILE_ROWS)
#define PREFETCH_AHEAD_BYTES 1024

void td_quantise_avx2(const float *restrict in, size_t count, td_q8_block *restrict out)
{
    for (const float *end = in + count; in < end; in += 32, out++) {
        __m256 x[4], magnitude = _mm256_setzero_ps(), zero_or_nan = magnitude;
        UNROLLED
        for (size_t i = 0; i < 4; i++) {
            x[i] = _mm256_loadu_ps(in + 8 * i);
            magnitude = _mm256_max_ps(magnitude, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x[i]));
            zero_or_nan = _mm256_fmadd_ps(x[i], _mm256_setzero_ps(), zero_or_nan);
        }
        float max = reduce_max(magnitude);
        __m256 inverse = _mm256_set1_ps(max > TD_Q8_SMALLEST_MAX ? 127 / max : 0);
        __m256i q[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            q[i] = _mm256_cvtps_epi32(_mm256_mul_ps(x[i], inverse));

        /* Packing works within 128-bit halves; the permutation restores the order of the quads. */
        __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)out->q, bytes);
        out->scale = max / 127 + reduce_sum(zero_or_nan);
        td_q8_block_set_sums(out);
    }
}

/* Two neighbouring columns of the eight rows, as pairs. F16 has rows 0-3 and rows 4-7; the others
 * have rows 0, 1, 4, 5 and rows 2, 3, 6, 7. */
SPECIALISED void load_columns(uint32_t kind, const uint8_t *from, __m256 pairs[2])
{
    if (kind == TD_LAYOUT_F16) {
        pairs[0] = load_f16(from);
        pairs[1] = load_f16(from + 16);
    } else if (kind == TD_LAYOUT_BF16) {
        pairs[0] =
            _mm256_castsi256_ps(_mm256_unpacklo_epi16(_mm256_setzero_si256(), load_256(from)));
        pairs[1] =
            _mm256_castsi256_ps(_mm256_unpackhi_epi16(_mm256_setzero_si256(), load_256(from)));
    } else {
        pairs[0] = _mm256_castsi256_ps(_mm256_unpacklo_epi32(load_256(from), load_256(from + 32)));
        pairs[1] = _mm256_castsi256_ps(_mm256_unpackhi_epi32(load_256(from), load_256(from + 32)));
    }
}

SPECIALISED void add_columns(uint32_t kind, const uint8_t *from, const float *pair, __m256 sums[2])
{
    __m256 weights[2];
    load_columns(kind, from, weights);
    sums[0] = _mm256_fmadd_ps(weights[0], broadcast_pair(pair), sums[0]);
    sums[1] = _mm256_fmadd_ps(weights[1], broadcast_pair(pair), sums[1]);
}

SPECIALISED void tile_plain(uint32_t kind, const uint8_t *tile, size_t cols,
                            const void *const *inputs, size_t count, float out[][TD_CPU_TILE_ROWS])
{
    const size_t pair_bytes = (kind == TD_LAYOUT_F32 ? 8 : 4) * LANES;
    __m256 sums[TD_CPU_MAX_INPUTS][2] = {{{0}}};
    size_t col = 0;
    for (; col + 2 <= cols; col += 2, tile += pair_bytes) {
        __builtin_prefetch(tile + PREFETCH_AHEAD_BYTES);
        UNROLLED
        for (size_t i = 0; i < count; i++)
            add_columns(kind, tile, (const float *)inputs[i] + col, sums[i]);
    }
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        if (col < cols)
            add_columns(kind, tile, (const float[2]){((const float *)inputs[i])[col], 0}, sums[i]);
        _mm256_storeu_ps(out[i], kind == TD_LAYOUT_F16 ? add_pairs(sums[i][0], sums[i][1])
                                                       : _mm256_hadd_ps(sums[i][0], sums[i][1]));
    }
}

SPECIALISED __m256i load_bits(const uint8_t *plane, size_t quad, uint32_t bits, int to_bit)
{
    __m256i word = load_256(plane + TD_QUAD_WORD(quad, bits) * 4 * LANES);
    int shift = (int)TD_QUAD_SHIFT(quad, bits) - to_bit;
    if (shift)
        word = shift > 0 ? _mm256_srli_epi16(word, shift) : _mm256_slli_epi16(word, -shift);
    return bits == 8
               ? word
               : _mm256_and_si256(word, _mm256_set1_epi8((char)(((1 << bits) - 1) << to_bit)));
}

/* Each row's stored bits for a quad of the 32 columns from `col` on. */
SPECIALISED __m256i load_quad(td_layout layout, const uint8_t *block, size_t col, size_t quad)
{
    const td_planes at = td_layout_planes(layout);
    const uint8_t *low = block + (at.low + col / 8 * layout.low_bits) * LANES;
    const uint8_t *high = block + (at.high + col / 8 * layout.high_bits) * LANES;
    __m256i bits = load_bits(low, quad, layout.low_bits, 0);
    if (layout.high_bits)
        bits = _mm256_or_si256(bits, load_bits(high, quad, layout.high_bits, (int)layout.low_bits));
    return bits;
}

/* Each row's byte of a plane, in the top of both halves of its lane. */
SPECIALISED __m256i load_group_bytes(td_layout layout, const uint8_t *block, size_t plane_at,
                                     size_t col)
{
    const __m256i spread = _mm256_setr_epi32(0, 0x01010101, 0x02020202, 0x03030303, 0x04040404,
                                             0x05050505, 0x06060606, 0x07070707);
    return _mm256_shuffle_epi8(broadcast_64(block + (plane_at + col / layout.group) * LANES),
                               spread);
}

/* The scale of each row's group, in both halves of its lane. */
SPECIALISED __m256i load_scales(td_layout layout, const uint8_t *block, size_t col)
{
    if (!layout.group)
        return _mm256_set1_epi16(1);
    __m256i bytes = load_group_bytes(layout, block, td_layout_planes(layout).scales, col);
    return layout.factors == TD_FACTORS_NIBBLES ? _mm256_and_si256(bytes, _mm256_set1_epi16(15))
                                                : _mm256_srai_epi16(bytes, 8);
}

/* dots[i] = the sum over 32 columns of s * q * input i, for signed q and groups of 32 or none. */
SPECIALISED void dot_signed(td_layout layout, __m256i lookup, const uint8_t *block, size_t col,
                            const td_q8_block *const *x, size_t count, __m256i *dots)
{
    const __m256i scales = load_scales(layout, block, col);
    UNROLLED
    for (size_t quad = 0; quad < 8; quad++) {
        __m256i q = load_quad(layout, block, col, quad);
        if (layout.has_lookup)
            q = _mm256_shuffle_epi8(lookup, q);
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            __m256i signed_x = _mm256_sign_epi8(broadcast_32(x[i]->q + 4 * quad), q);
            __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(q), signed_x);
            dots[i] = _mm256_add_epi32(dots[i], _mm256_madd_epi16(pairs, scales));
        }
    }
}

/* dots[i] = the sum over 32 columns of s * (q - zero) * input i, for unsigned q.
 *
 * Columns are summed in 16 bits, two to a quad. The sum of q * input may wrap, but the result is
 * exact if the true sum of (q - zero) * input fits: over 32 columns while |q - zero| is at most 16,
 * and over 16 while it is at most 32. */
SPECIALISED void dot_unsigned(td_layout layout, __m256i lookup, const uint8_t *block, size_t col,
                              const td_q8_block *const *x, size_t count, __m256i *dots)
{
    const bool sums_halves =
        layout.group == 16 || (1U << (layout.low_bits + layout.high_bits)) - layout.zero > 16;
    __m256i sums[TD_CPU_MAX_INPUTS] = {{0}};

    UNROLLED
    for (size_t quad = 0; quad < 8; quad++) {
        __m256i q = load_quad(layout, block, col, quad);
        if (layout.has_lookup)
            q = _mm256_shuffle_epi8(lookup, q);
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            __m256i pairs = _mm256_maddubs_epi16(q, broadcast_32(x[i]->q + 4 * quad));
            sums[i] = _mm256_add_epi16(sums[i], pairs);
            /* Keeps the compiler from reordering the sum into a tree, which spills. */
            __asm__("" : "+x"(sums[i]));
            if (layout.zero && quad % 4 == 3) {
                __m256i excess = _mm256_slli_epi16(broadcast_32(x[i]->pair_sums[quad / 4]),
                                                   __builtin_ctz(layout.zero));
                sums[i] = _mm256_sub_epi16(sums[i], excess);
            }
            if (quad == 7 || (quad == 3 && sums_halves)) {
                __m256i scales = load_scales(layout, block, col + 4 * quad);
                dots[i] = _mm256_add_epi32(dots[i], _mm256_madd_epi16(sums[i], scales));
                sums[i] = _mm256_setzero_si256();
            }
        }
    }
}

SPECIALISED __m256i load_8_bytes(const uint8_t *from)
{
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

/* Adds the sum over 32 columns of m * input. */
SPECIALISED __m256 add_mins(td_layout layout, const uint8_t *block, size_t col,
                            const td_q8_block *x, __m256 sum)
{
    const size_t mins_at = td_layout_planes(layout).mins;
    if (!layout.group)
        return _mm256_add_ps(_mm256_set1_ps(x->sum), sum);
    if (layout.group == 32) {
        __m256i mins = load_8_bytes(block + (mins_at + col / 32) * LANES);
        return _mm256_fmadd_ps(_mm256_cvtepi32_ps(mins), _mm256_set1_ps(x->sum), sum);
    }
    __m256i dots = _mm256_setzero_si256();
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        __m256i mins = _mm256_srli_epi16(load_group_bytes(layout, block, mins_at, col + 16 * half),
                                         layout.factors == TD_FACTORS_NIBBLES ? 12 : 8);
        dots = _mm256_add_epi32(dots, _mm256_madd_epi16(mins, broadcast_32(x->pair_sums[half])));
    }
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), _mm256_set1_ps(x->scale), sum);
}

SPECIALISED __m256 load_d(td_layout layout, const uint8_t *block)
{
    if (layout.factors != TD_FACTORS_POWER)
        return load_f16(block);
    /* Of TD_POWER_BITS's two forms, the one that applies is the larger. */
    __m256i e = load_8_bytes(block), one = _mm256_set1_epi32(1);
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_slli_epi32(_mm256_add_epi32(e, one), 21),
                                                _mm256_slli_epi32(_mm256_sub_epi32(e, one), 23)));
}

SPECIALISED void add_block(td_layout layout, __m256i lookup, const uint8_t *block,
                           const td_q8_block **x, size_t count, __m256 *totals)
{
    const td_planes at = td_layout_planes(layout);
    const size_t bytes_a_round = at.end * LANES * 32 / layout.block;
    __m256 sums[TD_CPU_MAX_INPUTS] = {{0}}, min_sums[TD_CPU_MAX_INPUTS] = {{0}};

    for (size_t col = 0; col < layout.block; col += 32) {
        UNROLLED
        for (size_t line = 0; line < bytes_a_round; line += 64)
            __builtin_prefetch(block + 2 * PREFETCH_AHEAD_BYTES + col / 32 * bytes_a_round + line);

        __m256i dots[TD_CPU_MAX_INPUTS] = {{0}};
        if (layout.low_bits == 8 || (layout.has_lookup && !layout.zero))
            dot_signed(layout, lookup, block, col, x, count, dots);
        else
            dot_unsigned(layout, lookup, block, col, x, count, dots);
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            sums[i] =
                _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots[i]), _mm256_set1_ps(x[i]->scale), sums[i]);
            if (layout.has_min)
                min_sums[i] = add_mins(layout, block, col, x[i], min_sums[i]);
            x[i]++;
        }
    }
    UNROLLED
    for (size_t i = 0; i < count; i++) {
        totals[i] = _mm256_fmadd_ps(load_d(layout, block), sums[i], totals[i]);
        if (layout.has_min)
            totals[i] = _mm256_fnmadd_ps(load_f16(block + at.dmin * LANES), min_sums[i], totals[i]);
    }
}

SPECIALISED void tile_of(td_layout layout, const int8_t *levels, const uint8_t *tile, size_t cols,
                         const void *const *inputs, size_t count, float out[][TD_CPU_TILE_ROWS])
{
    if (layout.kind != TD_LAYOUT_QUANT) {
        tile_plain(layout.kind, tile, cols, inputs, count, out);
        return;
    }
    const __m256i lookup = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)levels));
    const td_q8_block *x[TD_CPU_MAX_INPUTS];
    __m256 totals[TD_CPU_MAX_INPUTS] = {{0}};
    UNROLLED
    for (size_t i = 0; i < count; i++)
        x[i] = inputs[i];
    for (size_t col = 0; col < cols;
         col += layout.block, tile += td_layout_planes(layout).end * LANES)
        add_block(layout, lookup, tile, x, count, totals);
    UNROLLED
    for (size_t i = 0; i < count; i++)
        _mm256_storeu_ps(out[i], totals[i]);
}

/* A lookup table is read at run time. With a zero, its entries are within 16 of that. */
/* clang-format off */
#define LAYOUTS(X) \
    /*                    kind           block group low high zero min factors         lookup */ \
    X(tile_f32,           TD_LAYOUT_F32,     4,   0,  32,  0,   0,  0, TD_FACTORS_WIDE,    0) \
    X(tile_f16,           TD_LAYOUT_F16,     4,   0,  16,  0,   0,  0, TD_FACTORS_WIDE,    0) \
    X(tile_bf16,          TD_LAYOUT_BF16,    4,   0,  16,  0,   0,  0, TD_FACTORS_WIDE,    0) \
    X(tile_8,             TD_LAYOUT_QUANT,  32,   0,   8,  0,   0,  0, TD_FACTORS_WIDE,    0) \
    X(tile_4,             TD_LAYOUT_QUANT,  32,   0,   4,  0,   8,  0, TD_FACTORS_WIDE,    0) \
    X(tile_4_min,         TD_LAYOUT_QUANT,  32,   0,   4,  0,   0,  1, TD_FACTORS_WIDE,    0) \
    X(tile_5,             TD_LAYOUT_QUANT,  32,   0,   4,  1,  16,  0, TD_FACTORS_WIDE,    0) \
    X(tile_5_min,         TD_LAYOUT_QUANT,  32,   0,   4,  1,   0,  1, TD_FACTORS_WIDE,    0) \
    X(tile_2_groups,      TD_LAYOUT_QUANT, 256,  16,   2,  0,   0,  1, TD_FACTORS_NIBBLES, 0) \
    X(tile_3_groups,      TD_LAYOUT_QUANT, 256,  16,   2,  1,   4,  0, TD_FACTORS_WIDE,    0) \
    X(tile_4_groups,      TD_LAYOUT_QUANT, 256,  32,   4,  0,   0,  1, TD_FACTORS_WIDE,    0) \
    X(tile_5_groups,      TD_LAYOUT_QUANT, 256,  32,   4,  1,   0,  1, TD_FACTORS_WIDE,    0) \
    X(tile_6_groups,      TD_LAYOUT_QUANT, 256,  16,   4,  2,  32,  0, TD_FACTORS_WIDE,    0) \
    X(tile_lookup,        TD_LAYOUT_QUANT,  32,   0,   4,  0,   0,  0, TD_FACTORS_WIDE,    1) \
    X(tile_lookup_groups, TD_LAYOUT_QUANT, 256,  32,   4,  0,   0,  0, TD_FACTORS_WIDE,    1) \
    X(tile_lookup_power,  TD_LAYOUT_QUANT,  32,   0,   4,  0,  16,  0, TD_FACTORS_POWER,   1)
/* clang-format on */

#define DEFINE_KERNEL(name, ...)                                                               \
    static void name(const td_layout *layout, const uint8_t *tile, uint32_t cols,              \
                     const void *const *inputs, uint32_t count, float out[][TD_CPU_TILE_ROWS]) \
    {                                                                                          \
        const td_layout constant = {__VA_ARGS__, {0}};                                         \
        if (count == 1)                                                                        \
            tile_of(constant, layout->lookup, tile, cols, inputs, 1, out);                     \
        else if (count == 2)                                                                   \
            tile_of(constant, layout->lookup, tile, cols, inputs, 2, out);                     \
        else if (count == 3)                                                                   \
            tile_of(constant, layout->lookup, tile, cols, inputs, 3, out);                     \
        else                                                                                   \
            tile_of(constant, layout->lookup, tile, cols, inputs, 4, out);                     \
    }
#define LIST_KERNEL(name, ...) {name, {__VA_ARGS__, {0}}},

LAYOUTS(DEFINE_KERNEL)

td_tile_fn *td_tile_kernel_avx2(const td_layout *layout)
{
    static const struct {
        td_tile_fn *kernel;
        td_layout layout;
    } kernels[] = {LAYOUTS(LIST_KERNEL)};

    for (size_t i = 0; i < TD_COUNT(kernels); i++) {
        if (memcmp(&kernels[i].layout, layout, offsetof(td_layout, lookup)) == 0)
            return kernels[i].kernel;
    }
    return NULL;
}
