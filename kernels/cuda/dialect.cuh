/* CUDA's meaning of the names that kernels/gpu/ is written in. A kernel's body becomes the members
 * of a struct (entry.cuh.in), so `env` carries nothing. */
#define TD_DIALECT

#include <stdint.h>

#include "cuda/ptx.cuh"

typedef uint32_t uint;

#define FUNCTION __device__ __forceinline__
#define ENV [[maybe_unused]] const uint env
#define RECORD(name) struct name

#define UINT4(x, y, z, w) make_uint4(x, y, z, w)
#define FLOAT2(x, y) make_float2(x, y)
#define FLOAT4(x, y, z, w) make_float4(x, y, z, w)

#define THREAD threadIdx.x
#define GROUP_X blockIdx.x
#define GROUP_Y blockIdx.y
#define GROUP_Z blockIdx.z
#define BARRIER() __syncthreads()
#define END_OF_KERNEL()

#define TO_FLOAT(x) ((float)(x))
#define TO_INT(x) ((int)(x))
#define TO_UINT(x) ((uint)(x))
#define BITS_TO_FLOAT(x) __uint_as_float(x)
#define FLOAT_TO_BITS(x) __float_as_uint(x)
#define UNPACK_F16(word) ptx_unpack_f16(word)
#define PACK_F16(x, y) ptx_pack_f16(x, y)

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

FUNCTION float4 operator*(float4 a, float b)
{
    return FLOAT4(a.x * b, a.y * b, a.z * b, a.w * b);
}

FUNCTION float4 operator-(float4 a, float b)
{
    return FLOAT4(a.x - b, a.y - b, a.z - b, a.w - b);
}

FUNCTION float dot(float4 a, float4 b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
