/* A *ferry* takes a batch of pages or states between the pools and a thread that does I/O.
 *
 * What is in host RAM is copied where it lies. What is on a GPU passes through staging of the
 * ferry's own, in order with the steps' kernels. So pages that leave need not be held: whatever
 * overwrites them later comes after the copy.
 *
 *               the engine's thread     the other thread
 *   outwards    begin, add, send, wait  get
 *   inwards     send, wait              begin, put
 *
 * One thread at a time uses a ferry, and the engine's only between steps. */
#ifndef TD_EXEC_FERRY_H
#define TD_EXEC_FERRY_H

#include "exec/exec.h"

#define TD_FERRY_MOST_PAGES 64U

/* A *part* of a page or a state: what it has in those of the layers [first_layer, end_layer) that
 * are in its group, one layer after another. */
typedef struct td_part {
    uint32_t group, first_layer, end_layer;
    uint64_t bytes;
} td_part;

typedef enum td_ferry_way {
    TD_FERRY_OUTWARDS,
    TD_FERRY_INWARDS,
} td_ferry_way;

typedef struct td_ferry {
    td_exec *exec;
    td_ferry_way way;
    uint64_t bytes;                   /* of its room on each site; at least any part's */
    td_buffer *staging[TD_MAX_SITES]; /* for the GPUs that have layers */
    char *from_ram;                   /* outwards: the same for pools in host RAM */

    const td_part *part; /* the same of every page on board */
    td_page pages[TD_FERRY_MOST_PAGES];
    uint32_t count, capacity;
    uint64_t serial; /* of its copies, on the device's timeline */
} td_ferry;

/* Destroy it even if this fails. Destroying takes a zeroed one, and waits for the devices. */
tandem_status td_ferry_init(td_ferry *ferry, td_exec *exec, td_ferry_way way, uint64_t bytes,
                            tandem_error *err);
void td_ferry_destroy(td_ferry *ferry);

/* Empties it, for a batch of this part. */
void td_ferry_begin(td_ferry *ferry, const td_part *part);

static inline bool td_ferry_takes(const td_ferry *ferry, const td_part *part)
{
    return ferry->part == part && ferry->count < ferry->capacity;
}

/* The page is complete, and must stay so until the ferry has been sent. */
void td_ferry_add(td_ferry *ferry, td_page page);

/* Gives the part of the page that was added as number `index`. */
void td_ferry_get(const td_ferry *ferry, uint32_t index, void *out);

/* For a page that the caller holds and no step uses. One that is all in host RAM is filled at once,
 * and takes no place on board. */
void td_ferry_put(td_ferry *ferry, td_page page, const void *bytes);

tandem_status td_ferry_send(td_ferry *ferry, tandem_error *err);

/* This also waits for any step that was in flight when the ferry was sent. */
tandem_status td_ferry_wait(td_ferry *ferry, tandem_error *err);

#endif
