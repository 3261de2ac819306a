/* One token of one KV head, into and out of a page (abi/page.h). `head` is where the KV head
 * starts, `type` a TD_KV_ constant, and `place` the token's within the page. */
#ifndef TD_CPU_PAGE_H
#define TD_CPU_PAGE_H

#include <stddef.h>
#include <stdint.h>

#include "abi/page.h"

/* Spoils what the page cannot hold. */
typedef void td_page_store_fn(uint32_t type, uint32_t *head, size_t place, const float *key,
                              const float *value, size_t dim);

td_page_store_fn td_page_store;

void td_page_load_key(uint32_t type, const uint32_t *head, size_t place, size_t dim, float *out);
void td_page_load_value(uint32_t type, const uint32_t *head, size_t place, size_t dim, float *out);

/* The transform of abi/page.h, on a head of Q or K in place. */
void td_hadamard(float *head, size_t dim);

#endif
