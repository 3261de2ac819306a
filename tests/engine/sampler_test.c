/* Host sampling: what each setting leaves of a distribution, worked out by hand. */
#include "abi/noise.h"
#include "engine/sampler.h"
#include "support/test.h"

#define VOCAB 5
#define DRAWS 20000

static const double base[VOCAB] = {0.1, 0.4, 0.05, 0.25, 0.2};

static void fill_logits(float *logits)
{
    for (size_t i = 0; i < VOCAB; i++)
        logits[i] = (float)log(base[i] * 8); /* of both signs, for the repetition penalty */
}

typedef struct setting {
    const char *name;
    tandem_request_params params;
    double weights[VOCAB];
} setting;

static void check_draws(const setting *cases, size_t count)
{
    static const int32_t history[] = {2, 1, 3, 4, 3}; /* the first two are the prompt */
    float logits[VOCAB];
    fill_logits(logits);
    td_sampler *sampler = td_sampler_create(VOCAB);
    td_tally tally;
    assert_true(td_tally_init(&tally, history, 2, VOCAB));
    for (size_t i = 2; i < TD_COUNT(history); i++)
        td_tally_add(&tally, history[i]);
    for (size_t c = 0; c < count; c++) {
        tandem_request_params params = cases[c].params;
        double counts[VOCAB] = {0}, total = 0;
        for (uint64_t draw = 0; draw < DRAWS; draw++)
            counts[td_sampler_draw(sampler, logits, &params, NULL, &tally, td_mix_u64(draw))]++;
        for (size_t i = 0; i < VOCAB; i++)
            total += cases[c].weights[i];
        for (size_t i = 0; i < VOCAB; i++) {
            double p = cases[c].weights[i] / total, deviation = sqrt(DRAWS * p * (1 - p));
            CHECK(fabs(counts[i] - DRAWS * p) <= 4.5 * deviation, "%s: token %zu came %.0f times",
                  cases[c].name, i, counts[i]);
        }
    }
    td_tally_destroy(&tally);
    td_sampler_destroy(sampler);
}

static void test_distributions(void **state)
{
    (void)state;
    const float half = logf(2);
    const tandem_logit_bias biases[] = {{1, -100}, {2, 2 * half}};
    const setting cases[] = {
        {"greedy", {.top_k = 3}, {0, 1, 0, 0, 0}},
        {"temperature", {.temperature = 0.5F}, {0.01, 0.16, 0.0025, 0.0625, 0.04}},
        {"top_k", {.temperature = 1, .top_k = 2}, {0, 0.4, 0, 0.25, 0}},
        {"top_k beyond the vocabulary",
         {.temperature = 1, .top_k = 99},
         {0.1, 0.4, 0.05, 0.25, 0.2}},
        {"top_p keeps the token that crosses it",
         {.temperature = 1, .top_p = 0.7F},
         {0, 0.4, 0, 0.25, 0.2}},
        {"top_p of what top_k leaves",
         {.temperature = 1, .top_k = 3, .top_p = 0.7F},
         {0, 0.4, 0, 0.25, 0}},
        {"a tiny top_p", {.temperature = 1, .top_p = 1e-30F}, {0, 1, 0, 0, 0}},
        {"min_p after temperature", {.temperature = 0.5F, .min_p = 0.3F}, {0, 0.16, 0, 0.0625, 0}},
        {"bias",
         {.temperature = 1, .logit_bias = biases, .logit_bias_count = 2},
         {0.1, 0, 0.2, 0.25, 0.2}},
        {"presence", {.temperature = 1, .presence_penalty = half}, {0.1, 0.4, 0.05, 0.125, 0.1}},
        {"frequency", {.temperature = 1, .frequency_penalty = half}, {0.1, 0.4, 0.05, 0.0625, 0.1}},
        {"repetition",
         {.temperature = 1, .repetition_penalty = 2},
         {0.8, sqrt(3.2), 0.16, sqrt(2), sqrt(1.6)}},
    };
    check_draws(cases, TD_COUNT(cases));
}

static void test_further_samplers(void **state)
{
    (void)state;
    const float half = logf(2);
    const setting cases[] = {
        {"repetition in a window",
         {.temperature = 1, .repetition_penalty = 2, .repetition_window = 3},
         {0.8, 3.2, 0.4, sqrt(2), sqrt(1.6)}},

        /* The logits' deviation is 0.73, and they lie 1.39, 0, 2.08, 0.47 and 0.69 below the top.
         */
        {"top_n_sigma", {.temperature = 1, .top_n_sigma = 1}, {0, 0.4, 0, 0.25, 0.2}},
        {"top_n_sigma without a suppressed token, which leaves a deviation of 0.50",
         {.temperature = 1,
          .top_n_sigma = 1,
          .logit_bias = &(tandem_logit_bias){2, -1e4F},
          .logit_bias_count = 1},
         {0, 0.4, 0, 0.25, 0}},
        {"top_n_sigma at any temperature",
         {.temperature = 0.5F, .top_n_sigma = 0.9F},
         {0, 0.16, 0, 0.0625, 0}},

        /* The entropy is 1.42, and the surprises are 2.30, 0.92, 3.00, 1.39 and 1.61. */
        {"typical_p", {.temperature = 1, .typical_p = 0.3F}, {0, 0, 0, 0.25, 0.2}},
        {"a larger typical_p", {.temperature = 1, .typical_p = 0.9F}, {0.1, 0.4, 0, 0.25, 0.2}},
        {"XTC",
         {.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.15F},
         {0.1, 0, 0.05, 0, 0.2}},
        {"XTC of what min_p leaves, in half of the draws",
         {.temperature = 1, .min_p = 0.4F, .xtc_probability = 0.5F},
         {0, 0.4, 0, 0.25, 0.2 + 0.85}},
        {"XTC with one top choice",
         {.temperature = 1, .xtc_probability = 1, .xtc_threshold = 0.3F},
         {0.1, 0.4, 0.05, 0.25, 0.2}},
        {"DRY",
         {.temperature = 1, .dry_multiplier = half, .dry_allowed_length = 1},
         {0.1, 0.4, 0.05, 0.25, 0.1}},
    };
    check_draws(cases, TD_COUNT(cases));
}

static void test_dry(void **state)
{
    (void)state;
    /* It ends in 0 1 2. Those three were followed by 3; and the last two by 3 and by 4. */
    static const int32_t text[] = {0, 1, 2, 3, 1, 2, 3, 1, 2, 4, 2, 1, 0, 1, 2};
    const struct {
        tandem_request_params params;
        float losses[VOCAB];
    } cases[] = {
        {{.dry_multiplier = 2}, {0, 0, 0, 3.5F, 2}},
        {{.dry_multiplier = 1, .dry_base = 3, .dry_allowed_length = 1}, {0, 1, 0, 9, 3}},
        {{.dry_multiplier = 1, .dry_allowed_length = 3}, {0, 0, 0, 1, 0}},
        {{.dry_multiplier = 1, .dry_window = 14}, {0, 0, 0, 1, 1}},
        {{.dry_multiplier = 1, .dry_window = 7}, {0}},
    };
    uint8_t scratch[VOCAB] = {0};
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        float logits[VOCAB] = {0};
        td_dry_penalise(logits, &cases[c].params, text, TD_COUNT(text), &(td_breakers){0}, scratch);
        for (size_t i = 0; i < VOCAB; i++)
            CHECK(logits[i] == -cases[c].losses[i], "case %zu, token %zu: %g", c, i, logits[i]);
    }
}

static void test_logprobs(void **state)
{
    (void)state;
    const int32_t order[VOCAB] = {1, 3, 4, 0, 2};
    float logits[VOCAB];
    tandem_logprob got[VOCAB];
    fill_logits(logits);
    td_sampler *sampler = td_sampler_create(VOCAB);
    td_sampler_logprobs(sampler, logits, VOCAB, got);
    for (size_t i = 0; i < VOCAB; i++)
        CHECK(got[i].token == order[i] && fabs(got[i].logprob - log(base[order[i]])) < 1e-6,
              "place %zu", i);
    td_sampler_destroy(sampler);
}

#define LARGE_VOCAB 150001U

static int likeliest_first(const void *left, const void *right)
{
    const tandem_logprob *a = left, *b = right;
    return a->logprob != b->logprob ? (a->logprob < b->logprob ? 1 : -1) : a->token - b->token;
}

/* The definition, on tokens that are all sorted. */
static int32_t plain_draw(const tandem_logprob *sorted, const tandem_request_params *p,
                          uint64_t key)
{
    size_t count = p->top_k ? p->top_k : LARGE_VOCAB;
    double total = 0, sum = 0, best = -INFINITY;
    for (size_t i = 0; i < count; i++)
        total += exp(((double)sorted[i].logprob - sorted[0].logprob) / p->temperature);
    int32_t token = -1;
    for (size_t i = 0; i < count && (p->top_p == 0 || sum < p->top_p * total); i++) {
        double weight = exp(((double)sorted[i].logprob - sorted[0].logprob) / p->temperature);
        double score = log(weight) +
                       td_gumbel((uint32_t)key, (uint32_t)(key >> 32), (uint32_t)sorted[i].token);
        if (weight >= p->min_p && score > best) {
            best = score;
            token = sorted[i].token;
        }
        sum += weight;
    }
    return token;
}

static void test_a_large_vocabulary_with_ties(void **state)
{
    (void)state;
    static const tandem_request_params cases[] = {
        {.temperature = 1},
        {.temperature = 1, .top_k = 1},
        {.temperature = 2, .top_k = 40},
        {.temperature = 1, .top_k = 100000},
        {.temperature = 0.7F, .top_p = 0.9F},
        {.temperature = 3, .top_p = 0.3F},
        {.temperature = 1, .min_p = 0.05F},
        {.temperature = 1, .top_p = 0.95F, .min_p = 0.2F},
        {.temperature = 1, .top_k = 500, .top_p = 0.5F, .min_p = 0.01F}};
    float *logits = test_alloc(LARGE_VOCAB, sizeof(float));
    tandem_logprob *sorted = test_alloc(LARGE_VOCAB, sizeof(*sorted)), top[200];
    double total = 0;
    for (int32_t i = 0; i < (int32_t)LARGE_VOCAB; i++) {
        logits[i] = roundf(-10 * logf(test_uniform(1e-7F, 1))) / 8;
        sorted[i] = (tandem_logprob){i, logits[i]};
        total += exp((double)logits[i]);
    }
    qsort(sorted, LARGE_VOCAB, sizeof(*sorted), likeliest_first);

    td_sampler *sampler = td_sampler_create(LARGE_VOCAB);
    td_sampler_logprobs(sampler, logits, TD_COUNT(top), top);
    for (size_t i = 0; i < TD_COUNT(top); i++)
        CHECK(top[i].token == sorted[i].token &&
                  fabs(top[i].logprob - sorted[i].logprob + log(total)) < 2e-6,
              "place %zu", i);
    for (uint64_t i = 0; i < 8 * TD_COUNT(cases); i++) {
        const tandem_request_params *params = &cases[i % TD_COUNT(cases)];
        CHECK(td_sampler_draw(sampler, logits, params, NULL, NULL, td_mix_u64(i)) ==
                  plain_draw(sorted, params, td_mix_u64(i)),
              "draw %" PRIu64, i);
    }
    td_sampler_destroy(sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_distributions),
                                       cmocka_unit_test(test_further_samplers),
                                       cmocka_unit_test(test_dry), cmocka_unit_test(test_logprobs),
                                       cmocka_unit_test(test_a_large_vocabulary_with_ties)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
