/* Keeps the pools of pages and states that are in host RAM from taking more than the machine can
 * spare.
 *
 * Such a pool is only address space until its pages are written, and it is sized from what was free
 * at the start. Other programs may since have taken that, so the keeper does three things:
 *
 *   - Before the pools commit more, it looks at what is free now, and withholds from the scheduler
 *     the pages that would not fit. Requests then wait, or are preempted.
 *   - It bounds what idle prefixes keep, and gives them up when memory is short.
 *   - It gives the memory of pages that have been free for a while back to the system.
 *
 * Only the engine's thread uses it, between steps. */
#ifndef TD_ENGINE_RAM_H
#define TD_ENGINE_RAM_H

#include "layout/memory.h"
#include "sched/sched.h"

typedef struct td_ram_keeper {
    td_sched *sched;
    const td_exec_memory *memory;
    uint64_t (*free_bytes)(void); /* of the machine; tests replace it */

    /* What a page number takes in RAM, over its group's layers; 0 for a pool on a GPU. */
    uint64_t page_bytes[TD_POOL_GROUPS][TD_TIERS];

    uint64_t reserve;         /* that the pools leave free */
    uint64_t most_idle_bytes; /* though the latest prefix always stays */

    bool avoids_huge_pages;
    uint64_t looked_ns, committed_then;             /* of the latest look at free memory */
    uint64_t swept_ns;                              /* when free pages were last given back */
    uint32_t least_spare[TD_POOL_GROUPS][TD_TIERS]; /* the least td_pool_spare() since then */
} td_ram_keeper;

/* With `is_sized`, the user has chosen how much the pools take, and idle prefixes may fill them. */
void td_ram_keeper_init(td_ram_keeper *keeper, td_sched *sched, const td_exec_memory *memory,
                        bool is_sized, uint64_t (*free_bytes)(void));

/* Call it before each step, and every TD_RAM_PERIOD_NS while td_ram_keeper_has_work(). */
void td_ram_keeper_tend(td_ram_keeper *keeper, uint64_t now_ns);

#define TD_RAM_PERIOD_NS ((uint64_t)500 * 1000 * 1000)

/* Whether the pools have memory that they might yet give back. */
bool td_ram_keeper_has_work(const td_ram_keeper *keeper);

/* Whether it keeps any page from the scheduler. */
bool td_ram_keeper_withholds(const td_ram_keeper *keeper);

#endif
