/* Which of one layer's experts a cache holds, as numbers alone: those that were picked last.
 *
 * The cache has *seats*, each for one expert. A pick only notes the time. Admitting an expert is a
 * call of its own, which the owner makes whenever it has time for an upload. So a cache that keeps
 * up is exactly least-recently-used, and one that falls behind skips the picks that are stale. */
#ifndef TD_WEIGHTS_RECENCY_H
#define TD_WEIGHTS_RECENCY_H

#include <stdbool.h>
#include <stdint.h>

typedef struct td_recency {
    uint32_t experts, seats;
    uint32_t seated;     /* the seats below this one are taken */
    uint64_t picks;      /* so far; they are the clock */
    uint64_t *picked_at; /* by expert; 0: never */
    uint32_t *seat_of;   /* by expert; TD_NONE: it has none */
    bool is_settled;     /* there is nothing to admit */
} td_recency;

/* It starts without seats. False if memory runs out; destroy it all the same. */
bool td_recency_init(td_recency *recency, uint32_t experts);
void td_recency_destroy(td_recency *recency);

/* Gives it so many empty seats, at most one for each expert. It remembers the picks. */
void td_recency_reset(td_recency *recency, uint32_t seats);

/* Returns the expert's seat, or TD_NONE. */
uint32_t td_recency_pick(td_recency *recency, uint32_t expert);

/* Seats the latest expert that has no seat: in an empty one, or in that of an expert that was
 * picked before it. Returns that expert, or TD_NONE if the cache holds the latest already. */
uint32_t td_recency_admit(td_recency *recency);

#endif
