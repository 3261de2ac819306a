#include "embed/texts.h"

#include <string.h>

typedef struct maker {
    const td_text_rules *rules;
    const tandem_embed_params *params;
    const char *prompt;
    td_bytes joined, lowered;
    td_bytes query, body; /* int32_t, without marks */
    td_texts *out;
    tandem_error *err;
} maker;

static size_t count_of(const td_bytes *tokens)
{
    return tokens->size / sizeof(int32_t);
}

uint32_t td_mark_count(const td_tokenizer *tokenizer, bool is_pair)
{
    uint32_t count = is_pair ? tokenizer->pair.joint_count : 0;
    if (tokenizer->first != TD_NO_TOKEN)
        count++;
    return tokenizer->last != TD_NO_TOKEN ? count + 1 : count;
}

static bool join(maker *m, const char *text, size_t length)
{
    if (!m->rules->recipe->lowercases || td_utf8_valid_prefix(text, length) < length)
        return td_bytes_append(&m->joined, text, length);
    return td_unicode_convert(TD_FORM_LOWERCASE, text, length, &m->lowered) &&
           td_bytes_append(&m->joined, m->lowered.data, m->lowered.size);
}

/* The two are tokenized as one. Only the model's own prompt can spell a control token. */
static tandem_status tokenize(maker *m, const char *prompt, const tandem_passage *passage,
                              td_bytes *ids)
{
    m->joined.size = ids->size = 0;
    if (!join(m, prompt, strlen(prompt)))
        return td_fail_no_memory(m->err);
    td_range plain = {m->joined.size, SIZE_MAX};
    if (!join(m, passage->text, passage->text_len))
        return td_fail_no_memory(m->err);
    return td_tokenizer_encode(m->rules->tokenizer, m->joined.data, m->joined.size, &plain, 1, ids,
                               m->err);
}

static bool append(maker *m, const void *ids, size_t count)
{
    return td_bytes_append(&m->out->tokens, ids, count * sizeof(int32_t));
}

static bool append_mark(maker *m, int32_t id)
{
    return id == TD_NO_TOKEN || append(m, &id, 1);
}

static tandem_status check_length(const maker *m, size_t count)
{
    if (count == 0)
        return td_fail(m->err, TANDEM_E_INVALID, "it is empty, and this model needs a token");
    if (count <= m->rules->max_tokens || m->params->truncate)
        return TANDEM_OK;
    return td_fail(m->err, TANDEM_E_INVALID,
                   "it has %zu tokens%s, but the limit is %u; split it, or ask to truncate it",
                   count, m->rules->recipe->task == TANDEM_TASK_RERANK ? " with the query" : "",
                   m->rules->max_tokens);
}

static tandem_status add_tokens(maker *m, const tandem_passage *passage)
{
    TD_TRY(check_length(m, passage->token_count));
    if (!append(m, passage->tokens, TD_MIN(passage->token_count, m->rules->max_tokens)))
        return td_fail_no_memory(m->err);
    return TANDEM_OK;
}

static tandem_status add_single(maker *m, const tandem_passage *passage)
{
    const td_tokenizer *tokenizer = m->rules->tokenizer;
    uint32_t marks = td_mark_count(tokenizer, false);
    TD_TRY(tokenize(m, m->prompt, passage, &m->body));
    TD_TRY(check_length(m, count_of(&m->body) + marks));
    bool is_stored =
        append_mark(m, tokenizer->first) &&
        append(m, m->body.data, TD_MIN(count_of(&m->body), m->rules->max_tokens - marks)) &&
        append_mark(m, tokenizer->last);
    return is_stored ? TANDEM_OK : td_fail_no_memory(m->err);
}

/* The longer text gives way until both are alike, and then both do, as in `tokenizers`. */
static void share_room(size_t room, size_t *query, size_t *document)
{
    size_t *shorter = *query > *document ? document : query;
    size_t *longer = shorter == query ? document : query;
    if (*shorter + *longer <= room)
        return;
    *shorter = TD_MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static tandem_status add_pair(maker *m, const tandem_passage *passage, td_text *text)
{
    const td_tokenizer *tokenizer = m->rules->tokenizer;
    if (!passage->text)
        return td_fail(m->err, TANDEM_E_INVALID, "it must be text");
    TD_TRY(tokenize(m, "", passage, &m->body));
    size_t query = count_of(&m->query), document = count_of(&m->body);
    uint32_t marks = td_mark_count(tokenizer, true);
    TD_TRY(check_length(m, query + document + marks));
    share_room(m->rules->max_tokens - marks, &query, &document);

    bool is_stored = append_mark(m, tokenizer->first) && append(m, m->query.data, query) &&
                     append(m, tokenizer->pair.joint, tokenizer->pair.joint_count);
    text->second = (uint32_t)(count_of(&m->out->tokens) - text->at);
    is_stored = is_stored && append(m, m->body.data, document) && append_mark(m, tokenizer->last);
    return is_stored ? TANDEM_OK : td_fail_no_memory(m->err);
}

static tandem_status add_text(maker *m, const tandem_passage *passage, uint32_t skipped,
                              td_text *text)
{
    bool is_pair = m->rules->recipe->task == TANDEM_TASK_RERANK;
    text->at = count_of(&m->out->tokens);
    if (is_pair)
        TD_TRY(add_pair(m, passage, text));
    else
        TD_TRY(passage->text ? add_single(m, passage) : add_tokens(m, passage));
    text->count = (uint32_t)(count_of(&m->out->tokens) - text->at);
    text->skipped = passage->text ? TD_MIN(skipped, text->count - 1) : 0;
    if (!is_pair)
        text->second = text->count;

    const int32_t *tokens = (const int32_t *)m->out->tokens.data + text->at;
    for (uint32_t i = 0; i < text->count; i++) {
        if (tokens[i] < 0 || (uint32_t)tokens[i] >= m->rules->vocab)
            return td_fail(m->err, TANDEM_E_INVALID,
                           "it has the token id %d, but this model's ids are from 0 to %u",
                           tokens[i], m->rules->vocab - 1);
    }
    return TANDEM_OK;
}

/* Tokenizes what all the texts start with, and counts what is not pooled. */
static tandem_status prepare(maker *m, uint32_t *skipped)
{
    const td_recipe *recipe = m->rules->recipe;
    TD_TRY(td_recipe_prompt(recipe, m->params->prompt_name, &m->prompt, m->err));
    if (recipe->task == TANDEM_TASK_RERANK) {
        tandem_status status = m->params->query.text
                                   ? tokenize(m, m->prompt, &m->params->query, &m->query)
                                   : td_fail(m->err, TANDEM_E_INVALID, "it must be text");
        return status ? td_context(m->err, status, "the query") : TANDEM_OK;
    }
    if (!recipe->skips_prompt || !*m->prompt)
        return TANDEM_OK;
    TD_TRY(tokenize(m, m->prompt, &(tandem_passage){.text = ""}, &m->body));
    *skipped = (uint32_t)count_of(&m->body);
    if (m->rules->tokenizer->first != TD_NO_TOKEN)
        ++*skipped;
    return TANDEM_OK;
}

static tandem_status add_all(maker *m)
{
    uint32_t skipped = 0;
    TD_TRY(prepare(m, &skipped));
    for (size_t i = 0; i < m->params->count; i++) {
        tandem_status status = add_text(m, &m->params->passages[i], skipped, &m->out->of[i]);
        if (status)
            return td_context(m->err, status, "text %zu", i);
    }
    return TANDEM_OK;
}

tandem_status td_texts_make(const td_text_rules *rules, const tandem_embed_params *params,
                            td_texts *out, tandem_error *err)
{
    *out = (td_texts){.of = td_calloc(params->count, sizeof(td_text)),
                      .second_type = rules->tokenizer->pair.second_type};
    maker m = {.rules = rules, .params = params, .out = out, .err = err};
    tandem_status status = out->of ? add_all(&m) : td_fail_no_memory(err);
    td_bytes_free(&m.joined);
    td_bytes_free(&m.lowered);
    td_bytes_free(&m.query);
    td_bytes_free(&m.body);
    return status;
}

void td_texts_destroy(td_texts *texts)
{
    td_bytes_free(&texts->tokens);
    td_free(texts->of);
}
