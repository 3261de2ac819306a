#include "cpu/draw.h"

#include <math.h>

#include "abi/noise.h"
#include "abi/table.h"

static double weight_of(float logit, float largest, td_draw draw)
{
    return expf((logit - largest) / draw.temperature);
}

static float floor_under(float largest, td_draw draw)
{
    return draw.min_p > 0 ? largest + draw.temperature * logf(draw.min_p) : -INFINITY;
}

static td_candidate luckier(td_candidate best, td_candidate next, td_draw draw)
{
    next.logit += draw.temperature * td_gumbel(draw.key_low, draw.key_high, next.token);
    return td_candidate_precedes(next, best) ? next : best;
}

size_t td_draw_kept(const td_candidate *ranked, size_t count, td_draw draw)
{
    float largest = ranked[0].logit, floor = floor_under(largest, draw);
    double total = 0, before = 0;
    for (size_t i = 0; i < count; i++)
        total += weight_of(ranked[i].logit, largest, draw);

    double wanted = draw.top_p > 0 ? draw.top_p * total : INFINITY;
    size_t kept = 0;
    for (; kept < count && before < wanted && ranked[kept].logit >= floor; kept++)
        before += weight_of(ranked[kept].logit, largest, draw);
    return kept;
}

uint32_t td_draw_ranked(const td_candidate *ranked, size_t count, td_draw draw)
{
    td_candidate best = {-INFINITY, ranked[0].token};
    for (size_t i = 0, kept = td_draw_kept(ranked, count, draw); i < kept; i++)
        best = luckier(best, ranked[i], draw);
    return best.token;
}

/* Once the ranking is full, the scan stops only for tokens that beat its last. */
static uint32_t draw_from_top(const td_kernels *kernels, const float *logits, uint32_t vocab,
                              td_draw draw)
{
    td_candidate ranked[TD_SAMPLE_MAX_TOP_K + 1] = {{logits[0], 0}};
    size_t count = 1;
    for (size_t token = 1;; token++) {
        if (count == draw.top_k)
            token =
                kernels->find(logits, token, vocab, nextafterf(ranked[count - 1].logit, INFINITY));
        if (token >= vocab)
            return td_draw_ranked(ranked, count, draw);
        size_t at = count;
        for (; at > 0 && ranked[at - 1].logit < logits[token]; at--)
            ranked[at] = ranked[at - 1];
        ranked[at] = (td_candidate){logits[token], (uint32_t)token};
        count += count < draw.top_k;
    }
}

/* Nothing is sorted. A filter that drops the drawn token drops all that follow it too, so the next
 * try is the luckiest of those before it. Each try halves their weight, on average. */
static uint32_t draw_by_rejection(const td_kernels *kernels, const float *logits, uint32_t vocab,
                                  td_draw draw, uint32_t token)
{
    float largest = kernels->largest(logits, vocab), floor = floor_under(largest, draw);
    double wanted = draw.top_p > 0
                        ? draw.top_p * kernels->exp_sum(logits, vocab, largest, draw.temperature)
                        : INFINITY;
    for (;;) {
        td_candidate drawn = {logits[token], token}, rival = {-INFINITY, TD_NONE};
        float least = fmaxf(floor, drawn.logit);
        double before = 0;
        for (size_t at = 0; (at = kernels->find(logits, at, vocab, least)) < vocab; at++) {
            td_candidate next = {logits[at], (uint32_t)at};
            if (td_candidate_precedes(next, drawn)) {
                before += weight_of(next.logit, largest, draw);
                rival = luckier(rival, next, draw);
            }
        }
        if (rival.token == TD_NONE || (drawn.logit >= floor && before < wanted))
            return token;
        token = rival.token;
    }
}

uint32_t td_draw_token(const td_kernels *kernels, const float *logits, uint32_t vocab, td_draw draw)
{
    uint32_t token = kernels->sample(logits, vocab, draw.top_k ? 0 : draw.temperature, draw.key_low,
                                     draw.key_high);
    if (token == TD_NONE || draw.temperature == 0)
        return token;
    if (draw.top_k)
        return draw_from_top(kernels, logits, vocab, draw);
    if (draw.top_p > 0 || draw.min_p > 0)
        return draw_by_rejection(kernels, logits, vocab, draw, token);
    return token;
}
