#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "abi/edit.h"
#include "abi/table.h"
#include "base/alloc.h"
#include "base/arith.h"
#include "engine/dry.h"
#include "engine/filters.h"

/* A token that is this much less likely than the likeliest is not worth ranking. */
#define NEGLIGIBLE 1e-10F

struct td_sampler {
    const td_kernels *kernels;
    uint32_t vocab;
    float *adjusted;      /* logits after penalties and biases */
    uint8_t *zeros;       /* one for each token */
    td_logit_edit *edits; /* with room for every token */
    uint32_t edit_count;
    uint32_t *edit_of; /* by token: 1 + its place among the edits that are being made, or 0 */
    td_candidate candidates[];
};

td_sampler *td_sampler_create(uint32_t vocab)
{
    td_sampler *sampler =
        td_zalloc(sizeof(*sampler) + vocab * (sizeof(td_candidate) + sizeof(float) +
                                              sizeof(td_logit_edit) + sizeof(uint32_t) + 1));
    if (sampler) {
        sampler->vocab = vocab;
        sampler->adjusted = (float *)(sampler->candidates + vocab);
        sampler->edits = (td_logit_edit *)(sampler->adjusted + vocab);
        sampler->edit_of = (uint32_t *)(sampler->edits + vocab);
        sampler->zeros = (uint8_t *)(sampler->edit_of + vocab);
        sampler->kernels = td_kernels_for(td_isa_detect());
    }
    return sampler;
}

void td_sampler_destroy(td_sampler *sampler)
{
    td_free(sampler);
}

bool td_sampling_has_penalties(const tandem_request_params *p)
{
    return (p->repetition_penalty != 0 && p->repetition_penalty != 1) || p->presence_penalty != 0 ||
           p->frequency_penalty != 0 || p->dry_multiplier > 0;
}

td_sampling td_sampling_of(const tandem_request_params *p)
{
    if (p->temperature == 0)
        return (td_sampling){0};
    return (td_sampling){p->temperature, p->top_k, p->top_p < 1 ? p->top_p : 0, p->min_p};
}

bool td_sampling_needs_host(const tandem_request_params *p)
{
    return td_sampling_of(p).top_k > TD_SAMPLE_MAX_TOP_K || p->dry_multiplier > 0 || p->logprobs ||
           p->top_n_sigma > 0 || td_filters_need_ranking(p);
}

bool td_sampling_is_steered(const tandem_request_params *p)
{
    return td_sampling_has_penalties(p) || p->logit_bias_count || p->grammar || p->min_tokens;
}

static void sift_down(td_candidate *heap, size_t size, size_t at)
{
    td_candidate item = heap[at];
    for (size_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && td_candidate_precedes(heap[child + 1], heap[child]);
        if (!td_candidate_precedes(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

/* Puts the `most` best of the items first, in order. A heap sorts only that far. */
static void keep_best(td_candidate *items, size_t count, size_t most)
{
    for (size_t at = count / 2; at-- > 0;)
        sift_down(items, count, at);
    for (size_t size = count; size-- > count - most;) {
        td_candidate best = items[0];
        items[0] = items[size];
        sift_down(items, size, 0);
        items[size] = best;
    }
    for (size_t i = 0; i < TD_MIN(most, count / 2); i++) {
        td_candidate first = items[i];
        items[i] = items[count - 1 - i];
        items[count - 1 - i] = first;
    }
}

/* The `most` best tokens, in order; at least one, and at most all. Whenever twice as many have
 * gathered, the worse half goes and the floor rises, so the scan soon passes over nearly all. */
static const td_candidate *rank(td_sampler *sampler, const float *logits, size_t most)
{
    td_candidate *items = sampler->candidates;
    size_t count = 0, vocab = sampler->vocab;
    float floor = -INFINITY;
    for (size_t at = 0; (at = sampler->kernels->find(logits, at, vocab, floor)) < vocab; at++) {
        items[count++] = (td_candidate){logits[at], (uint32_t)at};
        if (count == 2 * most) {
            keep_best(items, count, most);
            count = most;
            floor = nextafterf(items[most - 1].logit, INFINITY); /* later ones lose ties */
        }
    }
    keep_best(items, count, most);
    return items;
}

/* Of the softmax's denominator. */
static double log_total(const td_kernels *kernels, const float *logits, uint32_t vocab)
{
    float largest = kernels->largest(logits, vocab);
    return largest + log(kernels->exp_sum(logits, vocab, largest, 1));
}

void td_sampler_logprobs(td_sampler *sampler, const float *logits, uint32_t count,
                         tandem_logprob *out)
{
    const td_candidate *best = rank(sampler, logits, TD_MAX(count, 1));
    double offset = log_total(sampler->kernels, logits, sampler->vocab);
    for (uint32_t i = 0; i < count; i++)
        out[i] = (tandem_logprob){(int32_t)best[i].token, (float)(best[i].logit - offset)};
}

static bool penalises_repeats(const tandem_request_params *p)
{
    return p->repetition_penalty != 0 && p->repetition_penalty != 1;
}

size_t td_sampling_most_edits(const tandem_request_params *p, const td_tally *tally,
                              size_t bias_count)
{
    size_t tokens = tally->count;
    if (tokens && (!penalises_repeats(p) || p->repetition_window))
        tokens = TD_MIN(tokens, tally->length - p->prompt_len + p->repetition_window);
    return tokens + bias_count;
}

static td_logit_edit *edit_for(td_sampler *sampler, int32_t token)
{
    if (!sampler->edit_of[token]) {
        sampler->edits[sampler->edit_count] = (td_logit_edit){(uint32_t)token, .penalty = 1};
        sampler->edit_of[token] = ++sampler->edit_count;
    }
    return &sampler->edits[sampler->edit_of[token] - 1];
}

static void add_offset(td_logit_edit *edit, float offset)
{
    edit->offset = fminf(fmaxf(edit->offset + offset, -FLT_MAX), FLT_MAX);
}

td_steering td_sampler_steer(td_sampler *sampler, const tandem_request_params *p,
                             const td_tally *tally)
{
    sampler->edit_count = 0;
    for (size_t i = 0; penalises_repeats(p) && i < TD_MIN(p->repetition_window, tally->length); i++)
        edit_for(sampler, tally->text[tally->length - 1 - i])->penalty = p->repetition_penalty;
    for (size_t i = 0; td_sampling_has_penalties(p) && i < tally->count; i++) {
        td_token_count seen = tally->counts[i];
        if (penalises_repeats(p) && p->repetition_window == 0)
            edit_for(sampler, seen.token)->penalty = p->repetition_penalty;
        if (seen.times)
            add_offset(edit_for(sampler, seen.token),
                       -p->presence_penalty - p->frequency_penalty * (float)seen.times);
    }
    for (size_t i = 0; i < p->logit_bias_count; i++)
        add_offset(edit_for(sampler, p->logit_bias[i].token), p->logit_bias[i].bias);
    for (size_t i = 0; i < sampler->edit_count; i++)
        sampler->edit_of[sampler->edits[i].token] = 0;
    return (td_steering){.edits = sampler->edits, .edit_count = sampler->edit_count};
}

/* With the arithmetic of a device, so that a token does not depend on which of the two draws it. */
static void edit_logits(td_sampler *sampler, const tandem_request_params *p, const td_tally *tally)
{
    td_steering steering = td_sampler_steer(sampler, p, tally);
    for (const td_logit_edit *e = steering.edits; e < steering.edits + steering.edit_count; e++)
        sampler->adjusted[e->token] = td_edited(sampler->adjusted[e->token], e->penalty, e->offset);
    if (p->dry_multiplier > 0)
        td_dry_penalise(sampler->adjusted, p, tally->text, tally->length, &tally->breakers,
                        sampler->zeros);
}

/* Allowed tokens stay above the others, whatever a penalty has done to them. */
static void rule_out(td_sampler *sampler, const uint64_t *allowed)
{
    for (size_t first = 0; first < sampler->vocab; first += 64) {
        float *logits = sampler->adjusted + first;
        size_t count = TD_MIN(64, sampler->vocab - first);
        uint64_t bits = allowed[first / 64];
        for (size_t i = 0; i < count; i++)
            logits[i] = bits ? TD_MAX(logits[i], -FLT_MAX / 2) : -FLT_MAX;
        for (uint64_t out = bits ? ~bits << (64 - count) >> (64 - count) : 0; out; out &= out - 1)
            logits[__builtin_ctzll(out)] = -FLT_MAX;
    }
}

/* The tokens that a draw without top_k may give, or that count towards its top_p. */
static size_t count_contenders(const td_sampler *sampler, const float *logits, td_draw draw)
{
    float least = draw.top_p > 0 ? NEGLIGIBLE : fmaxf(draw.min_p, NEGLIGIBLE);
    float floor =
        sampler->kernels->largest(logits, sampler->vocab) + draw.temperature * logf(least);
    size_t count = 0;
    for (size_t i = 0; i < sampler->vocab; i++)
        count += logits[i] >= floor;
    return count;
}

static uint32_t draw_filtered(td_sampler *sampler, const float *logits,
                              const tandem_request_params *p, td_draw draw, uint64_t key)
{
    size_t count = draw.top_k ? draw.top_k : count_contenders(sampler, logits, draw);
    const td_candidate *ranked = rank(sampler, logits, count);
    td_ranking kept =
        td_filter_ranking((td_ranking){ranked, td_draw_kept(ranked, count, draw)}, p, key);
    draw.top_p = draw.min_p = 0;
    return td_draw_ranked(kept.items, kept.count, draw);
}

int32_t td_sampler_draw(td_sampler *sampler, const float *logits, const tandem_request_params *p,
                        const uint64_t *allowed, const td_tally *tally, uint64_t key)
{
    if (td_sampling_has_penalties(p) || p->logit_bias_count || allowed) {
        logits = memcpy(sampler->adjusted, logits, sampler->vocab * sizeof(float));
        edit_logits(sampler, p, tally);
    }
    if (allowed)
        rule_out(sampler, allowed);

    td_sampling how = td_sampling_of(p);
    td_draw draw = {how.temperature, TD_MIN(how.top_k, sampler->vocab),
                    how.top_p,       how.min_p,
                    (uint32_t)key,   (uint32_t)(key >> 32)};
    if (p->top_n_sigma > 0 && p->temperature > 0)
        draw.min_p = fmaxf(draw.min_p, td_sigma_as_min_p(logits, sampler->vocab, p));
    if (td_filters_need_ranking(p))
        return (int32_t)draw_filtered(sampler, logits, p, draw, key);
    if (draw.top_k > TD_SAMPLE_MAX_TOP_K)
        return (int32_t)td_draw_ranked(rank(sampler, logits, draw.top_k), draw.top_k, draw);
    return (int32_t)td_draw_token(sampler->kernels, logits, sampler->vocab, draw);
}

float td_logprob_of(const float *logits, uint32_t vocab, int32_t token)
{
    const td_kernels *kernels = td_kernels_for(td_isa_detect());
    return (float)(logits[token] - log_total(kernels, logits, vocab));
}
