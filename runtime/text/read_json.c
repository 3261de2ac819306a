/* A tokenizer from tokenizer.json: its vocabulary, merges and added tokens. */
#include "text/read_json.h"

#include <float.h>
#include <math.h>

#include "base/arith.h"
#include "formats/sniff.h"

static void out_of_memory(td_settings *s)
{
    td_settings_fail(s, TANDEM_E_NO_MEMORY, "out of host memory");
}

/* `spellings` is an object that gives each one's id, or Unigram's list. */
static uint32_t count_tokens(td_json_reader *r, json_t *spellings, const json_t *added)
{
    uint64_t count = json_array_size(spellings), id = 0;
    bool valid = json_object_size(spellings) > 0 || (count > 0 && count <= TD_MAX_TOKENS);
    const char *spelling;
    json_t *value;
    json_object_foreach (spellings, spelling, value) {
        valid = valid && td_json_whole(value, TD_MAX_TOKENS - 1, &id);
        count = TD_MAX(count, id + 1);
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        valid = valid && td_json_whole(json_object_get(json_array_get(added, i), "id"),
                                       TD_MAX_TOKENS - 1, &id);
        count = TD_MAX(count, id + 1);
    }
    if (!valid)
        td_settings_fail(&r->s, TANDEM_E_FORMAT,
                         "\"vocab\" and \"added_tokens\" must give each token an id below %u",
                         TD_MAX_TOKENS);
    return (uint32_t)count;
}

/* "left right", or ["left", "right"]. */
static bool read_pair(const json_t *rule, td_pair *out)
{
    if (json_is_string(rule))
        return td_pair_parse(json_string_value(rule), json_string_length(rule), out);
    const json_t *left = json_array_get(rule, 0), *right = json_array_get(rule, 1);
    *out = (td_pair){json_string_value(left), json_string_value(right), json_string_length(left),
                     json_string_length(right)};
    return out->left && out->right && json_array_size(rule) == 2;
}

static bool is_spelt(const json_t *spellings, td_pair pair)
{
    char both[2 * TD_MAX_TOKEN_BYTES + 1];
    if (pair.left_length + pair.right_length >= sizeof(both))
        return false;
    snprintf(both, sizeof(both), "%.*s%s", (int)pair.left_length, pair.left, pair.right);
    bool has_both = json_object_get(spellings, both) && json_object_get(spellings, pair.right);
    both[pair.left_length] = '\0';
    return has_both && json_object_get(spellings, both);
}

static void read_merges(td_json_reader *r, const json_t *merges, const json_t *spellings)
{
    td_vocab *vocab = &r->tokenizer->vocab;
    for (size_t i = 0; i < json_array_size(merges) && !r->s.status; i++) {
        uint32_t before = vocab->rule_count;
        td_pair pair;
        if (!read_pair(json_array_get(merges, i), &pair))
            td_settings_fail(&r->s, TANDEM_E_FORMAT, "entry %zu of \"merges\" is not a pair", i);
        else if (!td_vocab_add_rule(vocab, pair))
            out_of_memory(&r->s);
        else if (vocab->rule_count == before && !is_spelt(spellings, pair) &&
                 strncmp(pair.left, "#version", 8) != 0)
            td_settings_fail(&r->s, TANDEM_E_FORMAT,
                             "entry %zu of \"merges\" names a token that is not in \"vocab\"", i);
    }
}

/* Reads the object that the settings point at. */
static void read_added_token(td_settings *s, td_vocab *vocab, uint32_t id)
{
    const char *content = td_settings_text(s, "content", NULL);
    bool is_control = td_settings_flag(s, "special", false);
    if (!td_vocab_set(vocab, id, is_control ? TD_TOKEN_CONTROL : TD_TOKEN_ADDED, content,
                      strlen(content)))
        out_of_memory(s);
    td_token *token = &vocab->tokens[id];
    token->strips_left = td_settings_flag(s, "lstrip", false);
    token->strips_right = td_settings_flag(s, "rstrip", false);
    token->is_normalised = td_settings_flag(s, "normalized", !is_control);
    token->is_word = td_settings_flag(s, "single_word", false);
}

static void read_added_tokens(td_json_reader *r, const json_t *added)
{
    td_vocab *vocab = &r->tokenizer->vocab;
    for (size_t i = 0; i < json_array_size(added) && !r->s.status; i++) {
        r->s.object = json_array_get(added, i);
        read_added_token(&r->s, vocab,
                         td_settings_count(&r->s, "id", TD_REQUIRED, 0, vocab->count - 1));
    }
}

/* With WordPiece, `prefix` marks the tokens that go on with a word. Otherwise it is NULL. */
static bool set_token(td_vocab *vocab, uint32_t id, td_token_kind kind, const char *spelling,
                      const char *prefix)
{
    if (!prefix)
        return td_vocab_set(vocab, id, kind, spelling, strlen(spelling));
    bool goes_on = strncmp(spelling, prefix, strlen(prefix)) == 0 && spelling[strlen(prefix)];
    if (goes_on)
        spelling += strlen(prefix);
    return td_vocab_set_piece(vocab, id, !goes_on, spelling, strlen(spelling));
}

static void read_spellings(td_json_reader *r, json_t *spellings, td_token_kind kind,
                           const char *prefix)
{
    td_vocab *vocab = &r->tokenizer->vocab;
    const char *spelling;
    json_t *value;
    json_object_foreach (spellings, spelling, value) {
        uint32_t id = (uint32_t)json_number_value(value);
        if (vocab->tokens[id].kind != TD_TOKEN_UNUSED)
            td_settings_fail(&r->s, TANDEM_E_FORMAT, "\"vocab\" gives two tokens the id %u", id);
        else if (!set_token(vocab, id, kind, spelling, prefix))
            out_of_memory(&r->s);
    }
}

static void check_bpe(td_json_reader *r)
{
    if (*td_settings_text(&r->s, "continuing_subword_prefix", "") ||
        *td_settings_text(&r->s, "end_of_word_suffix", ""))
        td_json_reader_refuse(r, "BPE option", "continuing_subword_prefix or end_of_word_suffix");
    if (json_number_value(json_object_get(r->s.object, "dropout")) != 0)
        td_json_reader_refuse(r, "BPE option", "dropout");
    if (!r->byte_level && !r->marks_spaces)
        td_json_reader_refuse(r, "tokenizer model", "BPE without ByteLevel or Metaspace");
}

/* False after a fault. */
static bool make_vocab(td_json_reader *r, uint32_t count, size_t rules)
{
    if (!r->s.status && !td_vocab_init(&r->tokenizer->vocab, r->byte_level, count, rules))
        out_of_memory(&r->s);
    return !r->s.status;
}

static int32_t unknown_token(td_json_reader *r, const json_t *spellings)
{
    const json_t *id = json_object_get(spellings, td_settings_text(&r->s, "unk_token", ""));
    return id ? (int32_t)json_number_value(id) : TD_NO_TOKEN;
}

static void read_bpe(td_json_reader *r, const json_t *added)
{
    check_bpe(r);
    json_t *spellings = td_settings_nested(&r->s, "vocab", JSON_OBJECT);
    const json_t *merges = td_settings_nested(&r->s, "merges", JSON_ARRAY);
    uint32_t count = count_tokens(r, spellings, added);
    if (!merges)
        td_settings_fail(&r->s, TANDEM_E_FORMAT, "\"merges\" is missing");
    if (!make_vocab(r, count, json_array_size(merges)))
        return;

    r->tokenizer->merging = (td_merge_options){
        .whole_words = td_settings_flag(&r->s, "ignore_merges", false),
        .unknown = unknown_token(r, spellings),
        .fuse_unknown = td_settings_flag(&r->s, "fuse_unk", false),
    };
    read_spellings(
        r, spellings,
        td_settings_flag(&r->s, "byte_fallback", false) ? TD_TOKEN_BYTE : TD_TOKEN_NORMAL, NULL);
    read_added_tokens(r, added);
    read_merges(r, merges, spellings);
}

static void read_wordpiece(td_json_reader *r, const json_t *added)
{
    json_t *spellings = td_settings_nested(&r->s, "vocab", JSON_OBJECT);
    const char *prefix = td_settings_text(&r->s, "continuing_subword_prefix", "##");
    if (!*prefix || r->byte_level)
        td_json_reader_refuse(r, "tokenizer model", "WordPiece without a prefix, or on bytes");
    if (!make_vocab(r, count_tokens(r, spellings, added), 0))
        return;

    r->tokenizer->method = TD_WORDS_WORDPIECE;
    r->tokenizer->cutting = (td_piece_options){
        .unknown = unknown_token(r, spellings),
        .longest_word =
            td_settings_count(&r->s, "max_input_chars_per_word", TD_LONGEST_WORD, 1, UINT32_MAX),
    };
    if (r->tokenizer->cutting.unknown == TD_NO_TOKEN)
        td_settings_fail(&r->s, TANDEM_E_FORMAT, "\"unk_token\" must be a token of \"vocab\"");
    read_spellings(r, spellings, TD_TOKEN_NORMAL, prefix);
    read_added_tokens(r, added);
}

static void read_unigram(td_json_reader *r, const json_t *added)
{
    td_vocab *vocab = &r->tokenizer->vocab;
    json_t *entries = td_settings_nested(&r->s, "vocab", JSON_ARRAY);
    if (td_settings_flag(&r->s, "byte_fallback", false) || r->byte_level)
        td_json_reader_refuse(r, "tokenizer model", "Unigram on bytes");
    if (!make_vocab(r, count_tokens(r, entries, added), 0))
        return;

    for (uint32_t id = 0; id < json_array_size(entries) && !r->s.status; id++) {
        const json_t *spelling = json_array_get(json_array_get(entries, id), 0);
        const json_t *score = json_array_get(json_array_get(entries, id), 1);
        if (!json_is_string(spelling) || !json_is_number(score) ||
            fabs(json_number_value(score)) > FLT_MAX)
            td_settings_fail(&r->s, TANDEM_E_FORMAT,
                             "entry %u of \"vocab\" is not a spelling and a score", id);
        else if (!td_vocab_set(vocab, id, TD_TOKEN_NORMAL, json_string_value(spelling),
                               json_string_length(spelling)))
            out_of_memory(&r->s);
        else
            vocab->tokens[id].score = (float)json_number_value(score);
    }
    r->tokenizer->method = TD_WORDS_UNIGRAM;
    r->tokenizer->cutting = (td_piece_options){
        .unknown = (int32_t)td_settings_count(&r->s, "unk_id", TD_REQUIRED, 0, vocab->count - 1),
        .unknown_score = td_unknown_score(vocab),
    };
    read_added_tokens(r, added);
}

/* The first files that `tokenizers` wrote do not name the model. */
static const char *implied_model(const td_settings *s)
{
    if (td_settings_has(s, "unk_id"))
        return "Unigram";
    return td_settings_has(s, "max_input_chars_per_word") ? "WordPiece" : "BPE";
}

static void read_model(td_json_reader *r, const json_t *root)
{
    r->s.object = root;
    const json_t *added = td_settings_nested(&r->s, "added_tokens", JSON_ARRAY);
    r->s.object = td_settings_nested(&r->s, "model", JSON_OBJECT);
    const char *type = td_settings_text(&r->s, "type", implied_model(&r->s));
    if (strcmp(type, "BPE") == 0)
        read_bpe(r, added);
    else if (strcmp(type, "WordPiece") == 0)
        read_wordpiece(r, added);
    else if (strcmp(type, "Unigram") == 0)
        read_unigram(r, added);
    else
        td_settings_fail(&r->s, TANDEM_E_UNSUPPORTED,
                         "the tokenizer model \"%s\" is not supported; use a model with a BPE, "
                         "WordPiece or Unigram tokenizer",
                         type);
}

tandem_status td_tokenizer_read_json(td_tokenizer *tokenizer, const char *path, tandem_error *err)
{
    json_t *root;
    TD_TRY(td_json_load(path, &root, err));
    td_json_reader r = {.s = {.object = root, .path = path, .err = err}, .tokenizer = tokenizer};
    const char *version = td_settings_text(&r.s, "version", "1.0");
    if (strcmp(version, "1.0") != 0)
        td_settings_fail(&r.s, TANDEM_E_UNSUPPORTED, "its format, version %.20s, is " TD_NEWER,
                         version);
    td_json_read_steps_before(&r, root);
    read_model(&r, root);
    td_json_read_steps_after(&r, root);
    json_decref(root);
    return r.s.status;
}

/* TD_MAX_TOKENS unless the key is an id. */
static uint32_t id_of_key(const char *key)
{
    char *end;
    unsigned long id = strtoul(key, &end, 10);
    return end == key || *end ? TD_MAX_TOKENS : (uint32_t)TD_MIN(id, TD_MAX_TOKENS);
}

tandem_status td_tokenizer_read_added(td_tokenizer *tokenizer, td_settings config)
{
    json_t *added = td_settings_nested(&config, "added_tokens_decoder", JSON_OBJECT), *token;
    const char *key;
    uint32_t count = 0;
    json_object_foreach (added, key, token)
        count = TD_MAX(count, id_of_key(key) + 1);
    if (count > TD_MAX_TOKENS)
        td_settings_fail(&config, TANDEM_E_FORMAT,
                         "the keys of \"added_tokens_decoder\" must be ids below %u",
                         TD_MAX_TOKENS);
    else if (!td_vocab_grow(&tokenizer->vocab, count))
        out_of_memory(&config);

    json_object_foreach (added, key, token) {
        config.object = token;
        if (!config.status && tokenizer->vocab.tokens[id_of_key(key)].kind <= TD_TOKEN_NORMAL)
            read_added_token(&config, &tokenizer->vocab, id_of_key(key));
    }
    return config.status;
}
