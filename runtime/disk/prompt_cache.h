/* The prompt cache: a folder that keeps what the prefix index has had, across restarts.
 *
 *   key.h, identity.h   what an entry is of: a text's page, under a model, its devices and a salt
 *   entry.h, room.h     the files, and the bound on their size
 *   store.h             how pages and states are cut into entries, and looking a text up
 *   writer.h            from the index to the folder
 *   reader.h, rate.h    from the folder to the index, where that is faster than computing
 *
 * The engine's thread never touches a file, so a slow disk holds up only the prompts that wait for
 * it. No fault of the folder's fails a request: whatever cannot be read is computed.
 *
 * Every call but the first takes NULL, for an engine without one. */
#ifndef TD_DISK_PROMPT_CACHE_H
#define TD_DISK_PROMPT_CACHE_H

#include "exec/exec.h"
#include "os/thread.h"

typedef struct td_prompt_cache td_prompt_cache;

/* Call it before the weights load. *out is NULL if the parameters ask for none; otherwise close it
 * even if this fails. */
tandem_status td_prompt_cache_open(const td_model *model, const tandem_engine_params *params,
                                   td_prompt_cache **out, tandem_error *err);

/* What it works on. All of it is borrowed until the cache is closed. */
typedef struct td_prompt_cache_host {
    const td_placement *placement;
    const td_format *quantize; /* may be NULL */
    td_sched *sched;
    td_exec *exec;
    td_monitor *monitor;   /* is woken when the cache has work for the engine's thread */
    uint64_t *spare_bytes; /* of host memory; the cache takes its buffers off */
} td_prompt_cache_host;

tandem_status td_prompt_cache_start(td_prompt_cache *cache, const td_prompt_cache_host *host,
                                    tandem_error *err);

/* Call it once the engine's thread has ended. Unless a device `has_failed`, it first writes what
 * the folder still lacks. */
void td_prompt_cache_close(td_prompt_cache *cache, bool has_failed);

/* Any thread may make these two. The first is for a request that has yet to arrive. */
void td_prompt_cache_look_up(const td_prompt_cache *cache, td_sched_request *request);
void td_prompt_cache_stats(const td_prompt_cache *cache, tandem_stats *stats);

/* The rest are for the engine's thread. It tends the cache before each step, and whenever that has
 * work, without the monitor's lock. Only a device can make this fail. */
tandem_status td_prompt_cache_tend(td_prompt_cache *cache, tandem_error *err);

/* Ask with the monitor locked, before waiting on it. */
bool td_prompt_cache_has_work(const td_prompt_cache *cache);

/* For when the scheduler has found nothing to run: whether the cache is why. It will then
 * have work in time. */
bool td_prompt_cache_holds_up(td_prompt_cache *cache);

#endif
