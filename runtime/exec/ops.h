/* From a segment's nodes (model/segments.h) to ops on one device's weights and buffers. */
#ifndef TD_EXEC_OPS_H
#define TD_EXEC_OPS_H

#include "layout/table.h"
#include "model/activations.h"

/* Ops being collected for a program. The fields before `ops` apply to those added next. */
typedef struct td_op_list {
    const td_weights *weights;
    const td_activations *at;
    td_span table;
    uint32_t max_rows;
    bool is_tail; /* the table counts the rows in TD_LIST_TAIL_ROWS */

    bool rows_are_picks; /* for experts' MATMULs: each row has one expert, and its own input */

    /* For an ATTENTION segment: its layer's pool, the table's list of its rows, and the most tokens
     * that one of them attends to. */
    const td_pages *pages;
    uint32_t kv_list, max_tokens;
    uint32_t max_decodes; /* as in td_attention_op */
    bool has_lone_rows;   /* each row is of another request */

    /* For a RECURRENT segment: its layer's pool of states, and the most requests in a step. */
    const td_pages *states;
    uint32_t max_requests;

    td_span tokens; /* for the head: where SAMPLE leaves them */

    td_bytes ops; /* td_op; the caller frees it */
    bool failed;  /* memory ran out */
} td_op_list;

void td_add_segment(td_op_list *list, const td_segment *segment);

/* Adds only the segment's nodes [first, end). */
void td_add_nodes(td_op_list *list, const td_segment *segment, uint32_t first, uint32_t end);

/* Adds an op that is in no segment. It gets the table, `max_rows` and the scratch. */
void td_add_op(td_op_list *list, td_op op);

/* The MOVE_ROWS that copies the first `width` floats of the rows in a list of the table. */
td_op td_move_rows_op(td_rows from, td_rows to, uint32_t width, td_list_id rows);

#endif
