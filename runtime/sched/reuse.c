#include "sched/reuse.h"

#define MAX_NEXT_IN_LINE 64U

static td_text computed_text(const td_sched_request *request)
{
    return (td_text){request->tokens, request->computed, request->salt, &request->kv,
                     request->is_long};
}

/* Gives a waiting request the longest prefix there is, if that beats the one that it has. */
static void match(td_sched *sched, td_sched_request *request)
{
    /* A position that gives an output has to be computed: the last, and any that is scored. */
    uint32_t most = TD_MIN(request->known, request->limit) - 1 - request->scores_left;
    td_text wanted = {request->tokens, most, request->salt, NULL, request->is_long};
    uint32_t length = request->computed;
    const td_kv_sequence *source = td_prefix_find(&sched->prefixes, &sched->kv, wanted, &length);
    for (const td_sched_request *r = sched->oldest; r->state == TD_REQUEST_RUNNING; r = r->newer) {
        if (!r->tokens)
            continue;
        uint32_t longer = td_prefix_match(&sched->kv, computed_text(r), wanted, length);
        if (longer) {
            source = &r->kv;
            length = longer;
        }
    }
    if (!source)
        return;
    td_kv_release(&sched->kv, &request->kv);
    td_kv_share(&sched->kv, source, length, &request->kv);
    request->computed = request->issued = request->reused = length;
}

void td_reuse_match(td_sched *sched)
{
    if (sched->limits.max_kept == 0 || sched->waiting_count == 0)
        return;
    td_sched_request *request = sched->oldest;
    while (request->state == TD_REQUEST_RUNNING)
        request = request->newer;

    /* Next in line are those whose prompts could start in the next step. */
    for (uint32_t count = 0, rows = 0;
         request && count < MAX_NEXT_IN_LINE && rows < sched->limits.max_rows;
         request = request->newer, count++) {
        if (request->tokens && !request->has_restarted &&
            request->matched_at != sched->prefix_version)
            match(sched, request);
        request->matched_at = sched->prefix_version;
        rows += td_request_ready(request);
    }
}

void td_reuse_keep(td_sched *sched, const td_sched_request *request)
{
    if (request->tokens && request->state == TD_REQUEST_RUNNING)
        td_prefix_keep(&sched->prefixes, &sched->kv, computed_text(request));
    sched->prefix_version++;
}
