/* A tokenizer from GGUF metadata. */
#include <math.h>

#include "base/arith.h"
#include "formats/gguf.h"
#include "formats/sniff.h"
#include "text/bert_steps.h"
#include "text/pre_tokenizers.h"
#include "text/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name

/* What "tokenizer.ggml.model" may be. */
typedef enum model {
    BYTE_LEVEL,    /* merge rules, on bytes */
    SENTENCEPIECE, /* scores, on characters, with U+2581 for a space */
    GEMMA4,        /* merge rules, on the same characters */
    WORDPIECE,     /* U+2581 starts each token that starts a word */
    UNIGRAM,
} model;

static model read_model(td_settings *s)
{
    const char *name = td_settings_text(s, KEY("model"), NULL);
    if (strcmp(name, "gpt2") == 0)
        return BYTE_LEVEL;
    if (strcmp(name, "gemma4") == 0)
        return GEMMA4;
    if (strcmp(name, "bert") == 0)
        return WORDPIECE;
    if (strcmp(name, "t5") == 0)
        return UNIGRAM;
    if (strcmp(name, "llama") != 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "the tokenizer \"%s\" is not supported; use a model with a BPE, WordPiece "
                         "or Unigram one",
                         name);
    return SENTENCEPIECE;
}

static const td_pre_tokenizer *find_pre_tokenizer(td_settings *s)
{
    const char *name = td_settings_text(s, KEY("pre"), "default");
    const td_pre_tokenizer *pre = td_pre_tokenizer_find(name);
    if (strcmp(name, "default") == 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is missing or \"default\", so the file does not say how text is "
                         "split; use a newer GGUF, or the model's Hugging Face folder",
                         KEY("pre"));
    if (!pre)
        td_settings_fail(
            s, TANDEM_E_UNSUPPORTED,
            "the pre-tokenizer \"%s\" is not supported; use the model's Hugging Face folder", name);
    return pre;
}

static tandem_status set_up_byte_level(td_tokenizer *tokenizer, const td_pre_tokenizer *pre,
                                       td_settings *s)
{
    tokenizer->merging.whole_words = pre->whole_words;
    for (size_t i = 0; i < TD_COUNT(pre->patterns) && pre->patterns[i]; i++)
        TD_TRY(td_splitter_add_pattern(&tokenizer->splitter, pre->patterns[i], TD_SPLIT_ISOLATED,
                                       s->err));
    if (!td_settings_flag(s, KEY("normalizer.nfc"), pre->composes))
        return TANDEM_OK;
    td_edit compose = {.kind = TD_EDIT_CONVERT, .form = TD_FORM_NFC};
    return td_normaliser_add(&tokenizer->normaliser, compose, s->err);
}

/* Its converter marks these as plain added tokens, to have them printed. A message's text could
 * then forge a tool's result, so they become the control tokens that the original model has. */
static void restore_gemma4_controls(td_vocab *vocab)
{
    static const char *const spellings[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                            "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                            "<|\"|>"};
    for (size_t i = 0; i < TD_COUNT(spellings); i++) {
        int32_t id = td_vocab_find_special(vocab, spellings[i]);
        if (id != TD_NO_TOKEN)
            vocab->tokens[id].kind = TD_TOKEN_CONTROL;
    }
}

static tandem_status set_up_gemma4(td_tokenizer *tokenizer, td_settings *s)
{
    tokenizer->merging = (td_merge_options){.unknown = tokenizer->unknown, .fuse_unknown = true};
    tokenizer->first = tokenizer->bos; /* which its first GGUFs wrongly leave out */
    restore_gemma4_controls(&tokenizer->vocab);
    const char *key = KEY("metaspace.prepend_scheme");
    if (strcmp(td_settings_text(s, key, "never"), "never") != 0)
        td_settings_fail(s, TANDEM_E_UNSUPPORTED,
                         "\"%s\" is not supported; use the model's Hugging Face folder", key);
    return td_splitter_add(&tokenizer->splitter, (td_split_step){.marks_spaces = true}, s->err);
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

static bool set_token(td_vocab *vocab, model form, uint32_t id, td_token_kind kind,
                      const char *spelling, size_t length)
{
    if (form == WORDPIECE && kind != TD_TOKEN_CONTROL && kind != TD_TOKEN_UNUSED) {
        size_t mark = length > 3 && memcmp(spelling, TD_SPACE_MARK, 3) == 0 ? 3 : 0;
        if (kind == TD_TOKEN_ADDED)
            return td_vocab_set(vocab, id, kind, spelling + mark, length - mark);
        return td_vocab_set_piece(vocab, id, mark > 0, spelling + mark, length - mark);
    }
    /* One that is spelt with U+2581 is not found in text, where that is still a space. */
    if (kind == TD_TOKEN_ADDED && form != BYTE_LEVEL &&
        !td_vocab_set(vocab, id, TD_TOKEN_NORMAL, spelling, length))
        return false;
    return td_vocab_set(vocab, id, kind, spelling, length);
}

static tandem_status read_vocab(td_vocab *vocab, model form, const td_checkpoint *checkpoint,
                                td_settings *s)
{
    bool by_score = form == SENTENCEPIECE || form == UNIGRAM;
    bool by_rules = form == BYTE_LEVEL || form == GEMMA4;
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
    if ((scores.count || by_score) && scores.count != tokens.count)
        td_settings_fail(s, TANDEM_E_FORMAT,
                         "\"" KEY("scores") "\" must have an entry for each token");
    if (by_rules && !td_settings_has(s, KEY("merges")))
        td_settings_fail(s, TANDEM_E_FORMAT, "\"" KEY("merges") "\" is missing");
    TD_TRY(s->status);

    size_t length, rules = by_rules ? merges.count : 0;
    bool stored = td_vocab_init(vocab, form == BYTE_LEVEL, (uint32_t)tokens.count, rules);
    for (uint32_t id = 0; stored && id < tokens.count; id++) {
        const char *spelling = td_gguf_next_string(&tokens, &length);
        td_token_kind kind = types.count ? next_kind(&types, id, s) : TD_TOKEN_BYTE;
        stored = set_token(vocab, form, id, kind, spelling, length);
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

/* `has_defaults` gives the ids that SentencePiece does to those that are not named. */
static void read_named_tokens(td_tokenizer *tokenizer, td_settings *s, bool has_defaults,
                              bool adds_bos)
{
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

static int32_t require_token(td_settings *s, int32_t id, const char *key)
{
    if (id == TD_NO_TOKEN)
        td_settings_fail(s, TANDEM_E_FORMAT, "\"%s\" is missing", key);
    return id;
}

/* A text always has its two marks. The ids that are not named are those of BERT's own vocabulary.
 */
static tandem_status set_up_wordpiece(td_tokenizer *tokenizer, td_settings *s)
{
    enum {
        BERT_UNKNOWN = 100,
        BERT_FIRST = 101,
        BERT_SEPARATOR = 102
    };
    int32_t unknown = read_id(tokenizer, s, KEY("unknown_token_id"), BERT_UNKNOWN);
    tokenizer->method = TD_WORDS_WORDPIECE;
    tokenizer->cutting = (td_piece_options){require_token(s, unknown, KEY("unknown_token_id")),
                                            .longest_word = TD_LONGEST_WORD};
    tokenizer->first = read_id(tokenizer, s, KEY("cls_token_id"),
                               read_id(tokenizer, s, KEY("bos_token_id"), BERT_FIRST));
    tokenizer->last = read_id(tokenizer, s, KEY("seperator_token_id"), BERT_SEPARATOR);
    tokenizer->pair =
        td_usual_pair_form(require_token(s, tokenizer->last, KEY("seperator_token_id")), false);

    td_bert_edits edits = {.cleans = true,
                           .parts_ideograms = true,
                           .lowercases = td_settings_flag(s, KEY("normalizer.lowercase"), true)};
    edits.strips_accents = td_settings_flag(s, KEY("normalizer.strip_accents"), edits.lowercases);
    TD_TRY(td_add_bert_edits(&tokenizer->normaliser, edits, s->err));
    return td_add_bert_splits(&tokenizer->splitter, s->err);
}

static tandem_status set_up_unigram(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                    td_settings *s)
{
    tokenizer->method = TD_WORDS_UNIGRAM;
    tokenizer->cutting =
        (td_piece_options){require_token(s, tokenizer->unknown, KEY("unknown_token_id")),
                           .unknown_score = td_unknown_score(&tokenizer->vocab)};
    td_gguf_array table =
        td_gguf_find_array(checkpoint, s, KEY("precompiled_charsmap"), TD_GGUF_U8);
    if (table.count) {
        td_edit edit = {.kind = TD_EDIT_MAP};
        tandem_error why;
        tandem_status status = td_charsmap_create(table.next, table.count, &edit.map, &why);
        if (status)
            td_settings_fail(s, status, "%s", why.message);
        TD_TRY(td_normaliser_add(&tokenizer->normaliser, edit, s->err));
    }
    if (td_settings_flag(s, KEY("remove_extra_whitespaces"), false)) {
        const td_edit one_space = {.kind = TD_EDIT_REPLACE, .text = " "};
        const td_edit strip = {.kind = TD_EDIT_STRIP, .left = true, .right = true};
        TD_TRY(
            td_normaliser_add_pattern(&tokenizer->normaliser, one_space, TD_PATTERN_SPACE, s->err));
        TD_TRY(td_normaliser_add(&tokenizer->normaliser, strip, s->err));
    }
    td_split_step mark = {.marks_spaces = true};
    if (td_settings_flag(s, KEY("add_space_prefix"), true))
        mark.prefix = TD_PREFIX_ALWAYS;
    TD_TRY(td_splitter_add(&tokenizer->splitter, mark, s->err));
    return td_splitter_add_pattern(&tokenizer->splitter, TD_SPACE_MARK, TD_SPLIT_WITH_NEXT, s->err);
}

tandem_status td_tokenizer_read_gguf(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                     tandem_error *err)
{
    td_settings s = td_checkpoint_settings(checkpoint, err);
    model form = read_model(&s);
    const td_pre_tokenizer *pre = form == BYTE_LEVEL ? find_pre_tokenizer(&s) : NULL;
    TD_TRY(read_vocab(&tokenizer->vocab, form, checkpoint, &s));
    read_named_tokens(tokenizer, &s, form == SENTENCEPIECE, !pre || pre->adds_bos);
    if (tokenizer->last !=
        TD_NO_TOKEN) /* of the models with such a mark, only RoBERTa's take pairs */
        tokenizer->pair = td_usual_pair_form(tokenizer->last, true);
    if (pre)
        TD_TRY(set_up_byte_level(tokenizer, pre, &s));
    else if (form == WORDPIECE)
        TD_TRY(set_up_wordpiece(tokenizer, &s));
    else if (form == UNIGRAM)
        TD_TRY(set_up_unigram(tokenizer, checkpoint, &s));
    else if (form == GEMMA4)
        TD_TRY(set_up_gemma4(tokenizer, &s));
    else
        TD_TRY(set_up_sentencepiece(tokenizer, &s));
    return read_ends(tokenizer, &s) ? s.status : td_fail_no_memory(err);
}
