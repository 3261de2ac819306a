#include "sched/reuse.h"

#define MAX_NEXT_IN_LINE 64U

static td_text computed_text(const td_sched_request *request)
{
    return (td_text){request->tokens, request->computed, request->variant, &request->kv};
}

static void match(td_sched *sched, td_sched_request *request)
{
    /* The last token is always computed, for its logits. */
    uint32_t most = TD_MIN(TD_MIN(request->known, request->limit) - 1, request->reuse_limit);
    td_text wanted = {request->tokens, most, request->variant, NULL};
    uint32_t length = request->computed;
    const td_kv_sequence *source = td_prefix_find(&sched->prefixes, &sched->kv, wanted, &length);
    for (const td_sched_request *r = sched->oldest; r->state == TD_REQUEST_RUNNING; r = r->newer) {
        uint32_t found =
            r->tokens ? td_prefix_match(&sched->kv, computed_text(r), wanted, length) : 0;
        source = found ? &r->kv : source;
        length = TD_MAX(length, found);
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
    for (uint32_t count = 0, rows = 0;
         request && count < MAX_NEXT_IN_LINE && rows < sched->limits.max_rows;
         request = request->newer, count++) {
        if (request->tokens && request->reuse_limit && request->matched_at != sched->prefix_version)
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
