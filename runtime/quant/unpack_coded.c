/* The IQ formats whose weights come from a book. A block is 32 octets. */
#include "quant/unpack.h"

/* Field `index` of a run of them that fills each byte from the lowest bit up. */
static uint8_t field(const uint8_t *bytes, size_t index, uint32_t bits)
{
    return (uint8_t)(bytes[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1));
}

/* Bit i of `signs` is that of weight i. The octets come in order. */
static void set_signs(td_block *block, size_t octet, uint32_t signs)
{
    const uint32_t to_bytes = 0x00204081U; /* moves bit i of a nibble to byte i */
    uint32_t low = (signs & 15) * to_bytes & 0x01010101U;
    uint32_t high = (signs >> 4) * to_bytes & 0x01010101U;
    uint32_t *word = &block->signs[octet / 4];
    *word = (octet % 4 ? *word : 0) | (low | high << 4) << octet % 4;
}

/* Some formats store seven signs, and the eighth makes the number of negative weights even. */
static void set_seven_signs(td_block *block, size_t octet, uint32_t signs)
{
    set_signs(block, octet, signs | (uint32_t)__builtin_parity(signs) << 7);
}

/* A word of the XXS formats has the signs of four octets, and then their scale. */
static void unpack_signs_and_scale(const uint8_t *bytes, size_t group, td_block *block)
{
    uint32_t word = td_load_u32(bytes);
    for (size_t i = 0; i < 4; i++)
        set_seven_signs(block, 4 * group + i, word >> 7 * i & 127);
    block->scales[group] = (uint8_t)(word >> 28);
}

/* A group's 16 bits are the three top bits of four codes, its scale, and its one sign. */
void td_unpack_iq1_s(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 32; i++) {
        uint32_t group = td_load_u16(bytes + 34 + i / 4 * 2);
        block->codes[i] =
            (uint16_t)(bytes[2 + i] | (group >> i % 4 * 3 & 7) << 8 | group >> 15 << 11);
        block->scales[i / 4] = group >> 12 & 7;
    }
}

/* Each of the last four pairs of bytes has four scales, and then a nibble of d. */
void td_unpack_iq1_m(const uint8_t *restrict bytes, td_block *restrict block)
{
    for (size_t i = 0; i < 32; i++)
        block->codes[i] = (uint16_t)(bytes[i] | field(bytes + 32, i, 4) << 8);
    for (size_t i = 0; i < 16; i++)
        block->scales[i] = td_load_u16(bytes + 48 + i / 4 * 2) >> i % 4 * 3 & 7;
    block->d = 0;
    for (size_t i = 0; i < 4; i++)
        block->d |= (uint16_t)(bytes[49 + 2 * i] >> 4 << 4 * i);
}

void td_unpack_iq2_xxs(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 32; i++)
        block->codes[i] = bytes[2 + i / 4 * 8 + i % 4];
    for (size_t group = 0; group < 8; group++)
        unpack_signs_and_scale(bytes + 6 + 8 * group, group, block);
}

void td_unpack_iq2_xs(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 32; i++) {
        uint32_t both = td_load_u16(bytes + 2 + 2 * i);
        block->codes[i] = both & 511;
        set_seven_signs(block, i, both >> 9);
    }
    for (size_t i = 0; i < 16; i++)
        block->scales[i] = field(bytes + 66, i, 4);
}

void td_unpack_iq2_s(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 32; i++) {
        block->codes[i] = (uint16_t)(bytes[2 + i] | field(bytes + 66, i, 2) << 8);
        set_signs(block, i, bytes[34 + i]);
    }
    for (size_t i = 0; i < 16; i++)
        block->scales[i] = field(bytes + 74, i, 4);
}

void td_unpack_iq3_xxs(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 64; i++)
        block->codes[i] = bytes[2 + i];
    for (size_t group = 0; group < 8; group++)
        unpack_signs_and_scale(bytes + 66 + 4 * group, group, block);
}

void td_unpack_iq3_s(const uint8_t *restrict bytes, td_block *restrict block)
{
    block->d = td_load_u16(bytes);
    for (size_t i = 0; i < 64; i++)
        block->codes[i] = (uint16_t)(bytes[2 + i] | field(bytes + 66, i, 1) << 8);
    for (size_t i = 0; i < 32; i++)
        set_signs(block, i, bytes[74 + i]);
    for (size_t i = 0; i < 8; i++)
        block->scales[i] = field(bytes + 106, i, 4);
}
