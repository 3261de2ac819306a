/* Host sampling: what each setting leaves of a distribution, worked out by hand. */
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

static void test_distributions(void **state)
{
    (void)state;
    static const int32_t history[] = {1, 2, 3, 3, 4}; /* the first two are the prompt */
    const float half = logf(2);
    const tandem_logit_bias biases[] = {{1, -100}, {2, 2 * half}};
    const struct {
        const char *name;
        tandem_request_params params;
        double weights[VOCAB];
    } cases[] = {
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
    float logits[VOCAB];
    fill_logits(logits);
    td_sampler *sampler = td_sampler_create(VOCAB);
    for (size_t c = 0; c < TD_COUNT(cases); c++) {
        tandem_request_params params = cases[c].params;
        params.prompt_len = 2;
        double counts[VOCAB] = {0}, total = 0;
        for (uint64_t draw = 0; draw < DRAWS; draw++)
            counts[td_sampler_draw(sampler, logits, &params, history, 5, td_mix_u64(draw))]++;
        for (size_t i = 0; i < VOCAB; i++)
            total += cases[c].weights[i];
        for (size_t i = 0; i < VOCAB; i++) {
            double p = cases[c].weights[i] / total, deviation = sqrt(DRAWS * p * (1 - p));
            CHECK(fabs(counts[i] - DRAWS * p) <= 4.5 * deviation, "%s: token %zu came %.0f times",
                  cases[c].name, i, counts[i]);
        }
    }
    td_sampler_destroy(sampler);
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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_distributions),
                                       cmocka_unit_test(test_logprobs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
