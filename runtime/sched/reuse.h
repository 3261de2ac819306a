/* Sharing prefixes between requests. Only those next in line take pages, so that a long queue pins
 * none, and so that a batch with a common start shares what its first request computes.
 *
 * A model that forgets (kv/cache.h) can resume only where its window and its state were kept. So a
 * request leaves a snapshot in the index at each of its *branches* (td_branch), and one at its
 * end. */
#ifndef TD_SCHED_REUSE_H
#define TD_SCHED_REUSE_H

#include "sched/sched.h"

/* What a request could take from others. A position that gives an output has to be computed: the
 * last, and any that is scored. */
td_text td_reuse_wanted(const td_sched_request *request);

/* For a request that has just arrived. */
void td_reuse_expect_branches(const td_sched *sched, td_sched_request *request);

/* Gives the first waiting requests the longest prefix that is kept or that a running one has, and
 * finds where they part from others. */
void td_reuse_match(td_sched *sched);

/* Keeps a snapshot of each branch that the entry has passed. Its rows are complete, and the pages
 * behind their windows have not been let go yet. */
void td_reuse_keep_branches(td_sched *sched, const td_entry *entry);

/* If the entry has completed a prompt, keeps that for the prompt cache to write during the reply.
 * A model that forgets has a snapshot for this, at its turn's branch. */
void td_reuse_keep_prompt(td_sched *sched, const td_entry *entry);

/* For a request that is ending. */
void td_reuse_keep(td_sched *sched, const td_sched_request *request);

#endif
