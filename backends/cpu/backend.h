/* The CPU as a device: it runs programs on worker threads while the caller goes on. */
#ifndef TD_CPU_BACKEND_H
#define TD_CPU_BACKEND_H

#include "device/backend.h"

extern const td_backend td_cpu_backend;

#endif
