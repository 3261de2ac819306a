/* GPUs through OpenCL 1.2. The ICD loader is opened at run time. */
#ifndef TD_OPENCL_BACKEND_H
#define TD_OPENCL_BACKEND_H

#include "device/backend.h"

extern const td_backend td_opencl_backend;

#endif
