#include "engine/events.h"

#include <string.h>

#include "base/arith.h"

/* A record is the event, and then a copy of all that it points to. Records move while they wait, so
 * the pointers are set only when one is taken. Adding and taking walk over them in the same way. */
typedef enum errand {
    MEASURE,
    COPY,
    POINT,
} errand;

typedef struct walk {
    errand errand;
    char *record;
    size_t size;
} walk;

static void *place(walk *w, const void *data, size_t size)
{
    char *at = w->errand == MEASURE ? NULL : w->record + w->size;
    w->size += TD_ROUND_UP(size + 1, _Alignof(tandem_event));
    if (w->errand == COPY) {
        if (size)
            memcpy(at, data, size);
        at[size] = '\0';
    }
    return at;
}

/* Its length is not in the event. */
static const char *place_string(walk *w, const char *text)
{
    if (!text)
        return NULL;
    return place(w, text, strlen(w->errand == POINT ? w->record + w->size : text));
}

/* Gives the event with its pointers into the record. */
static tandem_event place_all(walk *w, const tandem_event *event)
{
    tandem_event placed = *event;
    size_t scores = event->prompt_logprob_count * (1 + event->logprob_count);
    place(w, event, sizeof(*event));
    placed.error = event->error ? place(w, event->error, sizeof(tandem_error)) : NULL;
    placed.logprobs = place(w, event->logprobs, event->logprob_count * sizeof(tandem_logprob));
    placed.prompt_logprobs = place(w, event->prompt_logprobs, scores * sizeof(tandem_logprob));
    placed.text = place(w, event->text, event->text_len);
    placed.reasoning = place(w, event->reasoning, event->reasoning_len);
    placed.stop = place_string(w, event->stop);

    tandem_call_delta *calls = place(w, event->calls, event->call_count * sizeof(*calls));
    placed.calls = calls;
    for (size_t i = 0; i < event->call_count; i++) {
        tandem_call_delta call = w->errand == POINT ? calls[i] : event->calls[i];
        call.name = place_string(w, call.name);
        call.arguments = place(w, call.arguments, call.arguments_len);
        if (w->errand == POINT)
            calls[i] = call;
    }
    return placed;
}

bool td_events_add(td_events *events, const tandem_event *event)
{
    walk w = {MEASURE, NULL, 0};
    place_all(&w, event);
    if (!td_bytes_reserve(&events->writing, w.size))
        return false;
    w = (walk){COPY, events->writing.data + events->writing.size, 0};
    place_all(&w, event);
    events->writing.size += w.size;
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

    walk w = {POINT, events->reading.data + events->read, 0};
    tandem_event *event = (tandem_event *)w.record;
    *event = place_all(&w, event);
    events->read += w.size;
    return event;
}

void td_events_destroy(td_events *events)
{
    td_bytes_free(&events->writing);
    td_bytes_free(&events->reading);
}
