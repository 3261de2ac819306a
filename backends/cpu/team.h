/* A parallel loop over a fixed set of threads. One thread, the leader, starts every loop and
 * works on it too. The others spin briefly between loops, then sleep.
 *
 * Each thread starts on its own run of the items, so that it reads memory in one stream, and then
 * helps the others from the far end of theirs. */
#ifndef TD_CPU_TEAM_H
#define TD_CPU_TEAM_H

#include <stddef.h>

#include "base/error.h"
#include "os/topology.h"

typedef struct td_team td_team;
typedef void td_item_fn(const void *context, uint32_t item);

typedef const void *td_item_memory_fn(const void *context, uint32_t item);

/* One for each physical core that the process may use, within its cgroup's quota. */
uint32_t td_team_default_size(void);

/* `threads` counts the leader. They are divided among the machine's memory nodes. */
tandem_status td_team_create(uint32_t threads, td_team **out, tandem_error *err);
tandem_status td_team_create_on(const td_topology *topology, uint32_t threads, td_team **out,
                                tandem_error *err);
void td_team_destroy(td_team *team);
uint32_t td_team_size(const td_team *team);
const td_topology *td_team_topology(const td_team *team);

/* Threads that share a team lead it in turns, in the order in which they ask. Between loops, a
 * leader offers its turn: if that has lasted a while and another waits, it goes to the back. */
void td_team_begin_turn(td_team *team);
void td_team_offer_turn(td_team *team);
void td_team_end_turn(td_team *team);

/* Returns once `run` has finished for every item below `count`. */
void td_team_run(td_team *team, uint32_t count, td_item_fn *run, const void *context);

/* The same, but an item goes first to the threads on the home node of its memory. */
void td_team_run_near(td_team *team, uint32_t count, td_item_fn *run, td_item_memory_fn *memory,
                      const void *context);

#endif
