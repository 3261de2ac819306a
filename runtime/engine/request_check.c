#include "engine/request_check.h"

#include <string.h>

#include "text/utf8.h"

#define MAX_DRY_BREAKERS 64U
#define MAX_BREAKER_BYTES 64U

static tandem_status check_range(const char *name, float value, float min, float max,
                                 tandem_error *err)
{
    if (value >= min && value <= max)
        return TANDEM_OK;
    return td_fail(err, TANDEM_E_INVALID, "%s is %g, but must be from %g to %g", name, value, min,
                   max);
}

static tandem_status check_prompt(const tandem_request_params *p, uint32_t vocab, uint32_t context,
                                  uint32_t wanted_context, tandem_error *err)
{
    if (p->prompt_len == 0 || !p->prompt)
        return td_fail(err, TANDEM_E_INVALID, "the prompt is empty; give at least one token");
    if (p->prompt_len >= wanted_context)
        return td_fail(err, TANDEM_E_INVALID,
                       "the prompt has %zu tokens, and the context of %u must also hold the reply; "
                       "shorten the prompt or raise " TD_PARAM(context),
                       p->prompt_len, wanted_context);
    if (p->prompt_len >= context)
        return td_fail(
            err, TANDEM_E_INVALID,
            "the prompt has %zu tokens, and the KV cache of %u must also hold the "
            "reply; shorten the prompt, or give the cache more room "
            "(" TD_PARAM(device_kv_tokens) ", " TD_PARAM(host_kv_tokens) " or the memory budgets)",
            p->prompt_len, context);
    if (p->prompt_logprobs_from > p->prompt_len)
        return td_fail(err, TANDEM_E_INVALID,
                       "prompt_logprobs_from is %u, but the prompt has %zu tokens",
                       p->prompt_logprobs_from, p->prompt_len);
    for (size_t i = 0; i < p->prompt_len; i++)
        TD_TRY(td_check_token("the prompt", p->prompt[i], vocab, err));
    return TANDEM_OK;
}

static tandem_status check_sampling(const tandem_request_params *p, uint32_t vocab,
                                    tandem_error *err)
{
    TD_TRY(check_range("temperature", p->temperature, 0, 100, err));
    TD_TRY(check_range("top_p", p->top_p, 0, 1, err));
    TD_TRY(check_range("min_p", p->min_p, 0, 1, err));
    TD_TRY(check_range("presence_penalty", p->presence_penalty, -2, 2, err));
    TD_TRY(check_range("frequency_penalty", p->frequency_penalty, -2, 2, err));
    TD_TRY(check_range("logprobs", (float)p->logprobs, 0, TANDEM_MAX_LOGPROBS, err));
    if (p->repetition_penalty != 0)
        TD_TRY(check_range("repetition_penalty", p->repetition_penalty, 0.01F, 100, err));
    if (p->logit_bias_count && !p->logit_bias)
        return td_fail(err, TANDEM_E_INVALID, "logit_bias is NULL, but its count is not 0");
    for (size_t i = 0; i < p->logit_bias_count; i++) {
        TD_TRY(td_check_token("logit_bias", p->logit_bias[i].token, vocab, err));
        TD_TRY(check_range("a logit_bias", p->logit_bias[i].bias, -100, 100, err));
    }
    return TANDEM_OK;
}

static tandem_status check_filters(const tandem_request_params *p, tandem_error *err)
{
    TD_TRY(check_range("top_n_sigma", p->top_n_sigma, 0, 100, err));
    TD_TRY(check_range("typical_p", p->typical_p, 0, 1, err));
    TD_TRY(check_range("xtc_probability", p->xtc_probability, 0, 1, err));
    TD_TRY(check_range("xtc_threshold", p->xtc_threshold, 0, 1, err));
    TD_TRY(check_range("dry_multiplier", p->dry_multiplier, 0, 100, err));
    if (p->dry_base != 0)
        TD_TRY(check_range("dry_base", p->dry_base, 1, 100, err));
    for (size_t i = 0; i < p->dry_breaker_count; i++) {
        size_t length = p->dry_breakers && p->dry_breakers[i] ? strlen(p->dry_breakers[i]) : 0;
        if (i == MAX_DRY_BREAKERS || length == 0 || length > MAX_BREAKER_BYTES)
            return td_fail(err, TANDEM_E_INVALID,
                           "dry_breakers must be at most %u texts, of 1 to %u bytes each",
                           MAX_DRY_BREAKERS, MAX_BREAKER_BYTES);
    }
    return TANDEM_OK;
}

static tandem_status check_ending(const tandem_request_params *p, uint32_t vocab, tandem_error *err)
{
    if (p->grammar && p->reply_rules)
        return td_fail(err, TANDEM_E_INVALID,
                       "grammar cannot go with reply_rules; give it to those as the answer");
    if ((p->stop_count && !p->stop) || (p->stop_token_count && !p->stop_tokens))
        return td_fail(err, TANDEM_E_INVALID,
                       "stop or stop_tokens is NULL, but its count is not 0");
    for (size_t i = 0; i < p->stop_token_count; i++)
        TD_TRY(td_check_token("stop_tokens", p->stop_tokens[i], vocab, err));
    for (size_t i = 0; i < p->stop_count; i++) {
        size_t length = p->stop[i] ? strlen(p->stop[i]) : 0;
        if (i == TANDEM_MAX_STOPS || length == 0 || length > TANDEM_MAX_STOP_BYTES ||
            td_utf8_valid_prefix(p->stop[i], length) < length)
            return td_fail(err, TANDEM_E_INVALID,
                           "stop must be at most %d UTF-8 texts, of 1 to %d bytes each",
                           TANDEM_MAX_STOPS, TANDEM_MAX_STOP_BYTES);
    }
    return TANDEM_OK;
}

tandem_status td_request_check(const td_request_home *home, const tandem_request_params *params,
                               tandem_error *err)
{
    uint32_t vocab = home->model->network->spec.vocab;
    TD_TRY(check_prompt(params, vocab, home->context, home->wanted_context, err));
    TD_TRY(check_sampling(params, vocab, err));
    TD_TRY(check_filters(params, err));
    return check_ending(params, vocab, err);
}
