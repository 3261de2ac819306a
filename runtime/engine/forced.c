/* A grammar forces bytes, and the model still chooses the tokens that spell them. It mostly takes
 * the longest, so those are drafted. The last is less sure than the others, since the model may
 * take a token that also spells some of the free text after it. */
#include "engine/forced.h"

#include "engine/request.h"

#define PRIOR_WEIGHT 4.0F
#define FADE 0.98F

typedef enum place {
    PLACE_WITHIN,
    PLACE_LAST,
    PLACES
} place;

static const float priors[PLACES] = {[PLACE_WITHIN] = 0.85F, [PLACE_LAST] = 0.6F};

typedef struct forced {
    int32_t tokens[TD_MAX_DRAFTS]; /* the latest guess, */
    uint32_t at, count;            /* for the positions from `at` on */
    td_hit_rate rates[PLACES];
} forced;

static place place_of(const forced *f, uint32_t index)
{
    return index + 1 == f->count ? PLACE_LAST : PLACE_WITHIN;
}

static void score_latest(forced *f, const td_sequence *sequence)
{
    for (uint32_t i = 0; i < f->count && f->at + i < sequence->request.known; i++) {
        td_hit_rate *rate = &f->rates[place_of(f, i)];
        td_hit_rate_fade(rate, FADE);
        rate->trials++;
        if (sequence->tokens[f->at + i] != f->tokens[i])
            return;
        rate->hits++;
    }
}

static uint32_t offer(void *self, td_draftee *draftee, uint32_t most, td_guess *guess)
{
    (void)self;
    const td_request *request = draftee->sequence->user;
    if (!request || !request->guide)
        return 0;
    forced *f = draftee->state;
    score_latest(f, draftee->sequence);
    f->at = draftee->sequence->request.known;
    f->count = td_guide_forced(request->guide, f->tokens, most);
    for (uint32_t i = 0; i < f->count; i++) {
        place where = place_of(f, i);
        guess->tokens[i] = f->tokens[i];
        guess->chances[i] = td_hit_chance(f->rates[where], priors[where], PRIOR_WEIGHT);
    }
    return f->count;
}

td_draft_source td_forced_source(void)
{
    static const td_source_calls calls = {.offer = offer};
    return (td_draft_source){.calls = &calls, .state_bytes = sizeof(forced)};
}
