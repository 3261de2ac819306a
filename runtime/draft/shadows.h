/* A drafter's own requests. The drafter is a model like any other, with a scheduler and an executor
 * of its own, and each request that it drafts for has a *shadow* there: a request for the same text
 * from position `base` on. The base is 0 unless the drafter has no room for the whole text.
 *
 *   the request's positions   0 ..... base ............................ known
 *   the shadow's rows                 0 ......... computed ............ rows | drafts
 *
 * Row r embeds the text's token base + r, or in an MTP head the token after that. A shadow computes
 * only as far as it is *aimed*, and the rows of its drafts are always taken back. So its pages hold
 * nothing but the request's own text, whatever was accepted, preempted or cancelled, and they go
 * into the drafter's prefix index when it stops.
 *
 * Room is settled here, before the scheduler is asked. So no shadow waits, or is preempted. */
#ifndef TD_DRAFT_SHADOWS_H
#define TD_DRAFT_SHADOWS_H

#include "draft/source.h"
#include "exec/exec.h"

typedef struct td_shadow {
    td_sequence sequence;
    const td_sequence *original; /* NULL while it is free */
    bool is_started;
    uint32_t base;
    uint32_t rows; /* that it has room for, and for their drafts */

    int32_t *text; /* from the base on */
    uint32_t text_length;

    /* An MTP head's: the hidden rows from `computed` up to `hidden_end`, and room for its own. */
    float *hidden;
    uint32_t hidden_end;
} td_shadow;

typedef struct td_shadows {
    const td_exec_memory *memory;
    td_sched *sched;
    td_exec *exec;
    td_order *order;
    td_shadow *all;
    uint32_t count;
    uint32_t shift; /* 1 in an MTP head, and otherwise 0 */
} td_shadows;

/* Borrows the drafter's memory, which is allocated, and its scheduler. Destroy it whatever the
 * outcome, and once the devices are idle. */
tandem_status td_shadows_init(td_shadows *shadows, const td_exec_memory *memory, td_sched *sched,
                              tandem_error *err);
void td_shadows_destroy(td_shadows *shadows);

/* The request's, which it is given if it has none. NULL if all are taken. */
td_shadow *td_shadow_of(td_shadows *shadows, td_draftee *draftee);

/* Finds room for so many rows, if need be by stopping shadows that have more. */
bool td_shadow_reserve(td_shadows *shadows, td_shadow *shadow, uint32_t rows);

/* Starts it afresh, aimed at `rows` rows, of which all but one may come from a kept prefix. False
 * if there is no room for `reserved` rows. */
bool td_shadow_start(td_shadows *shadows, td_shadow *shadow, uint32_t base, uint32_t rows,
                     uint32_t reserved);
void td_shadow_stop(td_shadows *shadows, td_shadow *shadow);

/* It is to have `rows` rows of the text, and then to draw `drafts` tokens, which may be none. */
void td_shadow_aim(const td_shadows *shadows, td_shadow *shadow, uint32_t rows, uint32_t drafts);

/* Runs steps until every shadow is where it was aimed. After a failure, only destroy is allowed. */
tandem_status td_shadows_run(td_shadows *shadows, tandem_error *err);

/* Then copies out the drafts that it drew, if any, and takes them back. Returns their number. */
uint32_t td_shadow_take_drafts(td_shadows *shadows, td_shadow *shadow, int32_t *out);

/* Where the host reads hidden rows; see td_hidden_reader. */
static inline td_rows td_shadows_staging(const td_shadows *shadows)
{
    return shadows->memory->sites[td_main_site(&shadows->memory->placement)].hidden_down;
}

#endif
