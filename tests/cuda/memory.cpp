/* The stand-in driver's memory. New memory holds NaN, and a copy reads its source only when it
 * runs. */
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "calls.h"

using namespace standin;

namespace
{

struct allocation {
    std::vector<char> bytes;
    bool is_host;
};

std::map<uint64_t, allocation> allocations;
uint64_t next_address = uint64_t{0x5a} << 56; /* no host pointer looks like this */
size_t device_bytes;

/* Each thread of a kernel resolves the same few addresses. */
struct resolved {
    uint64_t address;
    region found;
} recent[256];

size_t total_bytes()
{
    return size_t(setting("STANDIN_MEMORY_MIB", 384)) << 20;
}

uint64_t allocate(size_t bytes, bool is_host)
{
    require(bytes > 0, "an allocation is empty");
    uint64_t address = next_address;
    next_address += (bytes + (1 << 20)) / 256 * 256; /* aligned no better than CUDA promises */
    allocations[address] = {std::vector<char>(bytes, '\xff'), is_host};
    live_objects++;
    return address;
}

uint64_t address_of_pinned(const void *memory)
{
    for (const auto &[address, found] : allocations) {
        if (found.is_host && found.bytes.data() == memory)
            return address;
    }
    violation("a host pointer is not the start of pinned memory");
}

CUresult release(uint64_t address, bool is_host)
{
    auto found = allocations.find(address);
    require(found != allocations.end() && found->second.is_host == is_host,
            "memory is freed twice, or by the wrong call");
    device_bytes -= is_host ? 0 : found->second.bytes.size();
    allocations.erase(found);
    std::fill(std::begin(recent), std::end(recent), resolved{});
    live_objects--;
    return CUDA_SUCCESS;
}

} // namespace

region standin::resolve(uint64_t address, size_t least_bytes)
{
    resolved &known = recent[address * 0x9e3779b97f4a7c15 >> 56];
    if (address && known.address == address && least_bytes <= known.found.bytes)
        return known.found;
    auto after = allocations.upper_bound(address);
    if (after != allocations.begin()) {
        auto &[start, found] = *--after;
        size_t at = address - start, size = found.bytes.size();
        if (at < size && least_bytes <= size - at)
            return (known = {address, {&found.bytes[at], size - at}}).found;
    }
    violation("%zu bytes at %#lx are pageable, freed or outside an allocation", least_bytes,
              address);
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    CALL();
    *total = total_bytes();
    *free = *total - device_bytes;
    if (setting("STANDIN_INTEGRATED", 0)) /* the page cache has the rest, and would give it up */
        *free /= 1024;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    CALL();
    if (bytes > total_bytes() - device_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    device_bytes += bytes;
    *address = allocate(bytes, false);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    CALL_THAT_FREES();
    return release(address, false);
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    CALL();
    require(flags & CU_MEMHOSTALLOC_DEVICEMAP, "pinned memory is not mapped for the device");
    *memory = resolve(allocate(bytes, true), bytes).start;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags)
{
    CALL();
    require(flags == 0, "cuMemHostGetDevicePointer has flags");
    *address = address_of_pinned(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
    CALL_THAT_FREES();
    return release(address_of_pinned(memory), true);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    CALL();
    require(to + bytes <= from || from + bytes <= to, "a copy overlaps itself");
    return enqueue(
        stream, [=] { std::memcpy(resolve(to, bytes).start, resolve(from, bytes).start, bytes); });
}
