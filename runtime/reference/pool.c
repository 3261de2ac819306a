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

td_pages td_fixture_pool(td_fixture *fixture, const char *name, uint64_t bytes_each, uint32_t count,
                         uint32_t banks)
{
    td_pages pages = {.pages_per_bank = TD_DIV_UP(count, banks)};
    for (size_t bank = 0; count; bank++) {
        uint32_t in_bank = TD_MIN(count, pages.pages_per_bank);
        pages.banks[bank] = td_fixture_span(fixture, name, TD_MEMORY_DEVICE, bytes_each * in_bank);
        count -= in_bank;
    }
    return pages;
}

td_pages td_fixture_pages(td_fixture *fixture, td_heads heads, uint32_t count, uint32_t banks)
{
    return td_fixture_pool(fixture, "pages", head_bytes(heads) * heads.kv_count, count, banks);
}

td_kv_place td_kv_place_at(const td_pages *pages, td_heads heads, size_t place, size_t head)
{
    td_span span = pages->banks[place / 16 / pages->pages_per_bank];
    span.size = head_bytes(heads);
    span.offset += (place / 16 % pages->pages_per_bank * heads.kv_count + head) * span.size;
    return (td_kv_place){heads, span, place % 16};
}

size_t td_kv_place_word(const td_kv_place *kv_place, td_half half, size_t d)
{
    size_t word = kv_place->heads.kv_type == TD_KV_F16 ? d / 2 : d / 4;
    return half == TD_HALF_KEY ? word * 16 + kv_place->token
                               : (16 + kv_place->token) * words_per_token(kv_place->heads) + word;
}

size_t td_kv_place_scale_word(const td_kv_place *kv_place, size_t d)
{
    return 32 * words_per_token(kv_place->heads) + d / 32 * 16 + kv_place->token;
}

float td_kv_place_scale(const td_kv_place *kv_place, const uint32_t *words, td_half half, size_t d)
{
    return td_f32_from_bf16((uint16_t)(words[td_kv_place_scale_word(kv_place, d)] >> 16 * half));
}

float td_kv_place_read(const td_kv_place *kv_place, const uint32_t *words, td_half half, size_t d)
{
    uint32_t word = words[td_kv_place_word(kv_place, half, d)];
    if (kv_place->heads.kv_type == TD_KV_F16)
        return td_f32_from_f16((td_f16)(word >> d % 2 * 16));
    return (float)(int8_t)(word >> d % 4 * 8) * td_kv_place_scale(kv_place, words, half, d);
}

static uint32_t random_bits(td_fixture *fixture, td_heads heads, bool positive)
{
    float value = positive ? 1 + td_fixture_uniform(fixture, 1) : td_fixture_uniform(fixture, 2);
    return heads.kv_type == TD_KV_F16 ? td_f16_from_f32(value) : (uint8_t)lrintf(value * 63.5F);
}

static uint32_t random_scale(td_fixture *fixture)
{
    return td_f32_bits((1.5F + td_fixture_uniform(fixture, 0.5F)) / 127) >> 16;
}

void td_fixture_spoil_place(td_fixture *fixture, const td_pages *pages, td_heads heads,
                            size_t place)
{
    td_kv_place kv_place = td_kv_place_at(pages, heads, place, 0);
    uint32_t *words = td_fixture_image(fixture, kv_place.head);
    size_t d = td_fixture_below(fixture, heads.dim);
    if (heads.kv_type == TD_KV_F16)
        words[td_kv_place_word(&kv_place, TD_HALF_KEY, d)] = TD_SPOILT_KEY;
    else
        words[td_kv_place_scale_word(&kv_place, d)] = TD_SPOILT_SCALES;
}

void td_fixture_enlarge_place(td_fixture *fixture, const td_pages *pages, td_heads heads,
                              size_t place, uint32_t key_doublings, uint32_t value_doublings)
{
    for (size_t head = 0; head < heads.kv_count; head++) {
        td_kv_place kv_place = td_kv_place_at(pages, heads, place, head);
        uint32_t *words = td_fixture_image(fixture, kv_place.head);
        size_t d = td_fixture_below(fixture, heads.dim);
        words[td_kv_place_scale_word(&kv_place, d)] += key_doublings << 7 | value_doublings << 23;
    }
}

void td_fixture_fill_place(td_fixture *fixture, const td_pages *pages, td_heads heads, size_t place,
                           bool positive)
{
    size_t each = dims_per_word(heads);
    for (size_t head = 0; head < heads.kv_count; head++) {
        td_kv_place kv_place = td_kv_place_at(pages, heads, place, head);
        uint32_t *words = td_fixture_image(fixture, kv_place.head);
        for (td_half half = TD_HALF_KEY; half <= TD_HALF_VALUE; half++) {
            for (size_t first = 0; first < heads.dim; first += each) {
                uint32_t word = 0;
                for (size_t i = 0; i < TD_MIN(each, heads.dim - first); i++)
                    word |= random_bits(fixture, heads, positive && half) << i * (32 / each);
                words[td_kv_place_word(&kv_place, half, first)] = word;
            }
        }
        for (size_t d = 0; heads.kv_type == TD_KV_Q8_0 && d < heads.dim; d += 32) {
            uint32_t key_scale = random_scale(fixture);
            words[td_kv_place_scale_word(&kv_place, d)] = key_scale | random_scale(fixture) << 16;
        }
    }
}
