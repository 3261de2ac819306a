/* An entry with drafts, from its step's end until the owner says how many were accepted. Its rows
 * have all been computed, and those of rejected drafts are now taken back.
 *
 * KV is simply cut short. A recurrent state cannot be, so such an entry writes a fresh state and
 * keeps its origin. If any draft is rejected, the request goes back to that origin. Its accepted
 * tokens stay known, and are *rewound*: its next decode has their rows again, before its own.
 *
 *   rows      p  d1  d2  d3      d1 is accepted, and t is drawn in the place of d2
 *   next      p  d1  t   ...     from the state before p
 *
 * Such rows never cross a page's end, which bounds how many there can be. */
#ifndef TD_SCHED_VERIFY_H
#define TD_SCHED_VERIFY_H

#include "sched/sched.h"

/* That the drafter's next token for the request is accepted. */
float td_drafter_chance(const td_sched *sched, const td_sched_request *request);

/* For each step that is done, so that a drafter which did badly is tried again in the end. */
void td_fade_acceptance(td_sched *sched, const td_plan *step);

/* Returns the entry without the rows that were taken back, for the caller to complete. If none is
 * left, the request has its new tokens already. */
td_entry td_take_back_drafts(td_sched *sched, const td_entry *entry, uint32_t accepted);

#endif
