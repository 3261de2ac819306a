/* Instruction sets that have kernels. 0 selects the scalar references. */
#ifndef TD_CPU_ISA_H
#define TD_CPU_ISA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A set of these. The highest one chooses the kernels. */
typedef uint32_t td_isa;

#define TD_ISA_AVX2 1U /* with FMA and F16C */
#define TD_ISA_AVX_VNNI 2U
#define TD_ISA_AVX512 4U /* F, BW, DQ and VL */
#define TD_ISA_AVX512_VNNI 8U
#define TD_ISA_AVX512_BF16 16U /* with VNNI */
#define TD_ISA_NEON 32U
#define TD_ISA_DOTPROD 64U
#define TD_ISA_I8MM 128U

/* The environment variable that names the highest level to use. */
#define TD_ISA_LIMIT "TANDEM_MAX_CPU_LEVEL"

/* What this CPU and its operating system support, within that limit. */
td_isa td_isa_detect(void);

/* False if the limit is set and names no level. td_isa_detect() then passes over it. */
bool td_isa_limit_is_valid(void);

const char *td_isa_name(td_isa isa);

/* The distinct sets of kernels within `supported`, scalar first. False past the last. */
bool td_isa_level(td_isa supported, size_t index, td_isa *out);

#endif
