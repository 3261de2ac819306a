/* All that only nvcc understands: inline PTX, and how memory is named. tests/cuda/ has a twin of
 * this file, by which the same kernels run on a CPU. */

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

template <class T> using global_array = T *;
template <class T> using shared_array = T *;

/* Told where an address is, nvcc uses the loads for global memory. */
#define GLOBAL_ARRAY(type, name, address) ((type *)__cvta_global_to_generic(address))
#define SHARED_ARRAY(array) (array)

/* Shared memory, in smaller elements. */
template <class T> __device__ __forceinline__ shared_array<T> view_as(shared_array<uint4> array)
{
    return reinterpret_cast<T *>(array);
}

__device__ __forceinline__ float2 ptx_unpack_f16(uint32_t word)
{
    float2 pair;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2;\n"
        "  cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(pair.x), "=f"(pair.y)
        : "r"(word));
    return pair;
}

__device__ __forceinline__ uint32_t ptx_pack_f16(float x, float y)
{
    uint32_t word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(x), "f"(y)); /* the high half first */
#else
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2;\n"
        "  mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(x), "f"(y));
#endif
    return word;
}

__device__ __forceinline__ uint32_t ptx_fma_f16x2(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t d;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

__device__ __forceinline__ float ptx_shuffle_xor(float x, uint32_t mask)
{
    return __shfl_xor_sync(0xffffffffU, x, (int)mask);
}

/* The value that lane 4g + `member` has, for all lanes 4g + t. */
__device__ __forceinline__ float4 ptx_from_member(float4 v, uint32_t member)
{
    const uint32_t all = 0xffffffffU;
    return make_float4(__shfl_sync(all, v.x, (int)member, 4), __shfl_sync(all, v.y, (int)member, 4),
                       __shfl_sync(all, v.z, (int)member, 4),
                       __shfl_sync(all, v.w, (int)member, 4));
}

__device__ __forceinline__ bool ptx_any(bool x)
{
    return __any_sync(0xffffffffU, x);
}

/* The same value, so hidden that what follows from it is computed again, and not kept in registers
 * since the last time. */
__device__ __forceinline__ uint32_t ptx_afresh(uint32_t x)
{
    asm volatile("" : "+r"(x));
    return x;
}

/* 2 to a power, or 0 where that is subnormal. */
__device__ __forceinline__ float ptx_exp2(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

/* Four matrices of 8 x 8 f16 from shared memory. Lane 8m + r names row r of matrix m. Lane 4g + t
 * gets, of each matrix, column g of the rows 2t and 2t + 1. */
__device__ __forceinline__ uint4 ptx_load_transposed(const uint4 *shared, uint32_t row_at)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(shared + row_at))
                 : "memory");
    return m;
}

/* sum += A B over a warp, with f16 factors of 16 x 16 and 16 x 8. Lane 4g + t holds
 *   of A, pairs of columns: (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8)
 *   of B, pairs of rows:    (2t, g), (2t + 8, g)
 *   of the sum:             (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
 * sm_75 takes the first eight columns of A and the last eight apart. */
__device__ __forceinline__ void ptx_mma(float4 &sum, uint4 a, uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32\n"
                 "  {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32\n"
                 "  {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
                 "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32\n"
                 "  {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
#endif
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/* start + A B over a warp, with signed bytes as factors of 16 x 16 and 16 x 8, and sums of 32 bits
 * that lie as those above. Lane 4g + t holds four columns of A from (g, 4t) and from (g + 8, 4t),
 * and four rows of B from (4t, g). sm_75 takes the first eight rows of A and the last eight apart.
 */
__device__ __forceinline__ uint4 ptx_mma_16_bytes(uint4 start, uint2 a, uint32_t b)
{
    uint4 sum;
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32\n"
                 "  {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};"
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)
                 : "r"(a.x), "r"(a.y), "r"(b), "r"(start.x), "r"(start.y), "r"(start.z),
                   "r"(start.w));
#else
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};"
                 : "=r"(sum.x), "=r"(sum.y)
                 : "r"(a.x), "r"(b), "r"(start.x), "r"(start.y));
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};"
                 : "=r"(sum.z), "=r"(sum.w)
                 : "r"(a.y), "r"(b), "r"(start.z), "r"(start.w));
#endif
    return sum;
}

/* The same for 32 columns: `first` and b.x are the first 16, and `second` and b.y the rest. */
__device__ __forceinline__ uint4 ptx_mma_32_bytes(uint4 start, uint2 first, uint2 second, uint2 b)
{
#if __CUDA_ARCH__ >= 800
    uint4 sum;
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32\n"
                 "  {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)
                 : "r"(first.x), "r"(first.y), "r"(second.x), "r"(second.y), "r"(b.x), "r"(b.y),
                   "r"(start.x), "r"(start.y), "r"(start.z), "r"(start.w));
    return sum;
#else
    return ptx_mma_16_bytes(ptx_mma_16_bytes(start, first, b.x), second, b.y);
#endif
}

/* 16 bytes from global to shared memory, which arrive at some time from begin() to end(). They
 * bypass the registers from sm_80 on, where one end() waits for all of a lane's copies. So tell it
 * if it `follows_end`, with no begin() between. */
struct ptx_copy {
#if __CUDA_ARCH__ >= 800
    static constexpr bool TAKES_REGISTERS = false;

    __device__ __forceinline__ void begin(uint4 *shared, uint32_t to, const uint4 *global,
                                          uint32_t from)
    {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                         (uint32_t)__cvta_generic_to_shared(shared + to)),
                     "l"(__cvta_generic_to_global(global + from))
                     : "memory");
    }

    __device__ __forceinline__ void end(uint4 *, uint32_t, bool follows_end = false)
    {
        if (!follows_end)
            asm volatile("cp.async.wait_all;" ::: "memory");
    }
#else
    static constexpr bool TAKES_REGISTERS = true;
    uint4 held;

    __device__ __forceinline__ void begin(uint4 *, uint32_t, const uint4 *global, uint32_t from)
    {
        held = global[from];
    }

    __device__ __forceinline__ void end(uint4 *shared, uint32_t to, bool = false)
    {
        shared[to] = held;
    }
#endif
};
