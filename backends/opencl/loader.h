/* The ICD loader, and every function that the backend calls. */
#ifndef TD_OPENCL_LOADER_H
#define TD_OPENCL_LOADER_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "base/error.h"

#define TD_CL_FUNCTIONS(X)        \
    X(BuildProgram)               \
    X(CreateBuffer)               \
    X(CreateCommandQueue)         \
    X(CreateContext)              \
    X(CreateKernel)               \
    X(CreateProgramWithBinary)    \
    X(CreateProgramWithSource)    \
    X(EnqueueBarrierWithWaitList) \
    X(EnqueueCopyBuffer)          \
    X(EnqueueMapBuffer)           \
    X(EnqueueMarkerWithWaitList)  \
    X(EnqueueNDRangeKernel)       \
    X(EnqueueReadBuffer)          \
    X(EnqueueUnmapMemObject)      \
    X(EnqueueWriteBuffer)         \
    X(Finish)                     \
    X(Flush)                      \
    X(GetDeviceIDs)               \
    X(GetDeviceInfo)              \
    X(GetEventInfo)               \
    X(GetEventProfilingInfo)      \
    X(GetKernelWorkGroupInfo)     \
    X(GetPlatformIDs)             \
    X(GetPlatformInfo)            \
    X(GetProgramBuildInfo)        \
    X(GetProgramInfo)             \
    X(ReleaseCommandQueue)        \
    X(ReleaseContext)             \
    X(ReleaseEvent)               \
    X(ReleaseKernel)              \
    X(ReleaseMemObject)           \
    X(ReleaseProgram)             \
    X(SetKernelArg)               \
    X(WaitForEvents)

typedef struct td_cl {
    void *library;
#define TD_CL_DECLARE(name) __typeof__(cl##name) *(name);
    TD_CL_FUNCTIONS(TD_CL_DECLARE)
#undef TD_CL_DECLARE
} td_cl;

/* Call td_cl_unload() whatever the result. */
tandem_status td_cl_load(td_cl *cl, tandem_error *err);
void td_cl_unload(td_cl *cl);

/* Turns an error code into a status, with a message that names the call. */
tandem_status td_cl_check(cl_int code, const char *call, tandem_error *err);

#define TD_CL_CALL(cl, err, name, ...) td_cl_check((cl)->name(__VA_ARGS__), "cl" #name, (err))

#endif
