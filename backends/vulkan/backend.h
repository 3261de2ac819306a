/* GPUs through Vulkan 1.2. The loader is opened at run time. */
#ifndef TD_VULKAN_BACKEND_H
#define TD_VULKAN_BACKEND_H

#include "device/backend.h"

extern const td_backend td_vulkan_backend;

#endif
