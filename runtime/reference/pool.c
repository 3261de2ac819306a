#include "reference/pool.h"

#include <math.h>

#include "base/half.h"

static size_t dims_per_word(td_heads heads)
{
    return heads.kv_type == TD_KV_F16 ? 2 : 4;
}

static size_t words_per_token(td_heads heads)
{
    return TD_DIV_UP(heads.dim, dims_per_word(heads));
}

static size_t head_bytes(td_heads heads)
{
    size_t scales = heads.kv_type == TD_KV_F16 ? 0 : TD_DIV_UP(heads.dim, 32);
    return (2 * words_per_token(heads) + scales) * 16 * 4;
}

td_pages td_rig_pages(td_rig *rig, td_heads heads, uint32_t count, uint32_t banks)
{
    td_pages pages = {.pages_per_bank = TD_DIV_UP(count, banks)};
    for (size_t bank = 0; count; bank++) {
        uint32_t in_bank = TD_MIN(count, pages.pages_per_bank);
        pages.banks[bank] = td_rig_span(rig, "pages", TD_MEMORY_DEVICE,
                                        head_bytes(heads) * heads.kv_count * in_bank);
        count -= in_bank;
    }
    return pages;
}

td_slot td_slot_at(const td_pages *pages, td_heads heads, size_t place, size_t head)
{
    td_span span = pages->banks[place / 16 / pages->pages_per_bank];
    span.size = head_bytes(heads);
    span.offset += (place / 16 % pages->pages_per_bank * heads.kv_count + head) * span.size;
    return (td_slot){heads, span, place % 16};
}

size_t td_slot_word(const td_slot *slot, td_half half, size_t d)
{
    size_t word = slot->heads.kv_type == TD_KV_F16 ? d / 2 : d / 4;
    return half == TD_HALF_KEY ? word * 16 + slot->token
                               : (16 + slot->token) * words_per_token(slot->heads) + word;
}

size_t td_slot_scale_word(const td_slot *slot, size_t d)
{
    return 32 * words_per_token(slot->heads) + d / 32 * 16 + slot->token;
}

float td_slot_scale(const td_slot *slot, const uint32_t *words, td_half half, size_t d)
{
    return td_f32_from_bf16((uint16_t)(words[td_slot_scale_word(slot, d)] >> 16 * half));
}

float td_slot_read(const td_slot *slot, const uint32_t *words, td_half half, size_t d)
{
    uint32_t word = words[td_slot_word(slot, half, d)];
    if (slot->heads.kv_type == TD_KV_F16)
        return td_f32_from_f16((td_f16)(word >> d % 2 * 16));
    return (float)(int8_t)(word >> d % 4 * 8) * td_slot_scale(slot, words, half, d);
}

static uint32_t random_bits(td_rig *rig, td_heads heads, bool positive)
{
    float value = positive ? 1 + td_rig_uniform(rig, 1) : td_rig_uniform(rig, 2);
    return heads.kv_type == TD_KV_F16 ? td_f16_from_f32(value) : (uint8_t)lrintf(value * 63.5F);
}

static uint32_t random_scale(td_rig *rig)
{
    return td_f32_bits((1.5F + td_rig_uniform(rig, 0.5F)) / 127) >> 16;
}

void td_rig_fill_place(td_rig *rig, const td_pages *pages, td_heads heads, size_t place,
                       bool positive)
{
    size_t each = dims_per_word(heads);
    for (size_t head = 0; head < heads.kv_count; head++) {
        td_slot slot = td_slot_at(pages, heads, place, head);
        uint32_t *words = td_rig_image(rig, slot.head);
        for (td_half half = TD_HALF_KEY; half <= TD_HALF_VALUE; half++) {
            for (size_t first = 0; first < heads.dim; first += each) {
                uint32_t word = 0;
                for (size_t i = 0; i < TD_MIN(each, heads.dim - first); i++)
                    word |= random_bits(rig, heads, positive && half) << i * (32 / each);
                words[td_slot_word(&slot, half, first)] = word;
            }
        }
        for (size_t d = 0; heads.kv_type == TD_KV_Q8_0 && d < heads.dim; d += 32) {
            uint32_t key_scale = random_scale(rig);
            words[td_slot_scale_word(&slot, d)] = key_scale | random_scale(rig) << 16;
        }
    }
}
