#include "cpu/arm/neon.h"

#define KERNELS td_kernels_neon
#include "cpu/vector/kernels.h"
