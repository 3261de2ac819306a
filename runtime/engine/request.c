#include "engine/request.h"

#include <stdlib.h>

#include "engine/filters.h"
#include "engine/request_check.h"
#include "engine/spoilt.h"

static size_t scored_tokens(const tandem_request_params *p)
{
    return p->prompt_logprobs_from ? p->prompt_len - p->prompt_logprobs_from : 0;
}

static void take_score(void *user, const td_output *output)
{
    td_request *request = user;
    const tandem_request_params *p = &request->params;
    if (output->token == TD_NONE) {
        request->has_bad_score = true;
        return;
    }
    size_t index = output->position + 1 - p->prompt_logprobs_from;
    tandem_logprob *out = request->prompt_logprobs + index * (1 + p->logprobs);
    out->token = request->sequence.tokens[output->position + 1];
    out->logprob = td_logprob_of(output->logits, request->model->network->spec.vocab, out->token);
    if (p->logprobs)
        td_sampler_logprobs(request->sampler, output->logits, p->logprobs, out + 1);
}

static int compare_tokens(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static bool init_ending(td_request *request, const tandem_request_params *p)
{
    int32_t *stop_tokens = td_calloc(p->stop_token_count, sizeof(int32_t));
    request->params.stop_tokens = stop_tokens;
    if (!stop_tokens ||
        !td_delivery_init(&request->delivery, p, request->model->tokenizer->vocab.longest))
        return false;
    for (size_t i = 0; i < p->stop_token_count; i++)
        stop_tokens[i] = p->stop_tokens[i];
    qsort(stop_tokens, p->stop_token_count, sizeof(int32_t), compare_tokens);
    if (td_delivery_forces_tokens(&request->delivery))
        request->sequence.request.samples_on_host = true;
    return true;
}

static bool init_penalties(td_request *request, const tandem_request_params *p, uint32_t length)
{
    uint32_t vocab = request->model->network->spec.vocab;
    if (!td_sampling_has_penalties(p))
        return true;
    if (!td_tally_init(&request->tally, request->sequence.tokens, p->prompt_len,
                       TD_MIN(length, vocab)))
        return false;
    return p->dry_multiplier == 0 ||
           td_breakers_init(&request->tally.breakers, request->model->tokenizer, p);
}

/* The request's own come first. Until it has min_tokens, the others rule out the tokens that end a
 * text, and last its stop tokens. */
static bool init_biases(td_request *request, const tandem_request_params *p)
{
    const td_bytes *ends = &request->model->tokenizer->ends;
    size_t end_count = p->min_tokens ? ends->size / sizeof(int32_t) : 0;
    size_t stop_count = p->min_tokens ? p->stop_token_count : 0, count = 0;
    tandem_logit_bias *biases =
        td_calloc(p->logit_bias_count + end_count + stop_count, sizeof(*biases));
    if (!biases)
        return false;
    for (size_t i = 0; i < p->logit_bias_count; i++)
        biases[count++] = p->logit_bias[i];
    for (size_t i = 0; i < end_count; i++) {
        int32_t token = ((const int32_t *)ends->data)[i];
        if ((uint32_t)token < request->model->network->spec.vocab)
            biases[count++] = (tandem_logit_bias){token, TD_RULED_OUT};
    }
    for (size_t i = 0; i < stop_count; i++)
        biases[count++] = (tandem_logit_bias){p->stop_tokens[i], TD_RULED_OUT};
    request->params.logit_bias = biases;
    request->all_bias_count = count;
    request->own_bias_count = p->logit_bias_count;
    return true;
}

/* A step may be queued before the two tokens ahead of it are counted, and each may add an edit. */
static void leave_many_edits_to_the_host(td_request *request)
{
    size_t most =
        td_sampling_most_edits(&request->params, &request->tally, request->all_bias_count);
    if (TD_MIN(most + 2, request->model->network->spec.vocab) > TD_MAX_LOGIT_EDITS)
        request->sequence.request.samples_on_host = true;
}

static td_steer_fn steer;

static bool init(td_request *request, const tandem_request_params *p, uint32_t context)
{
    const td_spec *spec = &request->model->network->spec;
    uint32_t length =
        p->max_tokens ? (uint32_t)TD_MIN(p->prompt_len + p->max_tokens, context) : context;
    td_sequence *sequence = &request->sequence;
    *sequence = (td_sequence){
        .request = {.sequence = sequence,
                    .known = (uint32_t)p->prompt_len,
                    .limit = length - 1,
                    .samples_on_host = td_sampling_needs_host(p),
                    .is_steered = td_sampling_is_steered(p),
                    .scores_left = (uint32_t)scored_tokens(p)},
        .tokens = td_calloc(length, sizeof(int32_t)),
        .sampling = td_sampling_of(p),
        .seed = p->seed,
        .score = take_score,
        .steer = steer,
        .user = request,
    };
    request->params = *p;
    request->params.prompt = NULL;
    request->params.stop = NULL;
    request->params.stop_tokens = NULL;
    request->params.grammar = NULL;
    request->params.reply_rules = NULL;
    request->params.logit_bias = NULL;
    request->params.dry_breakers = NULL;
    request->params.prefix_salt = td_strdup(p->prefix_salt ? p->prefix_salt : "");
    request->params.logprobs = TD_MIN(p->logprobs, spec->vocab);
    request->logprobs = td_calloc(p->logprobs, sizeof(tandem_logprob));
    request->prompt_logprobs =
        td_calloc(scored_tokens(p), (1 + p->logprobs) * sizeof(tandem_logprob));
    if (!sequence->tokens || !request->logprobs || !request->prompt_logprobs ||
        !request->params.prefix_salt)
        return false;

    sequence->request.tokens = sequence->tokens;
    sequence->request.salt = request->params.prefix_salt;
    sequence->request.shared_start = (uint32_t)TD_MIN(p->shared_prompt_len, p->prompt_len);
    sequence->request.cohort = p->cohort;
    memcpy(sequence->tokens, p->prompt, p->prompt_len * sizeof(int32_t));
    return td_kv_sequence_init(&sequence->request.kv, spec->group_count, length) &&
           td_drafting_join(request->home->drafting, sequence) &&
           init_penalties(request, p, length) && init_biases(request, p) && init_ending(request, p);
}

static tandem_status take_grammar(td_request *request, const tandem_request_params *p,
                                  tandem_error *err)
{
    if (!p->grammar)
        return TANDEM_OK;
    const td_trie *trie = td_model_trie(request->model);
    if (!trie)
        return td_fail_no_memory(err);
    return td_grammars_acquire(&request->home->grammars, trie, p->grammar, p->prefix_salt,
                               &request->grammar, err);
}

tandem_status td_request_create(td_request_home *home, const tandem_request_params *params,
                                td_request **out, tandem_error *err)
{
    *out = NULL;
    TD_TRY(td_request_check(home, params, err));
    tandem_request_params whole = *params;
    if (params->reply_rules)
        whole.grammar = params->reply_rules->grammar;
    td_request *request = td_zalloc(sizeof(*request));
    if (!request)
        return td_fail_no_memory(err);
    request->home = home;
    request->model = home->model;
    tandem_status status = init(request, &whole, home->context) ? take_grammar(request, &whole, err)
                                                                : td_fail_no_memory(err);
    if (status) {
        td_request_destroy(request);
        return status;
    }
    leave_many_edits_to_the_host(request);
    *out = request;
    return TANDEM_OK;
}

void td_request_destroy(td_request *request)
{
    if (!request)
        return;
    td_kv_sequence_destroy(&request->sequence.request.kv);
    td_delivery_destroy(&request->delivery);
    td_guide_destroy(request->guide);
    td_grammars_release(&request->home->grammars, request->grammar);
    td_tally_destroy(&request->tally);
    td_free((void *)request->params.prefix_salt);
    td_free(request->sequence.tokens);
    td_free(request->sequence.draftees);
    td_free((void *)request->params.logit_bias);
    td_free((void *)request->params.stop_tokens);
    td_free(request->logprobs);
    td_free(request->prompt_logprobs);
    td_free(request);
}

static tandem_event event_of(const td_request *request, int32_t token, tandem_finish finish)
{
    tandem_event event = {
        .request = request->id,
        .user = request->params.user,
        .token = token,
        .finish = finish,
        .reused_prompt_tokens = request->reused,
    };
    td_delivery_describe(&request->delivery, &event);
    return event;
}

tandem_event td_request_abort(td_request *request, tandem_finish finish, const tandem_error *why)
{
    bool has_text = td_delivery_push(&request->delivery, "", 0, false, TD_REPLY_IS_CUT);
    tandem_event event = event_of(request, -1, finish);
    if (!has_text)
        event.text_len = 0;
    event.error = why;
    return event;
}

static tandem_status find_allowed(td_request *request, const uint64_t **out, tandem_error *err)
{
    if (!request->guide)
        TD_TRY(td_guide_create(&request->grammar->compiled, !request->params.ignore_eos,
                               request->home->guide_bytes, &request->guide, err));
    return td_guide_allowed(request->guide, out, err);
}

static bool may_end(const td_request *request)
{
    return !request->guide || td_guide_may_end(request->guide);
}

/* Where a grammar does not let the reply end, a stop token is a token like any other. */
static void apply_min_tokens(td_request *request, uint32_t position)
{
    tandem_request_params *p = &request->params;
    request->delivery.ignores_stops = position - p->prompt_len < p->min_tokens;
    if (!request->delivery.ignores_stops)
        p->logit_bias_count = request->own_bias_count;
    else
        p->logit_bias_count =
            request->all_bias_count - (may_end(request) ? 0 : p->stop_token_count);
}

/* If the grammar fails, the token is drawn without a mask, and td_request_accept() drops it. */
static td_steering steer(void *user, uint32_t position)
{
    td_request *request = user;
    const uint64_t *allowed = NULL;
    if (request->grammar && find_allowed(request, &allowed, &request->grammar_failure))
        return (td_steering){0};
    apply_min_tokens(request, position);
    td_steering steering = td_sampler_steer(request->sampler, &request->params, &request->tally);
    steering.allowed = allowed;
    return steering;
}

static int32_t choose_token(td_request *request, const uint64_t *allowed, uint32_t position)
{
    const td_sequence *sequence = &request->sequence;
    if (!sequence->drawn.logits)
        return (int32_t)sequence->drawn.token;
    int32_t forced = td_delivery_take_forced(&request->delivery);
    if (forced >= 0 && (uint32_t)forced < request->model->network->spec.vocab &&
        (!allowed || (allowed[forced / 64] >> forced % 64 & 1)))
        return forced;
    return td_sampler_draw(request->sampler, sequence->drawn.logits, &request->params, allowed,
                           &request->tally, td_noise_key(request->params.seed, position));
}

static const char *take_token_text(td_request *request, int32_t token, size_t *length)
{
    const td_tokenizer *tokenizer = request->model->tokenizer;
    if (request->guide)
        return td_guide_take(request->guide, token, length);
    if (td_delivery_reads_control(&request->delivery, token))
        return td_tokenizer_spelling(tokenizer, token, length);
    return td_tokenizer_text(tokenizer, token, length);
}

/* A stop token or text must not cut a reply where its grammar does not let it end. */
static tandem_finish deliver(td_request *request, int32_t token, bool is_full)
{
    const tandem_request_params *p = &request->params;
    bool could_end = may_end(request) && !request->delivery.ignores_stops;
    bool ends_text = (!p->ignore_eos && td_tokenizer_ends_text(request->model->tokenizer, token)) ||
                     (could_end && bsearch(&token, p->stop_tokens, p->stop_token_count,
                                           sizeof(token), compare_tokens));
    size_t length = 0;
    const char *token_text = ends_text ? "" : take_token_text(request, token, &length);
    bool stops = ends_text || (request->guide && td_guide_is_done(request->guide));
    td_reply_end end = is_full ? TD_REPLY_IS_CUT : TD_REPLY_GOES_ON;
    if (!td_delivery_push(&request->delivery, token_text, length, could_end && may_end(request),
                          stops ? TD_REPLY_ENDS : end))
        return TANDEM_FINISH_ERROR;
    if (stops || td_delivery_has_ended(&request->delivery))
        return TANDEM_FINISH_STOP;
    return is_full ? TANDEM_FINISH_LENGTH : TANDEM_FINISH_NONE;
}

tandem_event td_request_accept(td_request *request, const td_spec *spec, tandem_error *err)
{
    td_sampler *sampler = request->sampler;
    td_sequence *sequence = &request->sequence;
    const tandem_request_params *params = &request->params;
    uint32_t position = sequence->drawn.position + 1;
    if (sequence->drawn.token >= spec->vocab || request->has_bad_score) {
        td_fail_spoilt(spec, position, err);
        return td_request_abort(request, TANDEM_FINISH_ERROR, err);
    }

    if (position == params->prompt_len)
        request->reused = sequence->request.reused;
    const uint64_t *allowed = NULL;
    if (request->grammar && sequence->drawn.logits)
        (void)find_allowed(request, &allowed, &request->grammar_failure);
    if (request->grammar_failure.status)
        return td_request_abort(request, TANDEM_FINISH_ERROR, &request->grammar_failure);
    if (params->logprobs)
        td_sampler_logprobs(sampler, sequence->drawn.logits, params->logprobs, request->logprobs);
    apply_min_tokens(request, position);
    int32_t token = choose_token(request, allowed, position);
    sequence->tokens[position] = token;
    if (td_sampling_has_penalties(params))
        td_tally_add(&request->tally, token);
    leave_many_edits_to_the_host(request);

    tandem_finish finish = deliver(request, token, position == sequence->request.limit);
    if (finish == TANDEM_FINISH_ERROR) {
        (void)td_fail_no_memory(err);
        return td_request_abort(request, finish, err);
    }
    tandem_event event = event_of(request, token, finish);
    if (params->logprobs) /* they differ as the logits do */
        event.logprob =
            request->logprobs->logprob +
            (sequence->drawn.logits[token] - sequence->drawn.logits[request->logprobs->token]);
    event.logprobs = request->logprobs;
    event.logprob_count = params->logprobs;
    event.prompt_logprobs = request->prompt_logprobs;
    event.prompt_logprob_count = position == params->prompt_len ? scored_tokens(params) : 0;
    return event;
}
