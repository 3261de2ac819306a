/* CUDA's meaning of the names that kernels/gpu/ is written in. A kernel's body becomes the members
 * of a struct (entry.cuh.in), so `env` carries nothing. */
#define TD_DIALECT

#include <stdint.h>

#include "cuda/ptx.cuh"

typedef uint32_t uint;

#define FUNCTION __device__ __forceinline__
#define ENV [[maybe_unused]] const uint env
#define RECORD(name) struct name
#define ROOM_FOR(constant, most) (most)

#define UINT4(x, y, z, w) make_uint4(x, y, z, w)
#define FLOAT2(x, y) make_float2(x, y)
#define FLOAT4(x, y, z, w) make_float4(x, y, z, w)

#define THREAD threadIdx.x
#define GROUP_X blockIdx.x
#define GROUP_Y blockIdx.y
#define GROUP_Z blockIdx.z
#define BARRIER() __syncthreads()
#define END_OF_KERNEL()
#define SHARED_ADD(array, index, value) atomicAdd(&(array)[index], value)
#define GLOBAL_BARRIER() __syncthreads()
#define DEVICE_FENCE() __threadfence()
#define ATOMIC_ADD(element, x) atomicAdd(&(element), x)
#define WORD_IN(buffer, at) ((uint *)&(buffer)[(at) / 4U])[(at) % 4U]

#define TO_FLOAT(x) ((float)(x))
#define TO_INT(x) ((int)(x))
#define TO_UINT(x) ((uint)(x))
#define BITS_TO_FLOAT(x) __uint_as_float(x)
#define FLOAT_TO_BITS(x) __float_as_uint(x)
#define UNPACK_F16(word) ptx_unpack_f16(word)
#define PACK_F16(x, y) ptx_pack_f16(x, y)
#define UNPACK_KEEPS_SUBNORMALS
#define DOT4(a, b, sum) __dp4a((int)(a), (int)(b), sum)
#define PERMUTE_BYTES(a, b, picks) __byte_perm(a, b, picks)
#define FAST_EXP(x) __expf(x)
#define CHOOSE_BANK(bank) \
    ((bank) == 0U ? bank0 : (bank) == 1U ? bank1 : (bank) == 2U ? bank2 : bank3)

FUNCTION float4 SHUFFLE_XOR(float4 v, uint mask)
{
    return FLOAT4(ptx_shuffle_xor(v.x, mask), ptx_shuffle_xor(v.y, mask),
                  ptx_shuffle_xor(v.z, mask), ptx_shuffle_xor(v.w, mask));
}

/* The vector arithmetic that the other two languages have built in. */
FUNCTION float2 operator+(float2 a, float2 b)
{
    return FLOAT2(a.x + b.x, a.y + b.y);
}

FUNCTION void operator+=(float2 &a, float2 b)
{
    a = a + b;
}

FUNCTION float2 operator*(float2 a, float b)
{
    return FLOAT2(a.x * b, a.y * b);
}

#define EACH_WITH_EACH(op)                                             \
    FUNCTION float4 operator op(float4 a, float4 b)                    \
    {                                                                  \
        return FLOAT4(a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w); \
    }
#define EACH_WITH_ONE(type, element, op)                 \
    FUNCTION type operator op(type a, element b)         \
    {                                                    \
        return {a.x op b, a.y op b, a.z op b, a.w op b}; \
    }
/* clang-format off */
EACH_WITH_EACH(+) EACH_WITH_EACH(-) EACH_WITH_EACH(*)
EACH_WITH_ONE(float4, float, -) EACH_WITH_ONE(float4, float, *)
EACH_WITH_ONE(uint4, uint, &) EACH_WITH_ONE(uint4, uint, <<)
    /* clang-format on */

    FUNCTION float dot(float4 a, float4 b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
