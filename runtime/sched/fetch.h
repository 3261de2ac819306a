/* Prefixes that the scheduler's owner brings from outside the pools, as the prompt cache does.
 *
 * A request arrives with `fetchable` set, and is not admitted while it has fewer tokens than that.
 * Others decode meanwhile, and short prompts pass it as they would pass its prefill. When it comes
 * near the front of the queue, the owner either forgoes the fetch or begins it. A *fetch* takes
 * pages for what memory lacks, the owner fills them at its own pace, and they end up in the prefix
 * index. The request takes them from there like any other prefix, so no step can ever read a page
 * that is half filled.
 *
 * There is one fetch at a time. The calls are made between steps, while no page is migrating. */
#ifndef TD_SCHED_FETCH_H
#define TD_SCHED_FETCH_H

#include "sched/sched.h"

typedef struct td_fetch {
    td_kv_sequence kv;
    uint32_t from, to; /* tokens that were in memory, and that it will have */

    /* By group, the indices [first, end) of the pages to fill. A state has that of its last page.
     */
    uint32_t first[TD_POOL_GROUPS], end[TD_POOL_GROUPS];
} td_fetch;

/* The first request near the front of the queue that awaits a fetch, or NULL. */
td_sched_request *td_fetch_next(const td_sched *sched);

/* Works out what is missing, and holds on to the rest. False, holding nothing, if there is nothing
 * to fetch or no memory. Otherwise begin or release it before the next plan. */
bool td_fetch_prepare(td_sched *sched, const td_sched_request *request, td_fetch *fetch);

/* False if td_fetch_begin() would fail even in empty pools. */
bool td_fetch_could_fit(const td_sched *sched, const td_sched_request *request,
                        const td_fetch *fetch);

/* Takes the pages to fill: on the device if the whole prompt has room there, and else on the host.
 * False, taking none, if neither has room now. */
bool td_fetch_begin(td_sched *sched, td_sched_request *request, td_fetch *fetch);

/* `text` has the request's key, and the length up to which all was filled. The request may have
 * ended meanwhile. This releases the fetch. */
void td_fetch_end(td_sched *sched, td_fetch *fetch, td_text text);
void td_fetch_release(td_sched *sched, td_fetch *fetch);

/* The request no longer waits for one. */
void td_fetch_forgo(td_sched *sched, td_sched_request *request);

/* The predicted time to compute the positions [from, to) of a prompt; 0 while it is not known. */
double td_prefill_ns(const td_sched *sched, uint32_t from, uint32_t to);

#endif
