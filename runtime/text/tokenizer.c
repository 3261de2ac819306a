#include "text/tokenizer.h"

#include "base/arith.h"
#include "text/utf8.h"

#define MAX_ADDED_BYTES (16 * TD_MIB)

bool td_tokenizer_add_end(td_tokenizer *tokenizer, int32_t id)
{
    return id == TD_NO_TOKEN || td_bytes_append(&tokenizer->ends, &id, sizeof(id));
}

/* A normalised token is looked for in the form that the normaliser gives its spelling. */
static tandem_status index_tokens(td_tokenizer *tokenizer, td_matcher *matcher, td_drafts *drafts,
                                  tandem_error *err)
{
    static const char no_plain_bytes[TD_MAX_TOKEN_BYTES];
    const td_vocab *vocab = &tokenizer->vocab;
    size_t total = 0;
    for (uint32_t id = 0; id < vocab->count; id++) {
        const td_token *token = &vocab->tokens[id];
        td_passage p = {td_vocab_bytes(vocab, token), no_plain_bytes, token->length, false};
        if (p.length > TD_MAX_TOKEN_BYTES)
            return td_fail(err, TANDEM_E_FORMAT, "token %u is over %u bytes long", id,
                           TD_MAX_TOKEN_BYTES);
        /* One that is not UTF-8 could cut a character of the text in two. */
        if (token->kind < TD_TOKEN_ADDED || td_utf8_valid_prefix(p.text, p.length) < p.length)
            continue;
        if (token->is_normalised)
            TD_TRY(td_normalise(&tokenizer->normaliser, matcher, drafts, &p, err));
        total += p.length;
        if (total > MAX_ADDED_BYTES)
            return td_fail(err, TANDEM_E_FORMAT, "the added tokens take over %s",
                           td_size(MAX_ADDED_BYTES).text);
        if (!td_added_insert(token->is_normalised ? &tokenizer->added_normalised
                                                  : &tokenizer->added_raw,
                             p.text, p.length, (int32_t)id))
            return td_fail_no_memory(err);
    }
    return TANDEM_OK;
}

/* A GGUF has room for one EOS, and a fine-tuned model often keeps its base model's settings. */
static bool add_usual_ends(td_tokenizer *tokenizer)
{
    static const struct {
        const char *spelling;
        const char *beside; /* a token that the vocabulary must also have, or NULL */
    } usual[] = {
        {"<|im_end|>", NULL},    {"<|end_of_text|>", NULL},
        {"<|eot_id|>", NULL},    {"<|eom_id|>", NULL},
        {"<|endoftext|>", NULL}, {"<end_of_turn>", NULL},
        {"<turn|>", NULL},       {"<|tool_response>", NULL},
        {"<|return|>", NULL},    {"<|call|>", NULL},
        {"<|calls|>", NULL},     {"<|flush|>", NULL},
        {"<|user|>", "[gMASK]"}, {"<|observation|>", "[gMASK]"},
    };
    const td_vocab *vocab = &tokenizer->vocab;
    bool stored = true;
    for (size_t i = 0; i < TD_COUNT(usual); i++) {
        if (!usual[i].beside || td_vocab_find_special(vocab, usual[i].beside) != TD_NO_TOKEN)
            stored &=
                td_tokenizer_add_end(tokenizer, td_vocab_find_special(vocab, usual[i].spelling));
    }

    /* In gpt-oss and Solar, this one only ends a section of a reply. */
    if (td_vocab_find_special(vocab, "<|channel|>") == TD_NO_TOKEN &&
        td_vocab_find_special(vocab, "<|calls|>") == TD_NO_TOKEN)
        stored &= td_tokenizer_add_end(tokenizer, td_vocab_find_special(vocab, "<|end|>"));
    return stored;
}

static tandem_status read_all(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                              tandem_error *err)
{
    tokenizer->first = tokenizer->last = tokenizer->merging.unknown = TD_NO_TOKEN;
    tokenizer->bos = tokenizer->eos = tokenizer->unknown = tokenizer->pad = TD_NO_TOKEN;
    TD_TRY(checkpoint->is_gguf ? td_tokenizer_read_gguf(tokenizer, checkpoint, err)
                               : td_tokenizer_read_folder(tokenizer, checkpoint, err));
    if (!add_usual_ends(tokenizer))
        return td_fail_no_memory(err);

    td_drafts drafts = {0};
    td_matcher *matcher = td_matcher_create(TD_MAX_TOKEN_BYTES);
    tandem_status status =
        matcher ? index_tokens(tokenizer, matcher, &drafts, err) : td_fail_no_memory(err);
    td_matcher_destroy(matcher);
    td_drafts_destroy(&drafts);
    if (!status)
        return TANDEM_OK;
    return td_context(err, status, "%s%s", checkpoint->path.text,
                      checkpoint->is_gguf ? "" : "/tokenizer.json");
}

tandem_status td_tokenizer_load(const td_checkpoint *checkpoint, td_tokenizer **out,
                                tandem_error *err)
{
    *out = NULL;
    td_tokenizer *tokenizer = td_zalloc(sizeof(*tokenizer));
    if (!tokenizer)
        return td_fail_no_memory(err);
    tandem_status status = read_all(tokenizer, checkpoint, err);
    if (status) {
        td_tokenizer_destroy(tokenizer);
        return status;
    }
    *out = tokenizer;
    return TANDEM_OK;
}

void td_tokenizer_destroy(td_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    td_vocab_destroy(&tokenizer->vocab);
    td_added_destroy(&tokenizer->added_raw);
    td_added_destroy(&tokenizer->added_normalised);
    td_normaliser_destroy(&tokenizer->normaliser);
    td_splitter_destroy(&tokenizer->splitter);
    td_bytes_free(&tokenizer->ends);
    td_free(tokenizer);
}

static const td_token *token_of(const td_tokenizer *tokenizer, int32_t id)
{
    static const td_token none = {.kind = TD_TOKEN_UNUSED};
    return id >= 0 && (uint32_t)id < tokenizer->vocab.count ? &tokenizer->vocab.tokens[id] : &none;
}

const char *td_tokenizer_text(const td_tokenizer *tokenizer, int32_t id, size_t *length)
{
    const td_token *token = token_of(tokenizer, id);
    bool is_silent = token->kind == TD_TOKEN_CONTROL || token->kind == TD_TOKEN_UNUSED;
    *length = is_silent ? 0 : token->piece_length;
    return tokenizer->vocab.text.data + token->piece_at;
}

const char *td_tokenizer_spelling(const td_tokenizer *tokenizer, int32_t id, size_t *length)
{
    const td_token *token = token_of(tokenizer, id);
    *length = token->length;
    return td_vocab_bytes(&tokenizer->vocab, token);
}

bool td_tokenizer_ends_text(const td_tokenizer *tokenizer, int32_t id)
{
    const int32_t *ends = (const int32_t *)tokenizer->ends.data;
    for (size_t i = 0; i < tokenizer->ends.size / sizeof(id); i++) {
        if (ends[i] == id)
            return true;
    }
    return false;
}

bool td_tokenizer_adds_space(const td_tokenizer *tokenizer)
{
    bool adds = tokenizer->method == TD_WORDS_WORDPIECE;
    for (size_t i = 0; i < tokenizer->normaliser.count; i++)
        adds |= tokenizer->normaliser.edits[i].kind == TD_EDIT_PREPEND;
    for (size_t i = 0; i < tokenizer->splitter.count; i++)
        adds |= tokenizer->splitter.steps[i].marks_spaces &&
                tokenizer->splitter.steps[i].prefix != TD_PREFIX_NEVER;
    return adds;
}
