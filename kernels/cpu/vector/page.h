/* td_page_store() for the usual case: an F16 page that can hold the whole token. */
#ifndef TD_CPU_VECTOR_PAGE_H
#define TD_CPU_VECTOR_PAGE_H

static bool fits_f16(const float *key, const float *value, size_t dim)
{
    ints is_spoilt = {0};
    for (size_t d = 0; d < dim; d += LANES)
        is_spoilt |= ((ints)magnitude(load_floats(key + d)) >= (int32_t)TD_F16_LIMIT_BITS) |
                     ((ints)magnitude(load_floats(value + d)) >= (int32_t)TD_F16_LIMIT_BITS);
    return !any(is_spoilt);
}

static void page_store(uint32_t type, uint32_t *head, size_t place, const float *key,
                       const float *value, size_t dim)
{
    if (type != TD_KV_F16 || dim % LANES || !fits_f16(key, value, dim)) {
        td_page_store(type, head, place, key, value, dim);
        return;
    }
    for (size_t d = 0; d < dim; d += LANES) {
        uint32_t bundles[LANES / 2];
        store_f16(bundles, load_floats(key + d));
        UNROLLED
        for (size_t i = 0; i < LANES / 2; i++)
            head[TD_KEY_WORD(place, d / 2 + i)] = bundles[i];
        store_f16(head + TD_VALUE_WORD(dim / 2, place, d / 2), load_floats(value + d));
    }
}

#endif
