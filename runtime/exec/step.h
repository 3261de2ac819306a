/* From a plan to its main rows and its step table, which has what they need in every layer:
 *
 *   for each entry   its device pages in each group, and then each row's angles
 *   for each group   a KV list: the rows that have device pages, with where those are in the table
 *   if it is whole   the ROWS, EMBED and STATE lists; outputs.c adds the head's
 *
 * The *tail* is the stages in which no layer keeps anything of a token (td_graph.tail_stage): the
 * last FFN, or more in a model whose late layers borrow their KV. There a step with prefill may
 * *narrow*: only the rows that give an output go on, gathered at the front of the activations, and
 * the table has their lists too. */
#ifndef TD_EXEC_STEP_H
#define TD_EXEC_STEP_H

#include "exec/row.h"

/* Where a row's data are in the table, in words. */
typedef struct td_row_places {
    uint32_t angles, pages[TD_MAX_GROUPS];
} td_row_places;

/* The main rows of some stages, each at the index that it has in the activations. */
typedef struct td_main_rows {
    td_row *rows;
    uint32_t count;
} td_main_rows;

typedef struct td_step {
    const td_spec *spec;
    const td_graph *graph;
    const td_exec_shape *shape;
    td_table table;
    td_row *rows; /* in the order of the entries */
    td_row_places *places;
    uint32_t row_count;
    uint32_t
        decode_rows;    /* the first: those of decodes, with their drafts, and of other lone rows */
    bool has_lone_rows; /* no entry has more than one */
    bool may_narrow, narrows;
    td_main_rows tail;    /* if it narrows: copies, whose `hand_off` is their index in `rows` */
    bool has_host_rows;   /* the CPU attends for some of them */
    bool streams;         /* some of them stream host pages */
    bool streams_weights; /* td_streams_weights() */
    uint64_t device_reads[TD_MAX_GROUPS]; /* the tokens that they attend to there, in one layer */
} td_step;

/* Borrows its arguments. False if memory runs out; destroy it all the same. */
bool td_step_init(td_step *step, const td_placement *placement);
void td_step_destroy(td_step *step);

void td_step_write(td_step *step, const td_plan *plan);

static inline bool td_is_narrowed(const td_step *step, uint32_t stage)
{
    return step->narrows && stage >= step->graph->tail_stage;
}

/* The few rows of a narrowed tail are not worth an upload. It has none of the CPU's whole layers,
 * which come before the first lender. */
static inline bool td_stage_streams_weights(const td_step *step, uint32_t stage)
{
    return step->streams_weights && !td_is_narrowed(step, stage);
}

/* Those of a stage, and of the attention that follows it. */
static inline td_main_rows td_main_rows_in(const td_step *step, uint32_t stage)
{
    return td_is_narrowed(step, stage) ? step->tail : (td_main_rows){step->rows, step->row_count};
}

/* These add the main rows' records to the step's table, or to a stage's. */
void td_step_add_states(const td_step *step, td_table *table);
void td_step_add_narrowing(const td_step *step, td_table *table);

#endif
