#include "sched/verify.h"

#include <assert.h>

#include "sched/states.h"

/* A request's own record is weighed against that of all requests, and that against a guess. */
#define FIRST_CHANCE 0.6F
#define FIRST_CHANCE_WEIGHT 6.0F
#define OTHERS_WEIGHT 4.0F
#define ACCEPTANCE_FADE 0.98F

float td_drafter_chance(const td_sched *sched, const td_sched_request *request)
{
    float of_all = td_hit_chance(sched->drafts.acceptance, FIRST_CHANCE, FIRST_CHANCE_WEIGHT);
    return td_hit_chance(request->drafts.acceptance, of_all, OTHERS_WEIGHT);
}

void td_fade_acceptance(td_sched *sched, const td_plan *step)
{
    td_hit_rate_fade(&sched->drafts.acceptance, ACCEPTANCE_FADE);
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->new_tokens)
            td_hit_rate_fade(&e->request->drafts.acceptance, ACCEPTANCE_FADE);
    }
}

/* Drafts after the first that was rejected have not been tried. */
static void count_trials(td_hit_rate *rate, const td_entry *entry, uint32_t accepted)
{
    rate->trials += (float)TD_MIN(accepted + 1, entry->draft_count);
    rate->hits += (float)accepted;
}

static void rewind_state(td_sched *sched, const td_entry *entry, uint32_t new_tokens)
{
    td_sched_request *request = entry->request;
    td_state_release(&sched->kv, &request->kv.state);
    request->kv.state = entry->origin;
    request->issued = request->computed;
    request->known += new_tokens;
    request->promised -= new_tokens;
    request->drafts.rewound = request->known - 1 - request->computed;
}

td_entry td_take_back_drafts(td_sched *sched, const td_entry *entry, uint32_t accepted)
{
    td_sched_request *request = entry->request;
    assert(accepted <= entry->draft_count);
    sched->drafts.drafted += entry->draft_count;
    sched->drafts.accepted += accepted;
    if (entry->orders_drafts) {
        count_trials(&request->drafts.acceptance, entry, accepted);
        count_trials(&sched->drafts.acceptance, entry, accepted);
    }

    uint32_t rejected = entry->draft_count - accepted;
    td_entry kept = *entry;
    kept.count -= rejected;
    kept.output_count -= rejected;
    kept.new_tokens -= rejected;
    request->issued -= rejected;
    request->promised -= rejected;
    request->drafts.pending = 0;
    if (rejected == 0) {
        if (entry->takes_state)
            td_roll_to(sched, request, entry->origin);
        return kept;
    }
    if (td_kv_has_states(&sched->kv)) {
        rewind_state(sched, entry, kept.new_tokens);
        kept.count = 0;
    }

    /* These pages were all written in this step, so nobody shares them. */
    (void)td_kv_truncate(&sched->kv, &request->kv, request->issued);
    return kept;
}
