/* The programs that steps are made of. Each is built on first use, for a power-of-two bucket of
 * rows, and kept; so a warm step builds and allocates nothing. */
#ifndef TD_EXEC_PROGRAMS_H
#define TD_EXEC_PROGRAMS_H

#include "layout/experts.h"
#include "layout/memory.h"

typedef enum td_program_kind {
    TD_PROGRAM_STEP,  /* segments for the main rows, from the step table */
    TD_PROGRAM_STAGE, /* a stage's segments, or the head, from the stage table */
    TD_PROGRAM_SIDE,  /* a stage's segments for a side batch, in the side activations */
    TD_PROGRAM_RING,  /* adds a ring's pages to the attention of segment `first` */
    TD_PROGRAM_HOST,  /* the ATTENTION segment `first` for the current job, on the CPU */
    TD_PROGRAM_DRAW,  /* the head's SAMPLE alone, steered, from the table of draws */

    /* Parts of the EXPERTS segment `first`, with an expert cache (exec/experts.c). */
    TD_PROGRAM_ROUTE,
    TD_PROGRAM_MISSES,
    TD_PROGRAM_HITS,
} td_program_kind;

#define TD_NO_UPLOAD UINT32_MAX

/* All that a program depends on. It has no padding. */
typedef struct td_program_key {
    uint32_t kind;
    uint32_t first, end; /* segments, which are on one site */
    uint32_t rows;
    uint32_t outputs;       /* rows of the head */
    uint32_t decodes;       /* the first rows, which are those of decodes and their drafts */
    uint32_t has_lone_rows; /* 1: each row is of another request */
    uint32_t turn; /* which of a pair it uses: of buffers for the head's tokens, or of rings */

    /* Where it loads its table from: the step's turn, or a td_stage_upload(). TD_NO_UPLOAD if the
     * table is on the device already. RING and HOST ignore it. */
    uint32_t upload;

    /* A td_list_bit() for each of the NARROW, UNPARK, MERGE, HAND_OFF and PARK lists that has
     * records; and that of TAIL_ROWS if a step table's lists for the tail are meant. */
    uint32_t lists;

    uint32_t streams_weights; /* 1: the CPU's layers and experts run on a GPU (layout/slots.h) */
    uint32_t caches_experts;  /* 1: the GPU combines the results of the CPU's experts */
} td_program_key;

/* Says which site runs each of the key's segments. */
static inline const td_placement *td_route_of(const td_exec_memory *memory,
                                              const td_program_key *key)
{
    return td_route(memory, key->streams_weights || key->caches_experts);
}

/* Whether a segment's picks are shared between the expert cache and the CPU. */
static inline bool td_is_cached(const td_exec_memory *memory, const td_program_key *key,
                                uint32_t index)
{
    const td_segment *segment = &memory->graph->segments[index];
    return key->caches_experts && segment->kind == TD_SEGMENT_EXPERTS &&
           segment->layer < td_cached_layers(&memory->placement);
}

typedef struct td_programs {
    const td_exec_memory *memory;
    td_bytes *by_segment;    /* the programs that start there */
    const td_weights *seats; /* the expert cache's, which sets this */
} td_programs;

/* False if memory runs out; destroy it all the same. */
bool td_programs_init(td_programs *programs, const td_exec_memory *memory);
void td_programs_destroy(td_programs *programs);

/* Destroys those of one kind. Their devices must be done with them. */
void td_programs_forget(td_programs *programs, td_program_kind kind);

/* The key's counts are rounded up, and what the program does not depend on is ignored. */
tandem_status td_programs_get(td_programs *programs, td_program_key key, td_program **out,
                              tandem_error *err);

#endif
