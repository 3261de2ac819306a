/* GLSL's meaning of the names that kernels/gpu/ is written in. */
#define TD_DIALECT

#extension GL_EXT_control_flow_attributes : require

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
#define UNROLL [[unroll]]

#define THREAD gl_LocalInvocationID.x
#define GROUP_X gl_WorkGroupID.x
#define GROUP_Y gl_WorkGroupID.y
#define GROUP_Z gl_WorkGroupID.z
#define BARRIER() barrier()
#define END_OF_KERNEL()

#define TO_FLOAT(x) float(x)
#define TO_INT(x) int(x)
#define TO_UINT(x) uint(x)
#define BITS_TO_FLOAT(x) uintBitsToFloat(x)
#define FLOAT_TO_BITS(x) floatBitsToUint(x)
#define UNPACK_F16(word) unpackHalf2x16(word)
#define PACK_F16(x, y) packHalf2x16(vec2(x, y))

#define expf exp
#define logf log
#define rsqrtf inversesqrt
#define fabsf abs
#define fminf min
#define fmaxf max
