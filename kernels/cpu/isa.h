/* Instruction sets that have kernels. 0 selects the scalar references. */
#ifndef TD_CPU_ISA_H
#define TD_CPU_ISA_H

#include <stdint.h>

typedef uint32_t td_isa;

#define TD_ISA_AVX2 1U /* with FMA and F16C */

/* What this CPU and its operating system support. */
td_isa td_isa_detect(void);
const char *td_isa_name(td_isa isa);

#endif
