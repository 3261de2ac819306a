/* The job table: what the CPU's attention to host pages reads.
 *
 * The CPU may be many jobs behind, and reads the table while more are written. So nothing that an
 * unfinished job needs is overwritten. Each slot has a place for its page numbers and each hand-off
 * row one for its angles, which are written once for a token. A job's records go in a ring.
 *
 * A program always reads the list at the front of the table. So each job has a directory entry of
 * its own in the ring, which the CPU itself copies to the front just before it runs the job. */
#ifndef TD_EXEC_JOBS_H
#define TD_EXEC_JOBS_H

#include "exec/row.h"

/* The list that the CPU's programs name. */
#define TD_JOB_LIST 0U

typedef struct td_jobs {
    const td_spec *spec;
    const td_exec_shape *shape;
    td_span table;
    td_job_layout layout;
    uint32_t job_at; /* in the ring: the directory entry of the job being written */
    uint32_t next;   /* in the ring: the first free word */
} td_jobs;

/* `table` is the CPU's. */
td_jobs td_jobs_in(td_span table, const td_spec *spec, const td_exec_shape *shape);

/* Prepares for consecutive rows of one request. No job may be left for its slot. */
void td_jobs_prepare(td_jobs *jobs, const td_row *rows, uint32_t count);

/* A job is begun, given up to max_rows rows, and ended. No row may be in two unfinished jobs. */
void td_job_begin(td_jobs *jobs);
void td_job_add(td_jobs *jobs, const td_row *row, uint32_t group);

/* Returns its rows, and unless there are none, the copy that makes it the current one. */
uint32_t td_job_end(td_jobs *jobs, td_copy *out);

#endif
