#include "quant/unpack.h"

/* The files add Q4_1's and Q5_1's minimum, where the layout subtracts. */
#define F16_SIGN 0x8000U

/* `count` bytes hold 8 / bits runs of `count` fields: run 0 in their lowest bits, and so on up.
 * The fields go into `q` at bit `to_bit`; at bit 0 they replace what is there. */
static inline void spread(const uint8_t *restrict bytes, size_t count, uint32_t bits,
                          uint32_t to_bit, uint8_t *restrict q)
{
    for (uint32_t shift = 0; shift < 8; shift += bits, q += count) {
        for (size_t i = 0; i < count; i++) {
            uint8_t field = (uint8_t)((bytes[i] >> shift & ((1 << bits) - 1)) << to_bit);
            q[i] = to_bit ? q[i] | field : field;
        }
    }
}

/* Four bytes of fifth bits, in the weights' own order, and then the nibbles. */
static void unpack_five_bits(const uint8_t *restrict bytes, uint8_t *restrict q)
{
    spread(bytes + 4, 16, 4, 0, q);
    for (size_t i = 0; i < 32; i++)
        q[i] |= (uint8_t)((bytes[i / 8] >> i % 8 & 1) << 4);
}

void td_unpack_q4_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    spread(bytes + 2, 16, 4, 0, block->q);
}

void td_unpack_q4_1(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    block->dmin = td_load_u16(bytes + 2) ^ F16_SIGN;
    spread(bytes + 4, 16, 4, 0, block->q);
}

void td_unpack_q5_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    unpack_five_bits(bytes + 2, block->q);
}

void td_unpack_q5_1(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    block->dmin = td_load_u16(bytes + 2) ^ F16_SIGN;
    unpack_five_bits(bytes + 4, block->q);
}

void td_unpack_q8_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    memcpy(block->q, bytes + 2, 32);
}

void td_unpack_q2_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t i = 0; i < 16; i++) {
        block->scales[i] = bytes[i] & 15;
        block->mins[i] = bytes[i] >> 4;
    }
    for (size_t half = 0; half < 2; half++)
        spread(bytes + 16 + 32 * half, 32, 2, 0, block->q + 128 * half);
    block->d = td_load_u16(bytes + 80);
    block->dmin = td_load_u16(bytes + 82);
}

void td_unpack_q3_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t half = 0; half < 2; half++)
        spread(bytes + 32 + 32 * half, 32, 2, 0, block->q + 128 * half);
    spread(bytes, 32, 1, 2, block->q);
    spread(bytes + 96, 8, 4, 0, block->scales);
    spread(bytes + 104, 4, 2, 4, block->scales);
    for (size_t i = 0; i < 16; i++)
        block->scales[i] = (uint8_t)(block->scales[i] - 32);
    block->d = td_load_u16(bytes + 108);
}

/* Q4_K and Q5_K start alike. Twelve bytes hold eight 6-bit scales and mins: the first four of each
 * have a byte to themselves; the others have a nibble, and the two spare bits of those bytes. */
static void unpack_k_nibbles(const uint8_t *restrict bytes, size_t nibbles_at,
                             td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    block->dmin = td_load_u16(bytes + 2);
    const uint8_t *scales = bytes + 4, *mins = bytes + 8, *shared = bytes + 12;
    for (size_t i = 0; i < 4; i++) {
        block->scales[i] = scales[i] & 63;
        block->mins[i] = mins[i] & 63;
        block->scales[4 + i] = (uint8_t)((scales[i] >> 6) << 4 | (shared[i] & 15));
        block->mins[4 + i] = (uint8_t)((mins[i] >> 6) << 4 | shared[i] >> 4);
        spread(bytes + nibbles_at + 32 * i, 32, 4, 0, block->q + 64 * i);
    }
}

void td_unpack_q4_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    unpack_k_nibbles(bytes, 16, block);
}

void td_unpack_q5_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    unpack_k_nibbles(bytes, 48, block);
    spread(bytes + 16, 32, 1, 4, block->q);
}

void td_unpack_q6_k(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t half = 0; half < 2; half++) {
        spread(bytes + 64 * half, 64, 4, 0, block->q + 128 * half);
        spread(bytes + 128 + 32 * half, 32, 2, 4, block->q + 128 * half);
    }
    memcpy(block->scales, bytes + 192, 16);
    block->d = td_load_u16(bytes + 208);
}

void td_unpack_iq4_xs(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 8; i++) {
        int top = td_load_u16(bytes + 2) >> 2 * i & 3, rest = bytes[4 + i / 2] >> i % 2 * 4 & 15;
        block->scales[i] = (uint8_t)((top << 4 | rest) - 32);
        spread(bytes + 8 + 16 * i, 16, 4, 0, block->q + 32 * i);
    }
}

void td_unpack_mxfp4(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = bytes[0];
    spread(bytes + 1, 16, 4, 0, block->q);
}

void td_unpack_nvfp4(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t i = 0; i < 4; i++) {
        block->scales[i] = bytes[i] == 0x7f ? 0 : bytes[i] & 0x7f; /* the format takes NaN for 0 */
        spread(bytes + 4 + 8 * i, 8, 4, 0, block->q + 16 * i);
    }
}

/* Q1_0 and Q2_0 have their 16 bytes of fields in the weights' own order. */
static inline void unpack_in_order(const uint8_t *restrict bytes, uint32_t bits,
                                   td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 16; i++)
        spread(bytes + 2 + i, 1, bits, 0, block->q + 8 / bits * i);
}

void td_unpack_q1_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    unpack_in_order(bytes, 1, block);
}

void td_unpack_q2_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    unpack_in_order(bytes, 2, block);
}

void td_unpack_tq2_0(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t half = 0; half < 2; half++)
        spread(bytes + 32 * half, 32, 2, 0, block->q + 128 * half);
    block->d = td_load_u16(bytes + 64);
}
