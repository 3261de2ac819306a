/* From a plan to its main rows and its step table. */
#ifndef TD_EXEC_STEP_H
#define TD_EXEC_STEP_H

#include "exec/row.h"

typedef struct td_step {
    const td_spec *spec;
    const td_exec_shape *shape;
    td_table table;
    td_row *rows; /* in the order of the entries */
    uint32_t row_count;
    uint32_t (*places)[1 + TD_MAX_GROUPS]; /* by row: of its angles, and of each group's pages */
    bool has_host_rows, streams, scores;
    uint64_t device_reads; /* KV of one token in one layer, over all rows and layers */
} td_step;

/* Borrows its arguments. False if memory runs out; destroy it all the same. */
bool td_step_init(td_step *step, const td_spec *spec, const td_exec_shape *shape);
void td_step_destroy(td_step *step);

/* Only a whole step's table has its samples: another's are not known yet. */
void td_step_write(td_step *step, const td_plan *plan);

/* Adds the GATHER and SAMPLE lists, in the order of the entries. A whole step's rows are gathered
 * from where they are, and another's from their slots. */
void td_samples_write(const td_plan *plan, td_table *table);

#endif
