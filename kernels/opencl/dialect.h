/* OpenCL C's meaning of the names that kernels/gpu/ is written in. ENV is in entry.cl.in. */
#define TD_DIALECT

/* OpenCL C reserves this name, for a type of 128 bits. */
#define quad quad_number

#define uint32_t uint
#define UINT4(x, y, z, w) ((uint4)(x, y, z, w))
#define FLOAT2(x, y) ((float2)(x, y))
#define FLOAT4(x, y, z, w) ((float4)(x, y, z, w))

#define FUNCTION static inline __attribute__((always_inline))
#define RECORD(name)          \
    typedef struct name name; \
    struct name
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* Intel's compiler keeps the unused end of a struct's array in memory, and copies it about. */
#define ROOM_FOR(constant, most) (constant)

#define THREAD ((uint)get_local_id(0))
#define GROUP_X ((uint)get_group_id(0))
#define GROUP_Y ((uint)get_group_id(1))
#define GROUP_Z ((uint)get_group_id(2))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED_ADD(array, index, value) atomic_add(&(array)[index], value)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define DEVICE_FENCE() /* OpenCL 1.2 has none: td_gpu_limits.lacks_device_fence */
#define ATOMIC_ADD(element, x) atomic_add(&(element), x)
#define WORD_IN(buffer, at) ((__global uint *)(buffer))[at]

/* In a kernel that may return before a barrier, PoCL 3.1 can have all work-items enter the last
 * loop if the first does, unless another barrier follows it. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define END_OF_KERNEL() BARRIER()
#else
#define END_OF_KERNEL()
#endif

#define TO_FLOAT(x) ((float)(x))
#define TO_INT(x) ((int)(x))
#define TO_UINT(x) ((uint)(x))
#define BITS_TO_FLOAT(x) as_float(x)
#define FLOAT_TO_BITS(x) as_uint(x)

/* These two need no cl_khr_fp16. */
#define UNPACK_KEEPS_SUBNORMALS

FUNCTION float2 UNPACK_F16(uint word)
{
    return vload_half2(0, (const half *)&word);
}

FUNCTION uint PACK_F16(float x, float y)
{
    uint word;
    vstore_half2_rte(FLOAT2(x, y), 0, (half *)&word);
    return word;
}

/* The sum of four products of signed bytes, added to `sum`. */
FUNCTION int DOT4(uint a, uint b, int sum)
{
#if defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
    return dot_4x8packed_ss_int(a, b) + sum;
#else
    int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + products.x + products.y + products.z + products.w;
#endif
}

/* SUBGROUP is 0 unless the device has this extension, and can be held to a width. */
#if SUBGROUP > 0
#define KERNEL_ATTRIBUTES __attribute__((intel_reqd_sub_group_size(SUBGROUP)))
#define SHUFFLE_XOR(x, mask) intel_sub_group_shuffle_xor(x, mask)
#else
#define KERNEL_ATTRIBUTES
#define SHUFFLE_XOR(x, mask) (x)
#endif

#define expf exp
#define logf log
#define rsqrtf rsqrt
#define fabsf fabs
#define fminf fmin
#define fmaxf fmax
