#include "cuda/loader.h"

#include <stdbool.h>
#include <string.h>

#include "os/library.h"

#define BUILT_MAJOR (CUDA_VERSION / 1000)

/* After these, every call in the context fails until the process ends. */
static bool is_sticky(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
           result == CUDA_ERROR_ASSERT || result == CUDA_ERROR_ECC_UNCORRECTABLE ||
           result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_UNKNOWN ||
           (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

tandem_status td_cu_check(const td_cu *cu, CUresult result, const char *call, tandem_error *err)
{
    if (result == CUDA_SUCCESS)
        return TANDEM_OK;
    const char *name = NULL;
    if (cu->GetErrorName(result, &name) != CUDA_SUCCESS || !name)
        name = "an unknown error";
    if (is_sticky(result))
        return td_fail(err, TANDEM_E_DEVICE_LOST, "%s: the device was lost (%s)", call, name);
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return td_fail(err, TANDEM_E_NO_MEMORY, "%s: out of %s", call,
                       strstr(call, "Host")
                           ? "host memory that can be pinned"
                           : "device memory; set a lower " TD_PARAM(device_memory_bytes));
    case CUDA_ERROR_NO_DEVICE:
        return td_fail(err, TANDEM_E_DEVICE, "%s: NVIDIA's driver finds no GPU", call);
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return td_fail(err, TANDEM_E_DEVICE,
                       "%s: the driver is older than this build's nvcc; update it, or build with "
                       "this card in TANDEM_CUDA_ARCHITECTURES",
                       call);
    default:
        return td_fail(err, TANDEM_E_DEVICE, "%s failed with %s (%d)", call, name, (int)result);
    }
}

/* ISO C has no cast from an object pointer to a function pointer. */
static bool find(PFN_cuGetProcAddress_v12000 lookup, const char *name, int version, void *field)
{
    void *address = NULL;
    CUdriverProcAddressQueryResult found;
    if (lookup(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found) != CUDA_SUCCESS)
        return false;
    memcpy(field, &address, sizeof(address));
    return address != NULL;
}

static tandem_status fail_as_old(tandem_error *err)
{
    return td_fail(err, TANDEM_E_DEVICE,
                   "NVIDIA's driver is older than CUDA %d, which this build needs; update it, or "
                   "use " TD_PARAM(device) " = vulkan",
                   BUILT_MAJOR);
}

tandem_status td_cu_load(td_cu *cu, tandem_error *err)
{
    *cu = (td_cu){.library = td_library_open("libcuda.so.1")};
    if (!cu->library)
        return td_fail(
            err, TANDEM_E_DEVICE,
            "NVIDIA's driver, libcuda.so.1, cannot be loaded; install it if this machine "
            "has an NVIDIA GPU");
    PFN_cuGetProcAddress_v12000 lookup =
        (PFN_cuGetProcAddress_v12000)td_library_function(cu->library, "cuGetProcAddress_v2");
    if (!lookup)
        return fail_as_old(err);

    const char *missing = NULL;
#define FIND(name, version) \
    missing = find(lookup, "cu" #name, version, &cu->name) ? missing : "cu" #name;
    TD_CU_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return td_fail(err, TANDEM_E_DEVICE, "NVIDIA's driver has no %s; update it", missing);
    TD_TRY(TD_CU_CALL(cu, err, Init, 0));
    TD_TRY(TD_CU_CALL(cu, err, DriverGetVersion, &cu->version));
    return cu->version / 1000 < BUILT_MAJOR ? fail_as_old(err) : TANDEM_OK;
}

void td_cu_unload(td_cu *cu)
{
    td_library_close(cu->library);
    *cu = (td_cu){0};
}
