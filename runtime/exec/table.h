/* From a plan to step tables (abi/table.h): one for the device, and one for the CPU.
 *
 * Entries that run the whole model take the first rows, and keep them from stage to stage. A
 * *visitor*, which resumes or parks, takes a row after those in each stage that it is part of; its
 * residual waits in its slot in between. */
#ifndef TD_EXEC_TABLE_H
#define TD_EXEC_TABLE_H

#include "exec/exec.h"

typedef enum td_step_list {
    TD_LIST_LOAD, /* the table's own rows, to be copied to the device */
    TD_LIST_EMBED,
    TD_LIST_GATHER, /* rows that give a token, to their place among the samples */
    TD_LIST_SAMPLE,
    TD_LIST_LOGITS, /* samples whose logits go to the host */
    TD_STEP_LISTS,
} td_step_list;

/* Stage s ends with layer s's QKV; see model/graph.h. */
typedef enum td_stage_list {
    TD_LIST_UNPARK,
    TD_LIST_MERGE,
    TD_LIST_ROWS, /* only a count */
    TD_LIST_HAND_OFF,
    TD_LIST_PARK,
    TD_LIST_KV, /* the only list in the CPU's table */
    TD_STAGE_LISTS,
} td_stage_list;

static inline uint32_t td_stage_list_id(uint32_t stage, td_stage_list list)
{
    return TD_STEP_LISTS + stage * TD_STAGE_LISTS + list;
}

/* Enough for any step, in either table; a multiple of TD_TABLE_ROW_WORDS. */
uint64_t td_table_words(const td_spec *spec, const td_exec_shape *shape);

typedef struct td_step_summary {
    uint32_t rows, samples;
    bool uses_host, has_visitors;
    uint32_t attending[TD_MAX_LAYERS][TD_TIERS]; /* rows */
    uint64_t device_reads;                       /* KV of one token in one layer, for all rows */
    uint64_t decode_reads[TD_TIERS];
} td_step_summary;

typedef struct td_table_writer td_table_writer;

/* NULL if memory runs out. Freed with td_free(). */
td_table_writer *td_table_writer_create(const td_spec *spec, const td_exec_shape *shape,
                                        const td_kv *kv);

/* Never reads the tables, which may be uncached. The host's is written only if the step uses it.
 * The summary is valid until the next call. */
const td_step_summary *td_table_write(td_table_writer *writer, const td_plan *step,
                                      uint32_t *device_table, uint32_t *host_table);

#endif
