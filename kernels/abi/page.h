/* A KV page: one layer's keys and values for 16 tokens, laid out alike on every device.
 *
 * Each KV head in turn has its keys, then its values. A 32-bit word holds two neighbouring
 * dimensions of one token as f16, so two tokens never share a word and can be appended in parallel
 * without 16-bit stores. Keys are pair-major, so that a score needs no sum across a vector until
 * the end; values are token-major. Included by host and device code. */
#ifndef TD_ABI_PAGE_H
#define TD_ABI_PAGE_H

#define TD_PAGE_TOKENS 16U
#define TD_MAX_HEAD_DIM 512U

/* A pool spans up to this many bindings, its banks. */
#define TD_MAX_BANKS 4U

/* In words; `dim` is the head size. The last two are relative to the head. */
#define TD_HEAD_WORDS(dim) (TD_PAGE_TOKENS * (dim))
#define TD_KEY_WORD(token, pair) (TD_PAGE_TOKENS * (pair) + (token))
#define TD_VALUE_WORD(dim, token, pair) ((TD_PAGE_TOKENS + (token)) * ((dim) / 2U) + (pair))

/* The log-sum-exp of attention over no tokens. Finite, since GPUs need not honour infinities. */
#define TD_EMPTY_LSE (-1.0e30F)

#endif
