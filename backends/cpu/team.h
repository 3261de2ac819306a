/* A parallel loop over a fixed set of threads. One thread, the leader, starts every loop and
 * works on it too. The others spin briefly between loops, then sleep. */
#ifndef TD_CPU_TEAM_H
#define TD_CPU_TEAM_H

#include <stddef.h>

#include "base/error.h"

typedef struct td_team td_team;
typedef void td_item_fn(const void *context, uint32_t item);

/* `threads` counts the leader. */
tandem_status td_team_create(uint32_t threads, td_team **out, tandem_error *err);
void td_team_destroy(td_team *team);
uint32_t td_team_size(const td_team *team);

/* Returns once `run` has finished for every item below `count`. */
void td_team_run(td_team *team, uint32_t count, td_item_fn *run, const void *context);

#endif
