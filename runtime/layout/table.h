/* The tables that ops read their rows from (abi/table.h): their lists, their sizes, and writing
 * them.
 *
 * A *step table* has what a step's main rows need in every layer. A *stage table* has what changes
 * from one stage to the next, since visitors come and go. */
#ifndef TD_LAYOUT_TABLE_H
#define TD_LAYOUT_TABLE_H

#include <string.h>

#include "layout/placement.h"

/* A table reaches the device in rows of this many words. */
#define TD_TABLE_ROW_WORDS 1024U

typedef enum td_list_id {
    TD_LIST_LOAD,      /* the table's own rows, to be copied to the device */
    TD_LIST_EMBED,     /* each row's token */
    TD_LIST_ROWS,      /* only a count: the rows that the dense ops take */
    TD_LIST_GATHER,    /* the rows that give an output, to their place in the head */
    TD_LIST_SAMPLE,    /* how each output is sampled */
    TD_LIST_NARROW,    /* the rows that go on into the tail (exec/step.h), to their places there */
    TD_LIST_UNPARK,    /* visitors, from their slots to their rows */
    TD_LIST_MERGE,     /* partials, into the rows that they belong to */
    TD_LIST_HAND_OFF,  /* rows whose Q, K and V go to the CPU */
    TD_LIST_PARK,      /* visitors, from their rows to their slots */
    TD_LIST_STATE,     /* each request's rows and states, for the recurrent layers */
    TD_LIST_POSITIONS, /* in an encoder: each row's position, as the token of an EMBED record */
    TD_LIST_TYPES,     /* likewise its token type */
    TD_LIST_TAIL_ROWS, /* in the tail, in place of TD_LIST_ROWS */
    TD_LIST_KV,        /* the rows that attend in the first group; the other groups follow */
    TD_LIST_TAIL_KV = TD_LIST_KV + TD_MAX_GROUPS, /* in the tail, in place of those */
    TD_LISTS = TD_LIST_TAIL_KV + TD_MAX_GROUPS,
} td_list_id;

static inline uint32_t td_list_bit(td_list_id list)
{
    return 1U << list;
}

#define TD_DIRECTORY_WORDS TD_LIST_AT(TD_LISTS)

/* In ordinary memory, since it is read while it is written. */
typedef struct td_table {
    uint32_t *words;
    uint32_t used;
} td_table;

/* The size of a table with `words` after its directory. */
static inline uint64_t td_table_bytes(uint64_t words)
{
    return TD_ROUND_UP(TD_DIRECTORY_WORDS + words, TD_TABLE_ROW_WORDS) * sizeof(uint32_t);
}

/* The most pages of a group that one request can have in a tier. */
static inline uint32_t td_pages_listed(const td_exec_shape *shape, uint32_t group, td_tier tier)
{
    return TD_MIN(td_pages_for(shape->context), shape->pages[group][tier]);
}

/* Enough for any step. It grows with the device pool, and never beyond that with the context. */
uint64_t td_step_table_bytes(const td_spec *spec, const td_exec_shape *shape);

/* Enough for any stage, and for the head. */
uint64_t td_stage_table_bytes(const td_exec_shape *shape);

/* Enough for the late draws of any step, with their masks and edits. */
uint64_t td_draw_table_bytes(const td_spec *spec, const td_exec_shape *shape);

/* Of the table at the start of a ring. */
uint64_t td_ring_table_bytes(const td_exec_shape *shape);

/* A job table's directory has one list, so its one entry is the list's place and its count. */
#define TD_JOB_ENTRY_WORDS 2U

/* The CPU's job table (exec/jobs.h), in words: the directory, a ring of jobs, the angles of each
 * hand-off row, and the page numbers of each slot. */
typedef struct td_job_layout {
    uint32_t largest_job_words, ring_end;
    uint32_t angle_words; /* of one row */
    uint64_t angles_at, pages_at;
    uint64_t slot_words; /* one slot's page numbers, for all groups */
} td_job_layout;

td_job_layout td_job_layout_of(const td_spec *spec, const td_exec_shape *shape);
uint64_t td_job_table_bytes(const td_spec *spec, const td_exec_shape *shape);

static inline void td_table_clear(td_table *table)
{
    memset(table->words, 0, TD_DIRECTORY_WORDS * sizeof(uint32_t));
    table->used = TD_DIRECTORY_WORDS;
}

static inline uint32_t *td_table_count(const td_table *table, uint32_t list)
{
    return &table->words[TD_LIST_COUNT(list)];
}

static inline uint32_t *td_table_records(const td_table *table, uint32_t list)
{
    return table->words + table->words[TD_LIST_AT((size_t)list)];
}

/* Returns where the words are. */
static inline uint32_t td_table_put(td_table *table, const void *words, uint32_t count)
{
    memcpy(table->words + table->used, words, count * sizeof(uint32_t));
    table->used += count;
    return table->used - count;
}

/* A list's records are added one after another, with nothing else in between. */
static inline void td_table_add(td_table *table, uint32_t list, const uint32_t *record,
                                uint32_t words)
{
    uint32_t at = td_table_put(table, record, words);
    if ((*td_table_count(table, list))++ == 0)
        table->words[TD_LIST_AT((size_t)list)] = at;
}

static inline void td_table_add_move(td_table *table, uint32_t list, uint32_t from, uint32_t to)
{
    uint32_t record[TD_MOVE_WORDS] = {[TD_MOVE_FROM] = from, [TD_MOVE_TO] = to};
    td_table_add(table, list, record, TD_MOVE_WORDS);
}

static inline void td_table_add_merge(td_table *table, uint32_t from, uint32_t to, bool keeps)
{
    uint32_t record[TD_MERGE_WORDS] = {
        [TD_MERGE_FROM] = from, [TD_MERGE_TO] = to, [TD_MERGE_KEEP] = keeps};
    td_table_add(table, TD_LIST_MERGE, record, TD_MERGE_WORDS);
}

#endif
