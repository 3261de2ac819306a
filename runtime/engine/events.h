/* Events on their way to the caller. Two buffers swap, so once they have grown nothing is
 * allocated, and an event that was taken stays in place while others are added. Not thread-safe. */
#ifndef TD_ENGINE_EVENTS_H
#define TD_ENGINE_EVENTS_H

#include "base/alloc.h"
#include "tandem/engine.h"

/* Zero is the empty queue. */
typedef struct td_events {
    td_bytes writing, reading;
    size_t read;
} td_events;

/* Copies the event and what it points to. False if memory runs out. */
bool td_events_add(td_events *events, const tandem_event *event);

/* NULL if there is none. Valid until the next call. */
const tandem_event *td_events_take(td_events *events);
void td_events_destroy(td_events *events);

#endif
