/* The expert cache as the executor runs it. layout/experts.h has its size and weights/recency.h its
 * policy; experts.c runs a layer with it, and seating.c fills it. */
#ifndef TD_EXEC_EXPERTS_H
#define TD_EXEC_EXPERTS_H

#include "exec/exec.h"
#include "exec/programs.h"
#include "exec/timeline.h"
#include "layout/seats.h"
#include "layout/table.h"
#include "weights/recency.h"

typedef struct td_cached_layer {
    td_recency recency;
    uint64_t *arrivals; /* by seated expert: how many uploads must have landed for it to be whole */
    td_ticket readers;  /* the latest kernels to use its seats' memory */
    bool is_blank;      /* nothing has been sent to its seats, not even the matrices' books */
} td_cached_layer;

typedef struct td_expert_upload {
    uint64_t serial; /* on the bus's timeline */
    td_ticket ticket;
} td_expert_upload;

/* Zero is that of a placement without a cache. */
typedef struct td_expert_cache {
    const td_kv *kv; /* whose pools lend it memory; NULL until td_exec_borrow_pools() */
    td_loan loan;
    td_weights *seats;
    td_cached_layer *layers;
    uint32_t layer_count;

    /* The expert that was admitted last, and what is left to stage of it. */
    uint32_t layer, expert;
    td_copies parts; /* from the CPU's weights to its seat */
    size_t next_part;

    /* Uploads are numbered from 0, and take the stagings in turn. */
    td_copies staged; /* for upload number `sent` */
    uint64_t staged_bytes;
    uint64_t sent, landed;
    td_expert_upload uploads[TD_EXPERT_UPLOADS];
    td_ticket last_landed;

    /* For the layer that is being run. */
    td_table table;       /* the GPU's */
    uint32_t *pick_seats; /* by pick; TD_NONE for a miss */
    bool counts_picks;    /* the step has no prefill */
} td_expert_cache;

/* seating.c */

/* Destroy it even if this fails. */
tandem_status td_expert_cache_init(td_exec *exec, tandem_error *err);
void td_expert_cache_destroy(td_expert_cache *cache);

/* Gives back whatever a step has taken from the pools, before any of it is submitted. */
tandem_status td_expert_cache_begin(td_exec *exec, const td_plan *plan, tandem_error *err);

/* The same for pages that were taken between steps. */
tandem_status td_expert_cache_renew_loan(td_exec *exec, tandem_error *err);

/* Takes note of the uploads that have landed. */
tandem_status td_poll_expert_uploads(td_exec *exec, tandem_error *err);

/* Notes a pick. Returns the expert's seat if all of it is there, and else TD_NONE. */
uint32_t td_pick_expert(td_expert_cache *cache, uint32_t layer, uint32_t expert);

/* Waits for a serial of the device timeline, and uploads experts meanwhile: all the while if it is
 * `eager`, and else only a little. */
tandem_status td_upload_while_waiting(td_exec *exec, uint64_t serial, bool is_eager,
                                      tandem_error *err);

/* experts.c */

/* Computes the picks of the key's first segment, which td_is_cached(). The key's own program must
 * follow, and combines them. */
tandem_status td_run_picks(td_exec *exec, const td_program_key *key, tandem_error *err);

#endif
