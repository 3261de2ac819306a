/* GLSL's meaning of the names that kernels/gpu/ is written in. */
#define TD_DIALECT

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define uint32_t uint
#define float2 vec2
#define float4 vec4
#define uint2 uvec2
#define uint4 uvec4
#define UINT4(x, y, z, w) uvec4(x, y, z, w)
#define FLOAT2(x, y) vec2(x, y)
#define FLOAT4(x, y, z, w) vec4(x, y, z, w)

#define FUNCTION
#define ENV const uint env
#define RECORD(name) struct name
#define ROOM_FOR(constant, most) (most)
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

#define THREAD gl_LocalInvocationID.x
#define GROUP_X gl_WorkGroupID.x
#define GROUP_Y gl_WorkGroupID.y
#define GROUP_Z gl_WorkGroupID.z
#define BARRIER() barrier()
#define END_OF_KERNEL()
#define GLOBAL_BARRIER() (memoryBarrierBuffer(), barrier())
#define DEVICE_FENCE() memoryBarrierBuffer()
#define ATOMIC_ADD(element, x) atomicAdd(element, x)
#define WORD_IN(buffer, at) buffer[(at) / 4U][(at) % 4U]

/* Those two fences order only the accesses to coherent buffers. */
#ifdef KERNEL_attention_decode
#define COHERENT coherent
#else
#define COHERENT
#endif

/* The default scope is the device, which takes a further feature under Vulkan's memory model. */
#define SHARED_ADD(array, index, value) \
    atomicAdd(array[index], value, gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed)

#define TO_FLOAT(x) float(x)
#define TO_INT(x) int(x)
#define TO_UINT(x) uint(x)
#define BITS_TO_FLOAT(x) uintBitsToFloat(x)
#define FLOAT_TO_BITS(x) floatBitsToUint(x)

#include "halves.glsl"

/* OpSDot on packed 8-bit vectors, for which glslang 12 has no name. Declaring it is enough to make a
 * module need the feature. */
#if defined(KERNEL_gemv) || defined(KERNEL_gemm_int8)
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);
#define DOT4(a, b, sum) (packed_dot(a, b, 0) + (sum))
#endif

#define SHUFFLE_XOR(x, mask) subgroupShuffleXor(x, mask)

#define expf exp
#define logf log
#define rsqrtf inversesqrt
#define fabsf abs
#define fminf min
#define fmaxf max
