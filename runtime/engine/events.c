#include "engine/events.h"

#include <string.h>

#include "base/arith.h"

/* A record is the event, any error, its two lists of log-probabilities, its text and a NUL. */
typedef struct extents {
    size_t logprobs_at, scores_at, text_at, size;
} extents;

static extents extents_of(const tandem_event *event)
{
    extents e = {.logprobs_at = sizeof(*event) + (event->error ? sizeof(tandem_error) : 0)};
    e.scores_at = e.logprobs_at + event->logprob_count * sizeof(tandem_logprob);
    e.text_at = e.scores_at +
                event->prompt_logprob_count * (1 + event->logprob_count) * sizeof(tandem_logprob);
    e.size = TD_ROUND_UP(e.text_at + event->text_len + 1, _Alignof(tandem_event));
    return e;
}

bool td_events_add(td_events *events, const tandem_event *event)
{
    extents e = extents_of(event);
    if (!td_bytes_reserve(&events->writing, e.size))
        return false;
    char *record = events->writing.data + events->writing.size;
    events->writing.size += e.size;

    memcpy(record, event, sizeof(*event));
    if (event->error)
        memcpy(record + sizeof(*event), event->error, sizeof(tandem_error));
    if (event->logprob_count)
        memcpy(record + e.logprobs_at, event->logprobs, e.scores_at - e.logprobs_at);
    if (event->prompt_logprob_count)
        memcpy(record + e.scores_at, event->prompt_logprobs, e.text_at - e.scores_at);
    memcpy(record + e.text_at, event->text, event->text_len);
    record[e.text_at + event->text_len] = '\0';
    return true;
}

const tandem_event *td_events_take(td_events *events)
{
    if (events->read == events->reading.size) {
        td_bytes done = events->reading;
        events->reading = events->writing;
        events->writing = done;
        events->writing.size = events->read = 0;
    }
    if (events->reading.size == 0)
        return NULL;

    char *record = events->reading.data + events->read;
    tandem_event *event = (tandem_event *)record;
    extents e = extents_of(event);
    event->error = event->error ? (const tandem_error *)(record + sizeof(*event)) : NULL;
    event->logprobs = (const tandem_logprob *)(record + e.logprobs_at);
    event->prompt_logprobs = (const tandem_logprob *)(record + e.scores_at);
    event->text = record + e.text_at;
    events->read += e.size;
    return event;
}

void td_events_destroy(td_events *events)
{
    td_bytes_free(&events->writing);
    td_bytes_free(&events->reading);
}
