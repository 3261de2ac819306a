/* A tokenizer from GGUF metadata. */
#include <math.h>

#include "base/arith.h"
#include "formats/gguf.h"
#include "formats/sniff.h"
#include "text/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

/* The patterns of OpenAI's cl100k and o200k, which later models vary. */
#define LIKE_CL100K(digits) \
    CONTRACTION "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define LIKE_O200K(ending, digits)                                                 \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

/* GGUF stores only a name for the pre-tokenizer; the rest is as in the original models. */
static const struct pre_tokenizer {
    const char *names[6], *patterns[5];
    bool whole_words, adds_bos, composes;
} pre_tokenizers[] = {
    {{"gpt-2", "phi-2"}, .patterns = {TD_PATTERN_GPT2}},
    {{"olmo", "mpt"}, .patterns = {TD_PATTERN_GPT2}, .composes = true},
    {{"smollm", "starcoder", "refact"}, .patterns = {TD_PATTERN_DIGIT, TD_PATTERN_GPT2}},
    {{"llama-bpe", "llama3", "llama-v3"},
     .patterns = {LIKE_CL100K("\\p{N}{1,3}")},
     .whole_words = true,
     .adds_bos = true},
    {{"dbrx", "smaug-bpe"}, .patterns = {LIKE_CL100K("\\p{N}{1,3}")}},
    {{"qwen2", "deepseek-r1-qwen"}, .patterns = {LIKE_CL100K("\\p{N}")}, .composes = true},
    {{"gpt-4o"}, .patterns = {LIKE_O200K(CONTRACTION "?", "\\p{N}{1,3}")}},
    {{"tekken"}, .patterns = {LIKE_O200K("", "\\p{N}")}, .whole_words = true, .adds_bos = true},
    {{"deepseek-coder"},
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+",
                  "[\\x{4e00}-\\x{9fa5}\\x{800}-\\x{4e00}\\x{ac00}-\\x{d7ff}]+", TD_PATTERN_DIGIT}},
};

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count && names[i]; i++) {
        if (strcmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

static const struct pre_tokenizer *find_pre_tokenizer(td_settings *s)
{
    const char *name = td_settings_text(s, KEY("pre"), "default");
    for (size_t i = 0; i < TD_COUNT(pre_tokenizers); i++) {
        if (is_among(name, pre_tokenizers[i].names, TD_COUNT(pre_tokenizers[i].names)))
            return &pre_tokenizers[i];
    }
    if (strcmp(name, "default") == 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is missing or \"default\", so the file does not say how text is "
                         "split; use a newer GGUF, or the model's Hugging Face folder",
                         KEY("pre"));
    td_settings_fail(
        s, TANDEM_E_UNSUPPORTED,
        "the pre-tokenizer \"%s\" is not supported; use the model's Hugging Face folder", name);
    return NULL;
}

static tandem_status set_up_byte_level(td_tokenizer *tokenizer, const struct pre_tokenizer *pre,
                                       tandem_error *err)
{
    tokenizer->merging.whole_words = pre->whole_words;
    for (size_t i = 0; i < TD_COUNT(pre->patterns) && pre->patterns[i]; i++)
        TD_TRY(td_splitter_add_pattern(&tokenizer->splitter, pre->patterns[i], TD_SPLIT_ISOLATED,
                                       err));
    td_edit compose = {.kind = TD_EDIT_CONVERT, .form = TD_FORM_NFC};
    return pre->composes ? td_normaliser_add(&tokenizer->normaliser, compose, err) : TANDEM_OK;
}

/* GGUF has no place for it, but most of Phi-3's added tokens absorb the white space after them. */
static void mark_phi3_tokens(td_vocab *vocab)
{
    static const char *const others[] = {"<unk>", "<s>", "<|endoftext|>"};
    for (uint32_t id = 0; id < vocab->count; id++)
        vocab->tokens[id].strips_right = vocab->tokens[id].kind >= TD_TOKEN_ADDED;
    for (size_t i = 0; i < TD_COUNT(others); i++) {
        int32_t id = td_vocab_find_special(vocab, others[i]);
        if (id != TD_NO_TOKEN)
            vocab->tokens[id].strips_right = false;
    }
}

static tandem_status set_up_sentencepiece(td_tokenizer *tokenizer, td_settings *s)
{
    tokenizer->merging =
        (td_merge_options){.by_score = true, .unknown = tokenizer->unknown, .fuse_unknown = true};
    if (strcmp(td_settings_text(s, "general.architecture", ""), "phi3") == 0)
        mark_phi3_tokens(&tokenizer->vocab);
    if (td_settings_flag(s, KEY("remove_extra_whitespaces"), false))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "the normaliser \"" KEY("remove_extra_whitespaces") "\" is not supported");
    if (td_settings_has(s, KEY("precompiled_charsmap")))
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "the normaliser \"" KEY("precompiled_charsmap") "\" is not supported");
    if (td_settings_flag(s, KEY("add_space_prefix"), true))
        TD_TRY(td_normaliser_add(&tokenizer->normaliser,
                                 (td_edit){.kind = TD_EDIT_PREPEND, .text = " "}, s->err));
    return td_splitter_add(&tokenizer->splitter, (td_split_step){.marks_spaces = true}, s->err);
}

static td_token_kind next_kind(td_gguf_array *types, uint32_t id, td_settings *s)
{
    static const td_token_kind kinds[] = {TD_TOKEN_NORMAL,  TD_TOKEN_NORMAL, TD_TOKEN_CONTROL,
                                          TD_TOKEN_CONTROL, TD_TOKEN_ADDED,  TD_TOKEN_UNUSED,
                                          TD_TOKEN_BYTE};
    uint32_t type = td_gguf_next_word(types);
    if (type < TD_COUNT(kinds))
        return kinds[type];
    td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                     "\"%s\" gives token %u the unknown type %u, which is damaged or " TD_NEWER,
                     KEY("token_type"), id, type);
    return TD_TOKEN_UNUSED;
}

/* Converters respell added tokens, so a rule that names no token is not a sign of damage. */
static tandem_status read_rules(td_vocab *vocab, td_gguf_array *merges, size_t count,
                                td_settings *s)
{
    for (size_t i = 0, length; i < count && !s->status; i++) {
        const char *rule = td_gguf_next_string(merges, &length);
        td_pair pair;
        if (!td_pair_parse(rule, length, &pair))
            td_settings_fail(s, TANDEM_E_FORMAT, "entry %zu of \"" KEY("merges") "\" is not a pair",
                             i);
        else if (!td_vocab_add_rule(vocab, pair))
            return td_fail_no_memory(s->err);
    }
    return s->status;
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
    bool stored = td_vocab_init(vocab, byte_level, (uint32_t)tokens.count, rules);
    for (uint32_t id = 0; stored && id < tokens.count; id++) {
        const char *spelling = td_gguf_next_string(&tokens, &length);
        td_token_kind kind = types.count ? next_kind(&types, id, s) : TD_TOKEN_BYTE;
        /* One that is spelt with U+2581 is not found in text, where that is still a space. */
        if (kind == TD_TOKEN_ADDED && !byte_level)
            stored = td_vocab_set(vocab, id, TD_TOKEN_NORMAL, spelling, length);
        stored = stored && td_vocab_set(vocab, id, kind, spelling, length);
        vocab->tokens[id].score = scores.count ? td_f32_from_bits(td_gguf_next_word(&scores)) : 0;
        if (isnan(vocab->tokens[id].score))
            td_settings_fail(s, TANDEM_E_FORMAT, "\"" KEY("scores") "\" gives token %u NaN", id);
    }
    return stored ? read_rules(vocab, &merges, rules, s) : td_fail_no_memory(s->err);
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

static bool read_ends(td_tokenizer *tokenizer, td_settings *s)
{
    return td_tokenizer_add_end(tokenizer, tokenizer->eos) &&
           td_tokenizer_add_end(tokenizer,
                                read_id(tokenizer, s, KEY("eot_token_id"), TD_NO_TOKEN)) &&
           td_tokenizer_add_end(tokenizer, read_id(tokenizer, s, KEY("eom_token_id"), TD_NO_TOKEN));
}

static void read_named_tokens(td_tokenizer *tokenizer, td_settings *s, bool adds_bos)
{
    bool has_defaults = !tokenizer->vocab.byte_level; /* SentencePiece's */
    tokenizer->unknown =
        read_id(tokenizer, s, KEY("unknown_token_id"), has_defaults ? 0 : TD_NO_TOKEN);
    tokenizer->bos = read_id(tokenizer, s, KEY("bos_token_id"), has_defaults ? 1 : TD_NO_TOKEN);
    tokenizer->eos = read_id(tokenizer, s, KEY("eos_token_id"), has_defaults ? 2 : TD_NO_TOKEN);
    tokenizer->pad = read_id(tokenizer, s, KEY("padding_token_id"), TD_NO_TOKEN);
    if (td_settings_flag(s, KEY("add_bos_token"), adds_bos))
        tokenizer->first = tokenizer->bos;
    if (td_settings_flag(s, KEY("add_eos_token"), false))
        tokenizer->last = tokenizer->eos;
}

tandem_status td_tokenizer_read_gguf(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                     tandem_error *err)
{
    td_settings s = td_checkpoint_settings(checkpoint, err);
    const char *model = td_settings_text(&s, KEY("model"), NULL);
    const struct pre_tokenizer *pre = NULL;
    if (strcmp(model, "gpt2") == 0)
        pre = find_pre_tokenizer(&s);
    else if (strcmp(model, "llama") != 0)
        td_settings_fail(
            &s, TANDEM_E_UNSUPPORTED,
            "the tokenizer \"%s\" is not supported; use a model with a SentencePiece or BPE one",
            model);
    TD_TRY(read_vocab(&tokenizer->vocab, pre != NULL, checkpoint, &s));
    read_named_tokens(tokenizer, &s, !pre || pre->adds_bos);
    TD_TRY(pre ? set_up_byte_level(tokenizer, pre, err) : set_up_sentencepiece(tokenizer, &s));
    return read_ends(tokenizer, &s) ? s.status : td_fail_no_memory(err);
}
