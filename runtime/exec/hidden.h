/* Reading the *hidden rows* of a step, which are what the model's final norm gave. An MTP head
 * (model/mtp.h) takes them as td_sequence.given. They go through the host, since a request's rows
 * may have to wait there for many steps. */
#ifndef TD_EXEC_HIDDEN_H
#define TD_EXEC_HIDDEN_H

#include "exec/exec.h"

/* From now on, no step narrows (step.h), so that every row has a hidden one. */
void td_keep_hidden_rows(td_exec *exec);

/* Set the first three fields. The step has ended, and no other has begun on that executor. */
typedef struct td_hidden_reader {
    td_exec *exec;
    const td_plan *step;
    td_rows staging;     /* readback memory of the device that has the final norm; not of a CPU */
    uint32_t first, end; /* the step's rows that are in it */
} td_hidden_reader;

/* The rows of `count` positions of an entry that did not park; no more than the staging holds. They
 * are valid until the next call. */
tandem_status td_read_hidden_rows(td_hidden_reader *reader, const td_entry *entry,
                                  uint32_t position, uint32_t count, const float **out,
                                  tandem_error *err);

#endif
