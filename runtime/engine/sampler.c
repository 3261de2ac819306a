#include "engine/sampler.h"

#include <math.h>

#include "abi/noise.h"
#include "base/alloc.h"
#include "base/arith.h"

#define IN_PROMPT 0x80000000U

typedef struct candidate {
    float logit;
    int32_t token;
} candidate;

struct td_sampler {
    uint32_t vocab;
    uint32_t *seen; /* times in the output, and IN_PROMPT; all zero between draws */
    candidate candidates[];
};

td_sampler *td_sampler_create(uint32_t vocab)
{
    td_sampler *sampler =
        td_zalloc(sizeof(*sampler) + vocab * (sizeof(candidate) + sizeof(uint32_t)));
    if (sampler) {
        sampler->vocab = vocab;
        sampler->seen = (uint32_t *)(sampler->candidates + vocab);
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

bool td_sampling_needs_host(const tandem_request_params *p)
{
    bool filters = p->temperature > 0 && (p->top_k || has_top_p(p) || p->min_p > 0);
    return filters || has_penalties(p) || p->logit_bias_count || p->logprobs;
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

static void load(td_sampler *sampler, const float *logits)
{
    for (uint32_t token = 0; token < sampler->vocab; token++)
        sampler->candidates[token] = (candidate){logits[token], (int32_t)token};
}

static double total_weight(const candidate *items, size_t count, float largest, float temperature)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += expf((items[i].logit - largest) / temperature);
    return total;
}

void td_sampler_logprobs(td_sampler *sampler, const float *logits, uint32_t count,
                         tandem_logprob *out)
{
    load(sampler, logits);
    ranking r = rank(sampler->candidates, sampler->vocab);
    float largest = nth_best(&r, 0).logit;
    double log_total = log(total_weight(r.items, r.count, largest, 1));
    for (uint32_t i = 0; i < count; i++) {
        candidate next = nth_best(&r, i);
        out[i] = (tandem_logprob){next.token, (float)((double)next.logit - largest - log_total)};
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
        float *logit = &sampler->candidates[tokens[i]].logit;
        if (*seen && p->repetition_penalty != 0)
            *logit = *logit > 0 ? *logit / p->repetition_penalty : *logit * p->repetition_penalty;
        if (times)
            *logit -= p->presence_penalty + p->frequency_penalty * (float)times;
        *seen = 0;
    }
}

/* Keeps the top k, then the fewest of those that hold top_p of their weight. Returns the first of
 * them; they reach to the end of the array. */
static size_t keep_likeliest(td_sampler *sampler, const tandem_request_params *p)
{
    ranking r = rank(sampler->candidates, sampler->vocab);
    size_t kept = p->top_k ? TD_MIN(p->top_k, r.count) : r.count;
    float largest = nth_best(&r, 0).logit;
    if (kept < r.count)
        nth_best(&r, kept - 1);
    if (!has_top_p(p))
        return r.count - kept;

    double wanted =
               p->top_p * total_weight(r.items + r.count - kept, kept, largest, p->temperature),
           sum = 0;
    size_t count = 0;
    while (count < kept && (count == 0 || sum < wanted))
        sum += expf((nth_best(&r, count++).logit - largest) / p->temperature);
    return r.count - count;
}

int32_t td_sampler_draw(td_sampler *sampler, const float *logits, const tandem_request_params *p,
                        const int32_t *tokens, size_t token_count, uint64_t key)
{
    candidate *items = sampler->candidates;
    load(sampler, logits);
    if (has_penalties(p))
        penalise(sampler, p, tokens, token_count);
    for (size_t i = 0; i < p->logit_bias_count; i++)
        items[p->logit_bias[i].token].logit += p->logit_bias[i].bias;

    size_t first =
        p->temperature > 0 && (p->top_k || has_top_p(p)) ? keep_likeliest(sampler, p) : 0;
    candidate best = items[first];
    for (size_t i = first; i < sampler->vocab; i++)
        best = precedes(items[i], best) ? items[i] : best;
    if (p->temperature == 0)
        return best.token;

    float floor = p->min_p > 0 ? best.logit + p->temperature * logf(p->min_p) : -INFINITY;
    best.logit = -INFINITY;
    for (size_t i = first; i < sampler->vocab; i++) {
        if (items[i].logit < floor)
            continue;
        float noise = td_gumbel((uint32_t)key, (uint32_t)(key >> 32), (uint32_t)items[i].token);
        candidate drawn = {items[i].logit + p->temperature * noise, items[i].token};
        best = precedes(drawn, best) ? drawn : best;
    }
    return best.token;
}

float td_logprob_of(const float *logits, uint32_t vocab, int32_t token)
{
    float largest = logits[0];
    for (uint32_t i = 1; i < vocab; i++)
        largest = TD_MAX(largest, logits[i]);
    double total = 0;
    for (uint32_t i = 0; i < vocab; i++)
        total += expf(logits[i] - largest);
    return (float)((double)logits[token] - largest - log(total));
}
