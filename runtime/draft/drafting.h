/* An engine's sources of drafts, and the calls that go round them (source.h). */
#ifndef TD_DRAFT_DRAFTING_H
#define TD_DRAFT_DRAFTING_H

#include "draft/source.h"
#include "exec/trace.h"

/* Zero has no source, and may be destroyed. */
typedef struct td_drafting {
    td_draft_source sources[TD_SOURCE_KINDS];
    td_draft_job *jobs; /* room for every running request's */
    td_trace *trace;    /* may be NULL */
} td_drafting;

void td_drafting_destroy(td_drafting *drafting);

/* Makes `sequence->draftees`, which is for td_free(). Any thread may. False if memory runs out. */
bool td_drafting_join(const td_drafting *drafting, td_sequence *sequence);

/* For a request that has ended. */
void td_drafting_forget(td_drafting *drafting, td_sequence *sequence);

/* A td_drafter_fn (sched/order.h), whose `self` is a td_drafting. */
tandem_status td_drafting_write(void *self, const td_plan *step, tandem_error *err);

/* Once a step's tokens are stored: shows it to the sources, and collects their next offers. */
tandem_status td_drafting_follow(td_drafting *drafting, const td_plan *step, tandem_error *err);

#endif
