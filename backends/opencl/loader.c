#include "opencl/loader.h"

#include "os/library.h"

tandem_status td_cl_check(cl_int code, const char *call, tandem_error *err)
{
    switch (code) {
    case CL_SUCCESS:
        return TANDEM_OK;
    case CL_OUT_OF_HOST_MEMORY:
        return td_fail(err, TANDEM_E_NO_MEMORY, "%s: out of host memory", call);
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_INVALID_BUFFER_SIZE:
        return td_fail(err, TANDEM_E_NO_MEMORY,
                       "%s: out of device memory; set a lower " TD_PARAM(device_memory_bytes),
                       call);
    case CL_OUT_OF_RESOURCES:
        return td_fail(err, TANDEM_E_DEVICE, "%s: the device is out of resources", call);
    default:
        return td_fail(err, TANDEM_E_DEVICE, "%s failed with OpenCL error %d", call, (int)code);
    }
}

tandem_status td_cl_load(td_cl *cl, tandem_error *err)
{
    *cl = (td_cl){.library = td_library_open("libOpenCL.so.1")};
    if (!cl->library)
        return td_fail(err, TANDEM_E_DEVICE,
                       "the OpenCL loader, libOpenCL.so.1, cannot be loaded; install it and your "
                       "GPU's driver (on Debian, ocl-icd-libopencl1)");
    const char *missing = NULL;
#define FIND(name)                                                                 \
    cl->name = (__typeof__(cl->name))td_library_function(cl->library, "cl" #name); \
    missing = cl->name ? missing : "cl" #name;
    TD_CL_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return td_fail(err, TANDEM_E_DEVICE, "the OpenCL loader has no %s; Tandem needs OpenCL 1.2",
                       missing);
    return TANDEM_OK;
}

void td_cl_unload(td_cl *cl)
{
    td_library_close(cl->library);
    *cl = (td_cl){0};
}
