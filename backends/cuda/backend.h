/* NVIDIA GPUs through the CUDA driver API, which is opened at run time. */
#ifndef TD_CUDA_BACKEND_H
#define TD_CUDA_BACKEND_H

#include "device/backend.h"

extern const td_backend td_cuda_backend;

#endif
