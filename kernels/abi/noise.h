/* Sampling by the Gumbel-max trick: the token with the largest logit / temperature + noise is a
 * draw from the softmax. The noise depends only on a key and the token, so the host and every
 * device draw the same token, in any order. Included by host and device code. */
#if !defined(TD_ABI_NOISE_H) || defined(TD_DIALECT) /* each CUDA kernel has its own copy */
#define TD_ABI_NOISE_H

#ifndef TD_DIALECT
#include <math.h>
#include <stdint.h>
#define FUNCTION static inline
#define TO_FLOAT(x) ((float)(x))
#endif

FUNCTION uint32_t td_mix_u32(uint32_t x)
{
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
}

FUNCTION float td_gumbel(uint32_t key_low, uint32_t key_high, uint32_t token)
{
    uint32_t bits = td_mix_u32(td_mix_u32(token ^ key_low) + key_high);
    float u = (TO_FLOAT(bits) + 0.5F) * (0.9999999F / 4294967296.0F);
    /* Small u gives the large noise that decides a draw, and there a GPU's log(1 - u) is only
     * accurate in absolute terms. The series is accurate in relative ones. */
    float series = u * (1.0F + u * (0.5F + u * (1.0F / 3.0F + u * 0.25F)));
    return -logf(u < 0.03F ? series : -logf(1.0F - u));
}

#endif
