/* The host's twin of kernels/cuda/ptx.cuh, and of what nvcc has built in. */
#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "f16.h"
#include "standin.h"
#include "tensor_core.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads standin::meet_block
#define threadIdx standin::thread_index
#define blockIdx standin::block_index
#define UNROLL
#define ROLLED
#define __expf expf

/* For the copy of the kernels that faults.py makes. */
inline const long planted_fault = standin::setting("STANDIN_FAULT", 0);

struct alignas(8) float2 {
    float x, y;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

#define make_float2(...) (float2{__VA_ARGS__})
#define make_float4(...) (float4{__VA_ARGS__})
#define make_uint2(...) (uint2{__VA_ARGS__})
#define make_uint4(...) (uint4{__VA_ARGS__})

inline uint32_t min(uint32_t a, uint32_t b)
{
    return std::min(a, b);
}

inline uint32_t max(uint32_t a, uint32_t b)
{
    return std::max(a, b);
}

/* Blocks run one after another. */
inline void __threadfence()
{
}

inline float rsqrtf(float x)
{
    return 1 / std::sqrt(x);
}

inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

inline uint32_t __float_as_uint(float x)
{
    return __builtin_bit_cast(uint32_t, x);
}

/* An index, which knows where in the source it is used. */
struct placed_index {
    size_t index;
    standin::site where;

    placed_index(size_t value, const char *file = __builtin_FILE(),
                 unsigned line = __builtin_LINE())
        : index(value), where{file, line}
    {
    }
};

/* Every access is checked against the allocation or the array, and may be counted. */
template <class T> struct checked_array {
    T *elements;
    size_t count;
    uint64_t address; /* 0: it is shared memory */
    const char *name;

    __attribute__((cold, noinline)) void inspect(size_t index, standin::site where) const
    {
        if (index >= count)
            standin::violation("a kernel uses element %zu of %zu, at %s:%u", index, count,
                               where.file, where.line);
        if (address)
            standin::count_global(where, name, address + index * sizeof(T), sizeof(T));
        else
            standin::count_shared(where, elements + index, sizeof(T));
    }

    __attribute__((always_inline)) T &operator[](placed_index at) const
    {
        if (at.index >= count || standin::is_counting)
            inspect(at.index, at.where);
        return elements[at.index];
    }

    checked_array operator+(size_t skipped) const
    {
        if (skipped > count)
            standin::violation("a kernel skips %zu elements of %zu", skipped, count);
        return {elements + skipped, count - skipped, address + skipped * sizeof(T), name};
    }
};

template <class T> using global_array = checked_array<T>;
template <class T> using shared_array = checked_array<T>;

template <class T> checked_array<T> open_global(const char *name, uint64_t address)
{
    if (address % alignof(T))
        standin::violation("a kernel's buffer is misaligned");
    standin::region region = standin::resolve(address, 1);
    return {reinterpret_cast<T *>(region.start), region.bytes / sizeof(T), address, name};
}

template <class T, size_t count> checked_array<T> open_shared(T (&array)[count])
{
    standin::claim_shared(array, sizeof(array));
    return {array, count, 0, nullptr};
}

#define GLOBAL_ARRAY(type, name, address) open_global<type>(#name, address)
#define SHARED_ARRAY(array) open_shared(array)

template <class T> checked_array<T> view_as(checked_array<uint4> array)
{
    return {reinterpret_cast<T *>(array.elements), array.count * sizeof(uint4) / sizeof(T), 0,
            nullptr};
}

/* Fibers change only where they meet. */
inline uint32_t atomicAdd(uint32_t *word, uint32_t value)
{
    *word += value;
    return *word - value;
}

inline uint32_t ptx_afresh(uint32_t x)
{
    return x;
}

inline float2 ptx_unpack_f16(uint32_t word)
{
    return {standin::from_f16(word), standin::from_f16(word >> 16)};
}

inline uint32_t ptx_pack_f16(float x, float y)
{
    return standin::to_f16(x) | standin::to_f16(y) << 16;
}

inline int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += int8_t(a >> shift) * int8_t(b >> shift);
    return sum;
}

inline uint32_t __byte_perm(uint32_t a, uint32_t b, uint32_t picks)
{
    uint64_t bytes = uint64_t{b} << 32 | a;
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; i++)
        result |= uint32_t(bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline uint32_t ptx_fma_f16x2(uint32_t a, uint32_t b, uint32_t c)
{
    float2 x = ptx_unpack_f16(a), y = ptx_unpack_f16(b), z = ptx_unpack_f16(c);
    return ptx_pack_f16(x.x * y.x + z.x, x.y * y.y + z.y);
}

/* What the lanes of a warp give to one operation. Two are used in turn, so one meeting is enough.
 */
struct warp_operands {
    float a[16][16], b[8][16];
};

inline warp_operands &next_operands()
{
    static warp_operands operands[2];
    return operands[standin::warp_meetings % 2];
}

inline float ptx_shuffle_xor(float x, uint32_t mask)
{
    float(&lanes)[16][16] = next_operands().a;
    unsigned lane = threadIdx.x % 32, other = lane ^ mask;
    lanes[lane / 16][lane % 16] = x;
    standin::meet_warp();
    return lanes[other / 16][other % 16];
}

inline float4 ptx_from_member(float4 v, uint32_t member)
{
    static float4 both[2][32];
    float4 *lanes = both[standin::warp_meetings % 2];
    unsigned lane = threadIdx.x % 32;
    lanes[lane] = v;
    standin::meet_warp();
    return lanes[lane / 4 * 4 + member];
}

inline bool ptx_any(bool x)
{
    float(&lanes)[16][16] = next_operands().a;
    lanes[threadIdx.x % 32 / 16][threadIdx.x % 16] = x;
    standin::meet_warp();
    return std::count(lanes[0], lanes[0] + 16, 1.0F) || std::count(lanes[1], lanes[1] + 16, 1.0F);
}

inline float ptx_exp2(float x)
{
    return x < -126 ? 0 : std::exp2(x);
}

/* As the PTX manual has ldmatrix.m8n8.x4.trans. */
inline uint4 ptx_load_transposed(checked_array<uint4> shared, placed_index row_at)
{
    auto rows = reinterpret_cast<uint16_t(*)[8]>(next_operands().a);
    unsigned lane = threadIdx.x % 32, group = lane >> 2, member = lane % 4;
    std::memcpy(rows[lane], &shared[row_at], sizeof(uint4));
    standin::meet_warp();
    uint32_t words[4];
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        unsigned row = 8 * matrix + 2 * member;
        words[matrix] = rows[row][group] | uint32_t{rows[row + 1][group]} << 16;
    }
    return {words[0], words[1], words[2], words[3]};
}

/* The last lane to arrive multiplies for all. */
inline void ptx_mma(float4 &sum, uint4 a, uint32_t b0, uint32_t b1)
{
    static standin::mma_registers in_turn[2];
    standin::mma_registers &lanes = in_turn[standin::warp_meetings % 2];
    unsigned lane = threadIdx.x % 32;
    std::memcpy(lanes.a[lane], &a, sizeof(a));
    lanes.b[lane][0] = b0;
    lanes.b[lane][1] = b1;
    std::memcpy(lanes.sums[lane], &sum, sizeof(sum));
    if (standin::lanes_left == 1)
        standin::multiply_on_tensor_core(lanes);
    standin::meet_warp();
    std::memcpy(&sum, lanes.sums[lane], sizeof(sum));
}

/* The fragments are as the PTX manual has them for mma.m16n8k32 with s8. Those of mma.m16n8k16 are
 * the first two words of A and the first of B. */
inline uint4 ptx_mma_32_bytes(uint4 start, uint2 first, uint2 second, uint2 b)
{
    struct operands {
        int8_t a[16][32], b[8][32];
    };
    static operands both[2];
    operands &m = both[standin::warp_meetings % 2];
    unsigned group = threadIdx.x % 32 >> 2, member = threadIdx.x % 4;
    const uint32_t a_words[] = {first.x, first.y, second.x, second.y}, b_words[] = {b.x, b.y};
    for (unsigned i = 0; i < 16; i += 4) {
        unsigned row = i < 4 || (i >= 8 && i < 12) ? group : group + 8;
        std::memcpy(&m.a[row][member * 4 + (i >= 8 ? 16 : 0)], &a_words[i / 4], 4);
    }
    for (unsigned i = 0; i < 8; i += 4)
        std::memcpy(&m.b[group][member * 4 + (i >= 4 ? 16 : 0)], &b_words[i / 4], 4);
    standin::meet_warp();

    uint32_t *c[] = {&start.x, &start.y, &start.z, &start.w};
    for (unsigned i = 0; i < 4; i++) {
        const int8_t *row = m.a[i < 2 ? group : group + 8], *col = m.b[member * 2 + (i & 1)];
        int32_t sum = 0;
        for (unsigned k = 0; k < 32; k++)
            sum += row[k] * col[k];
        *c[i] += uint32_t(sum);
    }
    return start;
}

inline uint4 ptx_mma_16_bytes(uint4 start, uint2 a, uint32_t b)
{
    return ptx_mma_32_bytes(start, a, {}, {b, 0});
}

/* Its target is NaN from the earliest time that the bytes may arrive until the latest. */
struct ptx_copy {
    static inline const bool TAKES_REGISTERS = standin::capability() < 80;
    static inline bool has_waited[1024]; /* by thread, since its last begin() */
    uint4 held;

    void begin(checked_array<uint4> shared, uint32_t to, checked_array<const uint4> global,
               uint32_t from)
    {
        has_waited[standin::thread_index.x] = false;
        held = global[from];
        if (to < shared.count)
            shared.elements[to] = {~0U, ~0U, ~0U, ~0U};
    }

    void end(checked_array<uint4> shared, uint32_t to, bool follows_end = false) const
    {
        if (follows_end && !has_waited[standin::thread_index.x])
            standin::violation("a copy to shared memory is not waited for");
        has_waited[standin::thread_index.x] = true;
        shared[to] = held;
    }
};
