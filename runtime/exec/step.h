/* From a plan to its main rows and its step table, which has what they need in every layer:
 *
 *   for each entry   its device pages in each group, and then each row's angles
 *   for each group   a KV list: the rows that have device pages, with where those are in the table
 *   if it is whole   the ROWS and EMBED lists; outputs.c adds the head's */
#ifndef TD_EXEC_STEP_H
#define TD_EXEC_STEP_H

#include "exec/row.h"

/* Where a row's data are in the table, in words. */
typedef struct td_row_places {
    uint32_t angles, pages[TD_MAX_GROUPS];
} td_row_places;

typedef struct td_step {
    const td_spec *spec;
    const td_exec_shape *shape;
    td_table table;
    td_row *rows; /* in the order of the entries */
    td_row_places *places;
    uint32_t row_count;
    bool has_host_rows;                   /* the CPU attends for some of them */
    bool streams;                         /* some of them stream host pages */
    uint64_t device_reads[TD_MAX_GROUPS]; /* the tokens that they attend to there, in one layer */
} td_step;

/* Borrows its arguments. False if memory runs out; destroy it all the same. */
bool td_step_init(td_step *step, const td_spec *spec, const td_exec_shape *shape);
void td_step_destroy(td_step *step);

void td_step_write(td_step *step, const td_plan *plan);

#endif
