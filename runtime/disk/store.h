/* What the parts of one engine's prompt cache share. All but the atomics is fixed at the start. */
#ifndef TD_DISK_STORE_H
#define TD_DISK_STORE_H

#include <stdatomic.h>

#include "disk/entry.h"
#include "exec/ferry.h"
#include "os/thread.h"

typedef struct td_store_counts {
    atomic_ullong read_tokens, declined_tokens;
    atomic_ullong read_bytes, written_bytes, held_bytes;
    atomic_ullong damaged_entries, failed_writes;
} td_store_counts;

typedef struct td_store {
    td_path folder;
    uint64_t most_bytes;
    td_digest root;

    /* Each group's layers in runs of a few megabytes, the states' last. */
    td_part parts[TD_MAX_LAYERS];
    uint32_t part_count;
    uint64_t largest_part_bytes;
    uint32_t windows[TD_POOL_GROUPS];
    uint32_t short_context; /* as in td_sched_limits */
    bool forgets;           /* as td_kv_forgets() */

    /* Only the engine's thread uses these two. */
    td_sched *sched;
    td_exec *exec;
    uint64_t ferry_bytes;

    td_monitor *engine_monitor;
    atomic_bool has_news; /* for the engine's thread, from the reader or the writer */
    td_store_counts counts;
} td_store;

/* Sets the parts, and the fields that describe the model with them. */
void td_store_describe(td_store *store, const td_spec *spec);

/* The first page that a part must have for a text to resume after `pages` pages. A state has the
 * index of the last page that it has taken in. */
uint32_t td_first_page_needed(const td_store *store, const td_part *part, uint32_t pages);

static inline td_page td_page_in(const td_kv_sequence *kv, const td_part *part, uint32_t index)
{
    return part->group == TD_STATE_GROUP ? kv->state.page : kv->tables[part->group].pages[index];
}

/* The most of the text's tokens after which the folder has all that is needed to resume. This
 * counts as a use of those entries. Any thread may call it. */
uint32_t td_store_look_up(const td_store *store, td_text text);

/* Wakes the engine's thread. The caller holds no lock. */
void td_store_tell_engine(td_store *store);

#endif
