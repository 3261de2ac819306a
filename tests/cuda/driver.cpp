/* The stand-in driver's devices, context and modules, its failures, and its one exported symbol. */
#include <cudaTypedefs.h>
#include <elf.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

#include "calls.h"
#include "cuda/functions.h"
#include "narrate.h"

using namespace standin;

struct CUctx_st {
    unsigned references;
};

struct CUmod_st {
    std::string_view image;
};

size_t standin::live_objects;
CUresult standin::sticky;

namespace
{

std::recursive_mutex driver_lock;
bool is_initialised;
CUctx_st context; /* all the cards share it */
std::map<CUdevice, unsigned> references_to;
thread_local unsigned pushes;
handles<CUmod_st> modules;
long calls;

void check_device(CUdevice device)
{
    require(device >= 100 && device < 100 + setting("STANDIN_DEVICES", 1), "a CUdevice is made up");
}

/* The sm_ number is in a cubin's flags: in their second byte from version 8 of its ABI. */
CUresult read_image(const char *image, std::string_view *whole)
{
    int built;
    if (std::memcmp(image, ELFMAG, SELFMAG) == 0) {
        const auto *header = reinterpret_cast<const Elf64_Ehdr *>(image);
        built = int(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 255);
        *whole = {image, header->e_shoff};
        if (header->e_machine != EM_CUDA || built / 10 != capability() / 10)
            return CUDA_ERROR_NO_BINARY_FOR_GPU;
    } else {
        const char *target = std::strstr(image, ".target sm_");
        if (!target)
            return CUDA_ERROR_INVALID_IMAGE;
        built = int(std::strtol(target + 11, nullptr, 10));
        *whole = image;
    }
    return built <= capability() ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

} // namespace

void standin::violation(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    std::fputs("CUDA stand-in: ", stderr);
    std::vfprintf(stderr, format, arguments);
    std::fputc('\n', stderr);
    va_end(arguments);
    std::abort();
}

long standin::setting(const char *name, long otherwise)
{
    const char *value = std::getenv(name);
    return value ? std::strtol(value, nullptr, 10) : otherwise;
}

int standin::capability()
{
    return int(setting("STANDIN_CAPABILITY", 86));
}

call::call(const char *function, bool needs_context) : lock(driver_lock), name(function)
{
    if (!is_initialised || (needs_context && !pushes))
        violation("%s is called before cuInit, or without a current context", name);
}

/* The errors from 700 on stay for the life of the process. */
CUresult call::failure()
{
    static const long fail_at = setting("STANDIN_FAIL_AT", 0);
    if (++calls != fail_at)
        return sticky;
    auto result = CUresult(setting("STANDIN_FAIL_WITH", CUDA_ERROR_OUT_OF_MEMORY));
    std::fprintf(stderr, "(failing %s on purpose)\n", name);
    sticky = result >= CUDA_ERROR_ILLEGAL_ADDRESS ? result : CUDA_SUCCESS;
    return result;
}

CUresult cuInit(unsigned flags)
{
    std::lock_guard lock(driver_lock);
    require(flags == 0, "cuInit has flags");
    is_initialised = setting("STANDIN_DEVICES", 1) > 0;
    return is_initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = int(setting("STANDIN_VERSION", CUDA_VERSION));
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    CALL(false);
    *count = int(setting("STANDIN_DEVICES", 1));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CALL(false);
    check_device(*device = 100 + ordinal);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    CALL(false);
    check_device(device);
    std::snprintf(name, size_t(capacity), "Stand-in for sm_%d", capability());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    CALL(false);
    check_device(device);
    const std::pair<CUdevice_attribute, int> known[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability() / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability() % 10},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, int(setting("STANDIN_INTEGRATED", 0))},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, int(setting("STANDIN_SMS", 28))},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    };
    for (auto [name, answer] : known) {
        *value = answer;
        if (name == attribute)
            return CUDA_SUCCESS;
    }
    violation("attribute %d is not emulated", attribute);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
    CALL(false);
    check_device(device);
    if (references_to[device]++ == 0)
        narrate("a context is created on card " + std::to_string(device - 100));
    context.references++;
    *out = &context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    call this_call(__func__, false);
    check_device(device);
    require(references_to[device]-- > 0 && !pushes,
            "the context is released twice, or while current");
    if (references_to[device] == 0)
        narrate("a context is destroyed on card " + std::to_string(device - 100));
    if (--context.references == 0 && live_objects)
        violation("%zu objects outlive their context", live_objects);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext pushed)
{
    call this_call(__func__, false);
    require(pushed == &context && context.references, "a context is made up, or released");
    pushes++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped)
{
    CALL_THAT_FREES();
    pushes--;
    *popped = &context;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    CALL();
    std::string_view whole;
    CUresult result = read_image(static_cast<const char *>(image), &whole);
    *module = result ? nullptr : modules.make({whole});
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    CALL_THAT_FREES();
    return modules.destroy(module);
}

/* The symbol must be in what nvcc made, too. */
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *symbol)
{
    CALL();
    const entry *found = find_entry(symbol);
    *function = reinterpret_cast<CUfunction>(const_cast<entry *>(found));
    bool is_built = modules[module].image.find(symbol) != std::string_view::npos;
    return found && is_built ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

std::function<void()> standin::prepare_launch(const CUDA_KERNEL_NODE_PARAMS &launch)
{
    index grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
    require(grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
            "a grid is out of range");
    require(launch.blockDimX == 128 && launch.blockDimY == 1 && launch.blockDimZ == 1 &&
                !launch.sharedMemBytes && !launch.extra,
            "a block is not what the kernels were compiled for");
    const auto *found = reinterpret_cast<const entry *>(launch.func);
    return [=, threads = launch.blockDimX, thread = found->bind(launch.kernelParams)] {
        run_grid(grid, threads, thread);
        if (is_counting)
            count_launch(found->symbol);
    };
}

/* It offers what the backend asks for. The real header checks that each has its version's type. */
extern "C" STANDIN_EXPORT CUresult cuGetProcAddress_v2(const char *symbol, void **address,
                                                       int version, cuuint64_t,
                                                       CUdriverProcAddressQueryResult *found)
{
    *address = nullptr;
#define OFFER(name, since)                                          \
    if (std::strcmp(symbol, "cu" #name) == 0 && version == (since)) \
        *address = reinterpret_cast<void *>(PFN_cu##name##_v##since{cu##name});
    TD_CU_FUNCTIONS(OFFER)
    *found = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
