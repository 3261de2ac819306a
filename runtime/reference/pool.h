/* KV pages in a fixture. Their layout is spelled out afresh here, so that a fault in the macros
 * that the kernels use would show. */
#ifndef TD_REFERENCE_POOL_H
#define TD_REFERENCE_POOL_H

#include "reference/fixture.h"

typedef enum td_half {
    TD_HALF_KEY,
    TD_HALF_VALUE,
} td_half;

/* One token of one KV head. */
typedef struct td_kv_place {
    td_heads heads;
    td_span head; /* its words in the page */
    size_t token;
} td_kv_place;

/* `count` pages or states of poison, dealt evenly to that many banks. */
td_pages td_fixture_pool(td_fixture *fixture, const char *name, uint64_t bytes_each, uint32_t count,
                         uint32_t banks);
td_pages td_fixture_pages(td_fixture *fixture, td_heads heads, uint32_t count, uint32_t banks);

/* `place` is page * 16 + token. */
td_kv_place td_kv_place_at(const td_pages *pages, td_heads heads, size_t place, size_t head);

/* Indexes among the head's words: of dimension `d`, and with Q8_0 of its scales. */
size_t td_kv_place_word(const td_kv_place *kv_place, td_half half, size_t d);
size_t td_kv_place_scale_word(const td_kv_place *kv_place, size_t d);

/* `words` are the head's, from the image or the result. Q8_0 has `d` up to a multiple of 4. */
float td_kv_place_scale(const td_kv_place *kv_place, const uint32_t *words, td_half half, size_t d);
float td_kv_place_read(const td_kv_place *kv_place, const uint32_t *words, td_half half, size_t d);

/* Random keys and values of up to 2; with `positive`, no value is below 0. */
void td_fixture_fill_place(td_fixture *fixture, const td_pages *pages, td_heads heads, size_t place,
                           bool positive);

/* These change one random block of a place that is filled. The first spoils it in the first KV head
 * (abi/page.h); the second raises its Q8_0 scales in every one. */
void td_fixture_spoil_place(td_fixture *fixture, const td_pages *pages, td_heads heads,
                            size_t place);
void td_fixture_enlarge_place(td_fixture *fixture, const td_pages *pages, td_heads heads,
                              size_t place, uint32_t key_doublings, uint32_t value_doublings);

#endif
