/* The text is scanned for the place whose preceding tokens match its end for longest. That needs no
 * index: a scan reads 4 bytes a token, where the step reads kilobytes of KV.
 *
 * A reply that edits a text copies it, breaks off, and takes it up again a little further on. So
 * just after a long match has broken, a place near its end counts as a longer match than it is.
 *
 * The longer a match, the likelier it goes on. How likely is learnt for each request and each
 * *grade* of length, and for free: every guess is held against the tokens that follow, whether or
 * not a step has verified it. */
#include "draft/lookup.h"

/* Longer matches are all alike. */
#define LONGEST_MATCH 24U

/* A match of COPY_MATCH tokens is a copy. For RESUME_TOKENS after it, a place within as many tokens
 * of where it ended gains RESUME_BONUS. */
#define COPY_MATCH 8U
#define RESUME_TOKENS 16U
#define RESUME_BONUS 3U

#define GRADES 7U
#define PRIOR_WEIGHT 6.0F
#define FADE 0.98F /* with each trial in a grade */

static const struct {
    uint32_t least_length;
    float prior; /* that the next token matches too */
} grades[GRADES] = {{1, 0.1F}, {2, 0.25F}, {3, 0.4F},  {4, 0.55F},
                    {6, 0.7F}, {9, 0.85F}, {16, 0.95F}};

/* The tokens from `from` on are expected again from `at` on. */
typedef struct match {
    uint32_t at, from, length;
} match;

typedef struct lookup {
    match latest; /* of length 0 if there was none */
    match copy;   /* where the latest copy has got to */
    td_hit_rate rates[GRADES];
} lookup;

static uint32_t grade_of(uint32_t length)
{
    uint32_t grade = GRADES - 1;
    while (grade > 0 && length < grades[grade].least_length)
        grade--;
    return grade;
}

/* Follows the latest match through the tokens that have come since. False if it has broken. */
static bool follow(lookup *l, const int32_t *tokens, uint32_t known)
{
    for (match *m = &l->latest; m->length > 0 && m->at < known; m->at++, m->from++, m->length++) {
        td_hit_rate *rate = &l->rates[grade_of(m->length)];
        td_hit_rate_fade(rate, FADE);
        rate->trials++;
        if (m->length >= COPY_MATCH)
            l->copy = *m;
        if (tokens[m->at] != tokens[m->from])
            return false;
        rate->hits++;
    }
    return l->latest.length > 0;
}

static bool resumes_copy(const lookup *l, uint32_t from, uint32_t known)
{
    return l->copy.length > 0 && known <= l->copy.at + RESUME_TOKENS && from > l->copy.from &&
           from <= l->copy.from + RESUME_TOKENS;
}

/* Among equals the latest place wins, but of those that resume a copy the earliest. */
static match search(const lookup *l, const int32_t *tokens, uint32_t known)
{
    match best = {.at = known};
    for (uint32_t from = known - 1; from > 0 && best.length < LONGEST_MATCH; from--) {
        if (tokens[from - 1] != tokens[known - 1])
            continue;
        uint32_t length = 1;
        while (length < TD_MIN(from, LONGEST_MATCH) &&
               tokens[from - 1 - length] == tokens[known - 1 - length])
            length++;
        bool resumes = resumes_copy(l, from, known);
        if (resumes)
            length += RESUME_BONUS;
        if (length > best.length || (length == best.length && resumes))
            best = (match){known, from, length};
    }
    return best;
}

static uint32_t offer(void *self, td_draftee *draftee, uint32_t most, td_guess *guess)
{
    (void)self;
    lookup *l = draftee->state;
    const int32_t *tokens = draftee->sequence->tokens;
    uint32_t known = draftee->sequence->request.known;
    if (!follow(l, tokens, known) || l->latest.length < LONGEST_MATCH)
        l->latest = search(l, tokens, known);
    if (l->latest.length == 0)
        return 0;

    /* A match that runs into the text's end goes on into its own guess. */
    for (uint32_t i = 0; i < most; i++) {
        uint32_t from = l->latest.from + i, grade = grade_of(l->latest.length + i);
        guess->tokens[i] = from < known ? tokens[from] : guess->tokens[from - known];
        guess->chances[i] = td_hit_chance(l->rates[grade], grades[grade].prior, PRIOR_WEIGHT);
    }
    return most;
}

td_draft_source td_lookup_source(void)
{
    static const td_source_calls calls = {.offer = offer};
    return (td_draft_source){.calls = &calls, .state_bytes = sizeof(lookup)};
}
