#include "draft/drafting.h"

#include <stdalign.h>
#include <string.h>

#include "base/alloc.h"
#include "exec/timeline.h"
#include "os/thread.h"

void td_drafting_destroy(td_drafting *drafting)
{
    for (td_draft_source *s = drafting->sources; s < drafting->sources + TD_SOURCE_KINDS; s++) {
        if (s->calls && s->calls->destroy)
            s->calls->destroy(s->self);
    }
    td_free(drafting->jobs);
    *drafting = (td_drafting){0};
}

td_draftee *td_draftee_of(const td_sequence *sequence, td_source_kind kind)
{
    return &sequence->draftees[kind];
}

static size_t aligned(size_t bytes)
{
    return TD_ROUND_UP(bytes, alignof(max_align_t));
}

/* One allocation has the draftees, and then the sources' states. */
bool td_drafting_join(const td_drafting *drafting, td_sequence *sequence)
{
    size_t starts[TD_SOURCE_KINDS + 1] = {aligned(TD_SOURCE_KINDS * sizeof(td_draftee))};
    for (td_source_kind kind = 0; kind < TD_SOURCE_KINDS; kind++)
        starts[kind + 1] = starts[kind] + aligned(drafting->sources[kind].state_bytes);
    sequence->draftees = td_zalloc(starts[TD_SOURCE_KINDS]);
    if (!sequence->draftees)
        return false;
    for (td_source_kind kind = 0; kind < TD_SOURCE_KINDS; kind++) {
        sequence->draftees[kind].sequence = sequence;
        if (drafting->sources[kind].state_bytes)
            sequence->draftees[kind].state = (char *)sequence->draftees + starts[kind];
    }
    return true;
}

void td_drafting_forget(td_drafting *drafting, td_sequence *sequence)
{
    for (td_source_kind kind = 0; kind < TD_SOURCE_KINDS; kind++) {
        const td_draft_source *source = &drafting->sources[kind];
        td_draftee *draftee = td_draftee_of(sequence, kind);
        if (source->calls && source->calls->forget && draftee->state)
            source->calls->forget(source->self, draftee);
    }
}

tandem_status td_drafting_write(void *self, const td_plan *step, tandem_error *err)
{
    td_drafting *drafting = self;
    const td_draft_source *source = &drafting->sources[TD_SOURCE_MODEL];
    uint32_t count = 0;
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->orders_drafts)
            drafting->jobs[count++] = (td_draft_job){
                td_draftee_of(e->request->sequence, TD_SOURCE_MODEL), e->draft_count};
    }
    uint64_t start_ns = td_now_ns();
    TD_TRY(source->calls->draft(source->self, drafting->jobs, count, err));
    if (drafting->trace)
        td_trace_add(drafting->trace,
                     &(td_slice){"draft",
                                 TD_TRACE_STEPS,
                                 start_ns,
                                 td_now_ns(),
                                 {{"requests", count}, {"rounds", step->drafts.rounds}}});
    return TANDEM_OK;
}

static float expected_tokens(const td_guess *guess, uint32_t count)
{
    float reach = 1, sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        reach *= guess->chances[i];
        sum += reach;
    }
    return sum;
}

/* Of the guesses that cost nothing, the one that promises most goes into the request's tokens. */
static void collect_offers(td_drafting *drafting, td_sequence *sequence)
{
    td_sched_request *request = &sequence->request;
    td_draft_offer *offer = &request->drafts.offer;
    uint32_t most = TD_MIN(TD_SUB_OR_ZERO(request->limit, request->known), TD_MAX_DRAFTS);
    float best = 0;
    for (td_source_kind kind = 0; most > 0 && kind < TD_SOURCE_KINDS; kind++) {
        const td_draft_source *source = &drafting->sources[kind];
        if (!source->calls)
            continue;
        td_guess guess;
        uint32_t count =
            source->calls->offer(source->self, &sequence->draftees[kind], most, &guess);
        if (source->calls->draft) {
            offer->on_order = count;
        } else if (expected_tokens(&guess, count) > best) {
            best = expected_tokens(&guess, count);
            offer->ready = count;
            memcpy(offer->chances, guess.chances, count * sizeof(float));
            memcpy(sequence->tokens + request->known, guess.tokens, count * sizeof(int32_t));
        }
    }
}

tandem_status td_drafting_follow(td_drafting *drafting, const td_plan *step, tandem_error *err)
{
    for (td_draft_source *s = drafting->sources; s < drafting->sources + TD_SOURCE_KINDS; s++) {
        if (s->calls && s->calls->observe)
            TD_TRY(s->calls->observe(s->self, step, err));
    }
    for (const td_entry *e = step->entries; e < step->entries + step->entry_count; e++) {
        if (e->new_tokens && e->request->state == TD_REQUEST_RUNNING)
            collect_offers(drafting, e->request->sequence);
    }
    return TANDEM_OK;
}
