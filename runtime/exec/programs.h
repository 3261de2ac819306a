/* The programs that steps are made of, each built on first use for a power-of-two bucket of rows.
 */
#ifndef TD_EXEC_PROGRAMS_H
#define TD_EXEC_PROGRAMS_H

#include "exec/table.h"

typedef enum td_piece_kind {
    TD_PIECE_WHOLE,       /* a step without host rows, unless it is too long for one submission */
    TD_PIECE_LOAD,        /* the step table, to the device */
    TD_PIECE_HEAD,        /* logits and samples */
    TD_PIECE_DENSE,       /* one stage, from the CPU's parts to the hand-off of the next rows */
    TD_PIECE_ATTEND,      /* one layer's attention on the device */
    TD_PIECE_HOST_ATTEND, /* and on the CPU */
} td_piece_kind;

typedef struct td_piece {
    td_piece_kind kind;
    uint32_t stage; /* or layer; for the last three kinds */
    uint32_t turn;  /* which of the doubled buffers the first three use */
} td_piece;

typedef struct td_programs {
    const td_weights *weights[TD_TIERS];
    const td_exec_memory *memory;
    td_device *devices[TD_TIERS];
    td_program **cache[TD_TIERS];
} td_programs;

/* Call it with the first three fields set. False if memory runs out; destroy it all the same. */
bool td_programs_init(td_programs *programs);
void td_programs_destroy(td_programs *programs);

/* Queues the piece, sized for the step, on the device that runs it. */
tandem_status td_programs_run(td_programs *programs, td_piece piece, const td_step_summary *step,
                              td_ticket after, td_ticket *out, tandem_error *err);

#endif
