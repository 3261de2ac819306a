/* A tokenizer from GGUF metadata. */
#include "base/arith.h"
#include "formats/gguf.h"
#include "text/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name

#define PATTERN_LLAMA3                                                        \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|" \
    " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* GGUF stores only a name for the pre-tokenizer; the patterns are those of the original models. */
static const struct {
    const char *name, *patterns[5];
    bool whole_words, adds_bos;
} pre_tokenizers[] = {
    {"gpt-2", {TD_PATTERN_GPT2}, false, false},
    {"smollm", {TD_PATTERN_DIGIT, TD_PATTERN_GPT2}, false, false},
    {"starcoder", {TD_PATTERN_DIGIT, TD_PATTERN_GPT2}, false, false},
    {"llama-bpe", {PATTERN_LLAMA3}, true, true},
    {"llama3", {PATTERN_LLAMA3}, true, true},
    {"deepseek-coder",
     {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+",
      "[\\x{4e00}-\\x{9fa5}\\x{800}-\\x{4e00}\\x{ac00}-\\x{d7ff}]+", TD_PATTERN_DIGIT},
     false,
     false},
};

/* Returns whether the model's prompts start with BOS where the file does not say. */
static bool read_pre_tokenizer(td_tokenizer *tokenizer, td_settings *s)
{
    const char *name = td_settings_text(s, KEY("pre"), NULL);
    for (size_t i = 0; i < TD_COUNT(pre_tokenizers); i++) {
        if (strcmp(name, pre_tokenizers[i].name) != 0)
            continue;
        const char *const *patterns = pre_tokenizers[i].patterns;
        for (size_t k = 0; k < TD_COUNT(pre_tokenizers[i].patterns) && patterns[k] && !s->status;
             k++)
            s->status = td_splitter_add(&tokenizer->splitter, patterns[k], s->err);
        tokenizer->merging.whole_words = pre_tokenizers[i].whole_words;
        return pre_tokenizers[i].adds_bos;
    }
    td_settings_fail(
        s, TANDEM_E_UNSUPPORTED,
        "the pre-tokenizer \"%s\" is not supported; use the model's Hugging Face folder", name);
    return false;
}

static td_token_kind token_kind(uint32_t type)
{
    static const td_token_kind kinds[] = {TD_TOKEN_NORMAL,  TD_TOKEN_NORMAL, TD_TOKEN_CONTROL,
                                          TD_TOKEN_CONTROL, TD_TOKEN_ADDED,  TD_TOKEN_UNUSED,
                                          TD_TOKEN_BYTE};
    return type < TD_COUNT(kinds) ? kinds[type] : TD_TOKEN_UNUSED;
}

static tandem_status read_vocab(td_vocab *vocab, bool byte_level, const td_checkpoint *checkpoint,
                                td_settings *s)
{
    td_gguf_array tokens = td_gguf_find_array(checkpoint, s, KEY("tokens"), TD_GGUF_STRING);
    td_gguf_array types = td_gguf_find_array(checkpoint, s, KEY("token_type"), TD_GGUF_I32);
    td_gguf_array scores = td_gguf_find_array(checkpoint, s, KEY("scores"), TD_GGUF_F32);
    td_gguf_array merges = td_gguf_find_array(checkpoint, s, KEY("merges"), TD_GGUF_STRING);
    if (tokens.count == 0 || tokens.count > TD_MAX_TOKENS)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"" KEY("tokens") "\" must hold 1 to %u tokens",
                         TD_MAX_TOKENS);
    if (types.count && types.count != tokens.count)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"" KEY("token_type") "\" must have an entry for each token");
    if ((scores.count || !byte_level) && scores.count != tokens.count)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"" KEY("scores") "\" must have an entry for each token");
    if (byte_level && !td_settings_has(s, KEY("merges")))
        td_settings_fail(s, TANDEM_E_FORMAT, "\"" KEY("merges") "\" is missing");
    TD_TRY(s->status);

    size_t length, rules = byte_level ? merges.count : 0;
    bool stored = td_vocab_init(vocab, byte_level, (uint32_t)tokens.count, rules),
         well_formed = true;
    for (uint32_t id = 0; stored && id < tokens.count; id++) {
        const char *spelling = td_gguf_next_string(&tokens, &length);
        stored = td_vocab_set(vocab, id,
                              types.count ? token_kind(td_gguf_next_word(&types)) : TD_TOKEN_BYTE,
                              spelling, length);
        vocab->tokens[id].score = scores.count ? td_f32_from_bits(td_gguf_next_word(&scores)) : 0;
    }
    for (size_t i = 0; stored && well_formed && i < rules; i++) {
        const char *rule = td_gguf_next_string(&merges, &length);
        stored = td_vocab_add_joined_rule(vocab, rule, length, &well_formed);
    }
    if (!well_formed)
        td_settings_fail(s, TANDEM_E_FORMAT, "an entry of \"" KEY("merges") "\" is not a pair");
    return stored ? s->status : td_fail_no_memory(s->err);
}

/* Writers mark a token that the model lacks with -1, signed or not. */
static int32_t read_id(const td_tokenizer *tokenizer, td_settings *s, const char *key,
                       int32_t fallback)
{
    double value = json_number_value(json_object_get(s->object, key));
    if (value == -1 || value == UINT32_MAX)
        return TD_NO_TOKEN;
    if (!td_settings_has(s, key))
        return fallback < (int32_t)tokenizer->vocab.count ? fallback : TD_NO_TOKEN;
    return (int32_t)td_settings_count(s, key, 0, 0, tokenizer->vocab.count - 1);
}

static bool read_ends(td_tokenizer *tokenizer, td_settings *s, int32_t eos)
{
    /* A GGUF has room for one EOS, where Llama 3's generation config lists these. */
    static const char *const spellings[] = {"<|end_of_text|>", "<|eot_id|>", "<|eom_id|>"};
    bool stored =
        td_tokenizer_add_end(tokenizer, eos) &&
        td_tokenizer_add_end(tokenizer, read_id(tokenizer, s, KEY("eot_token_id"), TD_NO_TOKEN)) &&
        td_tokenizer_add_end(tokenizer, read_id(tokenizer, s, KEY("eom_token_id"), TD_NO_TOKEN));
    for (size_t i = 0; stored && i < TD_COUNT(spellings); i++)
        stored =
            td_tokenizer_add_end(tokenizer, td_vocab_find_special(&tokenizer->vocab, spellings[i]));
    return stored;
}

tandem_status td_tokenizer_read_gguf(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                     tandem_error *err)
{
    td_settings s = td_checkpoint_settings(checkpoint, err);
    const char *model = td_settings_text(&s, KEY("model"), NULL);
    bool byte_level = strcmp(model, "gpt2") == 0;
    if (!byte_level && strcmp(model, "llama") != 0)
        td_settings_fail(
            &s, TANDEM_E_UNSUPPORTED,
            "the tokenizer \"%s\" is not supported; use a model with a SentencePiece or BPE one",
            model);
    bool adds_bos = !byte_level || read_pre_tokenizer(tokenizer, &s);
    TD_TRY(read_vocab(&tokenizer->vocab, byte_level, checkpoint, &s));

    int32_t eos = read_id(tokenizer, &s, KEY("eos_token_id"), byte_level ? TD_NO_TOKEN : 2);
    tokenizer->bos = read_id(tokenizer, &s, KEY("bos_token_id"), byte_level ? TD_NO_TOKEN : 1);
    tokenizer->first =
        td_settings_flag(&s, KEY("add_bos_token"), adds_bos) ? tokenizer->bos : TD_NO_TOKEN;
    tokenizer->last = td_settings_flag(&s, KEY("add_eos_token"), false) ? eos : TD_NO_TOKEN;
    if (!byte_level) {
        tokenizer->merging =
            (td_merge_options){.by_score = true,
                               .unknown = read_id(tokenizer, &s, KEY("unknown_token_id"), 0),
                               .fuse_unknown = true};
        tokenizer->prefix = td_settings_flag(&s, KEY("add_space_prefix"), true) ? TD_PREFIX_ALWAYS
                                                                                : TD_PREFIX_NEVER;
    }
    const char *chat_template = td_settings_text(&s, "tokenizer.chat_template", "");
    tokenizer->chat_template = *chat_template ? td_strdup(chat_template) : NULL;
    if (!read_ends(tokenizer, &s, eos) || (*chat_template && !tokenizer->chat_template))
        return td_fail_no_memory(err);
    return s.status;
}
