#include "cpu/arm/neon.h"

#define KERNELS td_kernels_dotprod
#include "cpu/vector/kernels.h"
