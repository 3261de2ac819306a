/* Every function of the driver that the backend calls. */
#ifndef TD_CUDA_FUNCTIONS_H
#define TD_CUDA_FUNCTIONS_H

/* X(name, version). The driver is asked for the very version that the pointer's type belongs to. */
#define TD_CU_FUNCTIONS(X)              \
    X(CtxPopCurrent, 4000)              \
    X(CtxPushCurrent, 4000)             \
    X(DeviceGet, 2000)                  \
    X(DeviceGetAttribute, 2000)         \
    X(DeviceGetCount, 2000)             \
    X(DeviceGetName, 2000)              \
    X(DevicePrimaryCtxRelease, 11000)   \
    X(DevicePrimaryCtxRetain, 7000)     \
    X(DriverGetVersion, 2020)           \
    X(EventCreate, 2000)                \
    X(EventDestroy, 4000)               \
    X(EventElapsedTime, 2000)           \
    X(EventQuery, 2000)                 \
    X(EventRecord, 2000)                \
    X(EventSynchronize, 2000)           \
    X(GetErrorName, 6000)               \
    X(GraphAddKernelNode, 12000)        \
    X(GraphCreate, 10000)               \
    X(GraphDestroy, 10000)              \
    X(GraphExecDestroy, 10000)          \
    X(GraphInstantiateWithFlags, 11040) \
    X(GraphLaunch, 10000)               \
    X(Init, 2000)                       \
    X(MemAlloc, 3020)                   \
    X(MemFree, 3020)                    \
    X(MemFreeHost, 2000)                \
    X(MemGetInfo, 3020)                 \
    X(MemHostAlloc, 2020)               \
    X(MemHostGetDevicePointer, 3020)    \
    X(MemcpyAsync, 4000)                \
    X(ModuleGetFunction, 2000)          \
    X(ModuleLoadData, 2000)             \
    X(ModuleUnload, 2000)               \
    X(StreamCreate, 2000)               \
    X(StreamDestroy, 4000)              \
    X(StreamSynchronize, 2000)          \
    X(StreamWaitEvent, 3020)

#endif
