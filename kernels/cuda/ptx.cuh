/* All that only nvcc understands: inline PTX, and how memory is named. tests/cuda/ has a twin of
 * this file, by which the same kernels run on a CPU. */

#define UNROLL _Pragma("unroll")

template <class T> using global_array = T *;
template <class T> using shared_array = T *;

#define GLOBAL_ARRAY(type, binding, address) ((type *)(address))
#define SHARED_ARRAY(array) (array)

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
