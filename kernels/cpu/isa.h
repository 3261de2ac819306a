/* Instruction sets that have kernels. 0 selects the scalar references. */
#ifndef TD_CPU_ISA_H
#define TD_CPU_ISA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t td_isa;

#define TD_ISA_AVX2 1U /* with FMA and F16C */

/* What this CPU and its operating system support. */
td_isa td_isa_detect(void);
const char *td_isa_name(td_isa isa);

/* The distinct sets of kernels within `supported`, scalar first. False past the last. */
bool td_isa_level(td_isa supported, size_t index, td_isa *out);

#endif
