/* The programs that steps are made of, each built on first use for a power-of-two bucket of rows.
 */
#ifndef TD_EXEC_PROGRAMS_H
#define TD_EXEC_PROGRAMS_H

#include "layout/memory.h"

typedef enum td_program_kind {
    TD_PROGRAM_STEP,  /* parts for the main rows, from the step table */
    TD_PROGRAM_STAGE, /* a stage's parts, or the head, from a batch table */
    TD_PROGRAM_EXTRA, /* the same, in the side activations */
    TD_PROGRAM_SCORE, /* the head, for rows of a prompt; it leaves the slots alone */
    TD_PROGRAM_RING,  /* adds a ring's pages to the attention of part `first` */
    TD_PROGRAM_HOST,  /* part `first` for the current job, on the CPU */
} td_program_kind;

/* All that a program depends on. It has no padding. */
typedef struct td_program_key {
    uint32_t kind;
    uint32_t first, end; /* parts, which are on one site */
    uint32_t rows, samples;
    uint32_t turn;   /* which of a pair: of buffers for samples, or of rings */
    uint32_t upload; /* 1 + the step's turn or td_stage_upload(), if it loads its table; else 0 */
    uint32_t lists;  /* a bit for each of UNPARK, MERGE, HAND_OFF and PARK that it has an op for */
} td_program_key;

typedef struct td_programs {
    const td_exec_memory *memory;
    td_bytes *by_part; /* those that start there */
} td_programs;

/* False if memory runs out; destroy it all the same. */
bool td_programs_init(td_programs *programs, const td_exec_memory *memory);
void td_programs_destroy(td_programs *programs);

/* The key's counts are rounded up, and what the program does not depend on is ignored. */
tandem_status td_programs_get(td_programs *programs, td_program_key key, td_program **out,
                              tandem_error *err);

#endif
