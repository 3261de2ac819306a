#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "abi/noise.h"
#include "base/alloc.h"
#include "base/arith.h"
#include "cpu/kernels.h"

#define IN_PROMPT 0x80000000U

typedef struct candidate {
    float logit;
    int32_t token;
} candidate;

struct td_sampler {
    const td_kernels *kernels;
    uint32_t vocab;
    float *adjusted; /* logits after penalties and biases */
    uint32_t *seen;  /* times in the output, and IN_PROMPT; all zero between draws */
    candidate candidates[];
};

td_sampler *td_sampler_create(uint32_t vocab)
{
    td_sampler *sampler = td_zalloc(sizeof(*sampler) +
                                    vocab * (sizeof(candidate) + sizeof(uint32_t) + sizeof(float)));
    if (sampler) {
        sampler->vocab = vocab;
        sampler->seen = (uint32_t *)(sampler->candidates + vocab);
        sampler->adjusted = (float *)(sampler->seen + vocab);
        sampler->kernels = td_kernels_for(td_isa_detect());
    }
    return sampler;
}

void td_sampler_destroy(td_sampler *sampler)
{
    td_free(sampler);
}

static bool has_penalties(const tandem_request_params *p)
{
    return (p->repetition_penalty != 0 && p->repetition_penalty != 1) || p->presence_penalty != 0 ||
           p->frequency_penalty != 0;
}

static bool has_top_p(const tandem_request_params *p)
{
    return p->top_p > 0 && p->top_p < 1;
}

static bool has_filters(const tandem_request_params *p)
{
    return p->temperature > 0 && (p->top_k || has_top_p(p) || p->min_p > 0);
}

bool td_sampling_needs_host(const tandem_request_params *p)
{
    return has_filters(p) || has_penalties(p) || p->logit_bias_count || p->logprobs;
}

static bool precedes(candidate a, candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

static void sift_down(candidate *heap, size_t size, size_t at)
{
    candidate item = heap[at];
    for (size_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

/* A heap sorts only as far as it is asked to: the n-th best ends up n places from the end. */
typedef struct ranking {
    candidate *items;
    size_t count, unsorted;
} ranking;

static ranking rank(candidate *items, size_t count)
{
    for (size_t at = count / 2; at-- > 0;)
        sift_down(items, count, at);
    return (ranking){items, count, count};
}

static candidate nth_best(ranking *r, size_t n)
{
    while (r->count - r->unsorted <= n) {
        candidate best = r->items[0];
        r->items[0] = r->items[--r->unsorted];
        sift_down(r->items, r->unsorted, 0);
        r->items[r->unsorted] = best;
    }
    return r->items[r->count - 1 - n];
}

/* The `most` best tokens whose logits are at least `floor`. Whenever twice as many have gathered,
 * the worse half goes and the floor rises, so the scan soon passes over nearly every token. */
static ranking gather(td_sampler *sampler, const float *logits, float floor, size_t most)
{
    candidate *items = sampler->candidates;
    size_t count = 0, vocab = sampler->vocab;
    for (size_t token = 0; token <= vocab; token++) {
        token = sampler->kernels->find(logits, token, vocab, floor);
        if (token < vocab)
            items[count++] = (candidate){logits[token], (int32_t)token};
        if (count > most && (count == 2 * most || token == vocab)) {
            ranking r = rank(items, count);
            floor = nextafterf(nth_best(&r, most - 1).logit, INFINITY); /* later ones lose ties */
            memmove(items, items + count - most, most * sizeof(*items));
            count = most;
        }
    }
    return rank(items, count);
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
    ranking r = gather(sampler, logits, -INFINITY, TD_MAX(count, 1));
    double offset = log_total(sampler->kernels, logits, sampler->vocab);
    for (uint32_t i = 0; i < count; i++) {
        candidate next = nth_best(&r, i);
        out[i] = (tandem_logprob){next.token, (float)(next.logit - offset)};
    }
}

static void penalise(td_sampler *sampler, const tandem_request_params *p, const int32_t *tokens,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t *seen = &sampler->seen[tokens[i]];
        *seen = i < p->prompt_len ? IN_PROMPT : *seen + 1;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t *seen = &sampler->seen[tokens[i]], times = *seen & ~IN_PROMPT;
        float *logit = &sampler->adjusted[tokens[i]];
        if (*seen && p->repetition_penalty != 0)
            *logit = *logit > 0 ? *logit / p->repetition_penalty : *logit * p->repetition_penalty;
        if (times)
            *logit -= p->presence_penalty + p->frequency_penalty * (float)times;
        *logit = fminf(fmaxf(*logit, -FLT_MAX), FLT_MAX);
        *seen = 0;
    }
}

static double weight_of(candidate c, float largest, float temperature)
{
    return expf((c.logit - largest) / temperature);
}

/* Keeps the top k, then the fewest of those that hold top_p of their weight, then those above
 * min_p. They are the first *count that nth_best() gives. */
static ranking keep_likeliest(td_sampler *sampler, const float *logits,
                              const tandem_request_params *p, size_t *count)
{
    const size_t vocab = sampler->vocab;
    float largest = sampler->kernels->largest(logits, vocab);
    float floor = p->min_p > 0 ? largest + p->temperature * logf(p->min_p) : -INFINITY;
    double total = 0;
    ranking r;
    if (p->top_k) {
        r = gather(sampler, logits, -INFINITY, p->top_k);
        for (size_t i = 0; i < r.count; i++)
            total += weight_of(r.items[i], largest, p->temperature);
    } else if (has_top_p(p)) {
        /* Tokens below this weight cannot, all together, hold what top_p leaves out. */
        total = sampler->kernels->exp_sum(logits, vocab, largest, p->temperature);
        double negligible = (1 - p->top_p) * total / 2 / (double)vocab;
        r = gather(sampler, logits, fmaxf(floor, largest + p->temperature * (float)log(negligible)),
                   vocab);
    } else {
        r = gather(sampler, logits, floor, vocab);
    }

    double wanted = has_top_p(p) ? p->top_p * total : INFINITY, sum = 0;
    for (*count = 0; *count < r.count && sum < wanted && nth_best(&r, *count).logit >= floor;
         ++*count)
        sum += weight_of(nth_best(&r, *count), largest, p->temperature);
    return r;
}

int32_t td_sampler_draw(td_sampler *sampler, const float *logits, const tandem_request_params *p,
                        const int32_t *tokens, size_t token_count, uint64_t key)
{
    if (has_penalties(p) || p->logit_bias_count)
        logits = memcpy(sampler->adjusted, logits, sampler->vocab * sizeof(float));
    if (has_penalties(p))
        penalise(sampler, p, tokens, token_count);
    for (size_t i = 0; i < p->logit_bias_count; i++)
        sampler->adjusted[p->logit_bias[i].token] += p->logit_bias[i].bias;

    const uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
    if (!has_filters(p))
        return (int32_t)sampler->kernels->sample(logits, sampler->vocab, p->temperature, key_low,
                                                 key_high);

    size_t count;
    ranking r = keep_likeliest(sampler, logits, p, &count);
    candidate best = {-INFINITY, nth_best(&r, 0).token};
    for (size_t i = 0; i < count; i++) {
        candidate drawn = nth_best(&r, i);
        drawn.logit += p->temperature * td_gumbel(key_low, key_high, (uint32_t)drawn.token);
        best = precedes(drawn, best) ? drawn : best;
    }
    return best.token;
}

float td_logprob_of(const float *logits, uint32_t vocab, int32_t token)
{
    const td_kernels *kernels = td_kernels_for(td_isa_detect());
    return (float)(logits[token] - log_total(kernels, logits, vocab));
}
