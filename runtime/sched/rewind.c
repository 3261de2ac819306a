#include "sched/rewind.h"

#include <assert.h>

bool td_sched_rewind(td_sched *sched, td_sched_request *request)
{
    assert(request->uses == 0);
    uint32_t position = request->rewinds_to;
    if (request->bookmark.tokens) {
        td_state_release(&sched->kv, &request->kv.state);
        request->kv.state = request->bookmark;
        request->bookmark = (td_state){0};
    }
    if (request->computed > position)
        request->computed = request->issued = td_kv_truncate(&sched->kv, &request->kv, position);
    request->rewinds_to = 0;
    request->limit = position;
    request->known = position + 1;
    return request->computed == position;
}
