/* A machine for the ordering code, on which pages hold labels in place of keys. Work happens at a
 * random time between being queued and being waited for. So a page that is lost, reused too early
 * or moved wrongly shows as a wrong label, and a missing wait as a row at the wrong stage. A state
 * holds the label of the last token that it has taken in, and every stage has one. */
#ifndef TD_TESTS_LABELS_H
#define TD_TESTS_LABELS_H

#include "sched/order.h"

#define LABEL_LAYERS 6
#define LABEL_PAGES 48
#define LABEL_TOKENS (2 * LABEL_PAGES * TD_PAGE_TOKENS)
#define LABEL_REQUESTS 24
#define LABEL_MOVES 12
#define LABEL_QUEUE 64

typedef struct label_request {
    td_sched_request sched;
    int32_t tokens[LABEL_TOKENS + 1];
    uint32_t labels[LABEL_TOKENS];  /* each stands for all the tokens up to it */
    uint32_t next_stage;            /* to be queued */
    uint32_t dense_done, host_done; /* stages and layers of its current rows */
} label_request;

typedef struct label_work {
    enum {
        LABEL_WHOLE,
        LABEL_DENSE,
        LABEL_ATTEND,
        LABEL_HEAD,
        LABEL_MOVE
    } kind;
    const td_plan *step;
    uint32_t stage, count;
    td_tier to;
    td_entry rows[LABEL_REQUESTS];
} label_work;

/* Zero it, and set the first three fields. Layer l is in group l % groups. */
typedef struct label_machine {
    td_sched *sched;
    uint32_t haste; /* in 16: the chance that work is done when looked at */
    void (*on_begin)(const td_plan *step);
    uint32_t pages[LABEL_LAYERS][TD_TIERS][LABEL_PAGES][TD_PAGE_TOKENS];
    uint32_t staging[LABEL_LAYERS][LABEL_MOVES + TD_TIERS][TD_PAGE_TOKENS];
    uint32_t states[LABEL_LAYERS + 1][TD_TIERS][LABEL_PAGES];
    uint32_t staged_states[LABEL_LAYERS + 1][TD_TIERS]; /* by where they go */
    label_work queues[TD_TIMELINES][LABEL_QUEUE];
    uint64_t queued[TD_TIMELINES], done[TD_TIMELINES], now_ns;
    const td_plan *cut_step; /* between its begin() and its end() */
    td_entry leg;            /* the latest */
} label_machine;

extern const td_machine label_machine_calls;

#endif
