/* A KV page: one layer's keys and values for 16 tokens, laid out alike on every device.
 *
 * Each KV head in turn has its keys, then its values, then any scales. A 32-bit word holds a
 * *bundle* of neighbouring dimensions of one token, so two tokens never share a word and can be
 * appended in parallel without narrow stores. Keys are bundle-major, so that a score needs no sum
 * across a vector until the end; values are token-major.
 *
 *   F16   A bundle is two f16.
 *   Q8_0  A bundle is four signed bytes; those past the head's end are 0. Each block of 32
 *         dimensions of a token has a word of two bf16 scales, the key's in its low half and the
 *         value's in its high. An element is byte * scale.
 *
 * A few dimensions of real keys are far larger than the rest, and would take all of a byte's range.
 * So with Q8_0, ROPE_KV mixes each head of Q and K: it applies the orthonormal Walsh-Hadamard
 * transform to every run of TD_HADAMARD_RUN dimensions, which leaves their dot product as it was.
 *
 * Nothing is clamped. Where a page cannot hold a token's key or value, that bundle (with Q8_0, that
 * block) is *spoilt*: its key is NaN and its value is zero. Every row that sees the token then has
 * a NaN score, which reaches its logits and fails its request. The mark goes wherever the page is
 * moved or shared. It is never in the value, since kernels leave a token out of a row's scores by
 * choosing, but out of its values by a weight of 0: NaN there would reach earlier rows of a prompt,
 * whose pages other requests may share.
 *
 * Included by host and device code. */
#ifndef TD_ABI_PAGE_H
#define TD_ABI_PAGE_H

#define TD_PAGE_TOKENS 16U
#define TD_MAX_GROUPS 8U /* of layers that share page tables */
#define TD_MAX_HEAD_DIM 512U

/* A pool spans up to this many bindings, its banks. */
#define TD_MAX_BANKS 4U

#define TD_KV_F16 0U
#define TD_KV_Q8_0 1U

#define TD_KV_BLOCK 32U

/* For a head of `dim` dimensions. A run is the largest power of two that divides it and a block. */
#define TD_KV_BUNDLES(type, dim) ((type) == TD_KV_F16 ? (dim) / 2U : ((dim) + 3U) / 4U)
#define TD_KV_BLOCKS(type, dim) \
    ((type) == TD_KV_F16 ? 0U : ((dim) + TD_KV_BLOCK - 1U) / TD_KV_BLOCK)
#define TD_HADAMARD_RUN(dim) (((dim) | TD_KV_BLOCK) & ~(((dim) | TD_KV_BLOCK) - 1U))

/* In words. The last three are relative to the head. */
#define TD_HEAD_WORDS(type, dim) \
    (TD_PAGE_TOKENS * (2U * TD_KV_BUNDLES(type, dim) + TD_KV_BLOCKS(type, dim)))
#define TD_KEY_WORD(token, bundle) (TD_PAGE_TOKENS * (bundle) + (token))
#define TD_VALUE_WORD(bundles, token, bundle) ((TD_PAGE_TOKENS + (token)) * (bundles) + (bundle))
#define TD_SCALE_WORD(bundles, token, block) (TD_PAGE_TOKENS * (2U * (bundles) + (block)) + (token))

/* A block whose largest magnitude is below this is stored as zeros: 1 / scale could overflow. */
#define TD_KV_SMALLEST_MAX 1e-30F

#define TD_F16_MAX 65504.0F

/* The least magnitudes that spoil, as the bits of an f32; those of NaN are above both. The first is
 * 65,520, which would round to infinity. The second is 2^127, so that 127 steps stay finite. */
#define TD_F16_LIMIT_BITS 0x477ff000U
#define TD_Q8_0_LIMIT_BITS 0x7f000000U

/* A spoilt bundle of an F16 key, and a spoilt Q8_0 block's word of scales. */
#define TD_SPOILT_KEY 0x7e007e00U
#define TD_SPOILT_SCALES 0x00007fc0U

/* The log-sum-exp of attention over no tokens. Finite, since GPUs need not honour infinities. */
#define TD_EMPTY_LSE (-1.0e30F)

#endif
