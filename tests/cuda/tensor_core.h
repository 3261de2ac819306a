/* The product of f16 matrices that a warp's lanes give to mma.m16n8k16. */
#pragma once

#include <cstdint>

namespace standin
{

/* Each lane's registers. The fragments are as the PTX manual has them. */
struct mma_registers {
    uint32_t a[32][4], b[32][2];
    float sums[32][4];
};

void multiply_on_tensor_core(mma_registers &lanes);

} // namespace standin
