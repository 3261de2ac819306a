/* A tokenizer from tokenizer.json. A step that is not implemented is refused by name. */
#include "base/arith.h"
#include "text/tokenizer.h"

typedef struct reader {
    td_settings s; /* pointed at each step in turn */
    td_tokenizer *tokenizer;
    bool byte_level, marks_spaces;
} reader;

typedef void step_fn(reader *r, const char *type);

static bool is(const char *a, const char *b)
{
    return a && strcmp(a, b) == 0;
}

static void refuse(reader *r, const char *what, const char *name)
{
    td_settings_fail(&r->s, TANDEM_E_UNSUPPORTED,
                     "the %s \"%s\" is not supported; use a model with a SentencePiece or "
                     "byte-level BPE tokenizer",
                     what, name);
}

static void out_of_memory(reader *r)
{
    td_settings_fail(&r->s, TANDEM_E_NO_MEMORY, "out of host memory");
}

/* A section is null, one step, or a Sequence of steps under `list_key`. */
static void read_section(reader *r, const json_t *root, const char *key, const char *list_key,
                         step_fn *read_step)
{
    r->s.object = root;
    r->s.object = td_settings_nested(&r->s, key, JSON_OBJECT);
    if (!r->s.object)
        return;
    const char *type = td_settings_text(&r->s, "type", NULL);
    if (!is(type, "Sequence")) {
        read_step(r, type);
        return;
    }
    const json_t *steps = td_settings_nested(&r->s, list_key, JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        r->s.object = json_array_get(steps, i);
        read_step(r, td_settings_text(&r->s, "type", NULL));
    }
}

static const char *pattern_of(const reader *r, const char *kind)
{
    return json_string_value(json_object_get(json_object_get(r->s.object, "pattern"), kind));
}

static void read_normaliser(reader *r, const char *type)
{
    if (is(type, "Prepend") && is(td_settings_text(&r->s, "prepend", NULL), TD_SPACE_MARK))
        r->tokenizer->prefix = TD_PREFIX_ALWAYS;
    else if (is(type, "Replace") && is(pattern_of(r, "String"), " ") &&
             is(td_settings_text(&r->s, "content", NULL), TD_SPACE_MARK))
        r->marks_spaces = true;
    else
        refuse(r, "normaliser", type);
}

static void add_pattern(reader *r, const char *pattern)
{
    tandem_error why;
    tandem_status status = td_splitter_add(&r->tokenizer->splitter, pattern, &why);
    if (status)
        td_settings_fail(&r->s, status, "%s", why.message);
}

static void read_metaspace(reader *r)
{
    const char *scheme = td_settings_text(&r->s, "prepend_scheme", "always");
    if (!is(td_settings_text(&r->s, "replacement", NULL), TD_SPACE_MARK) ||
        r->tokenizer->splitter.count)
        refuse(r, "form of pre-tokenizer", "Metaspace");
    if (r->tokenizer->prefix == TD_PREFIX_NEVER &&
        td_settings_flag(&r->s, "add_prefix_space", true) && !is(scheme, "never"))
        r->tokenizer->prefix =
            is(scheme, "first") ? TD_PREFIX_IF_MISSING_AT_START : TD_PREFIX_IF_MISSING;
    if (td_settings_flag(&r->s, "split", true))
        add_pattern(r, " [^ ]*");
    r->marks_spaces = true;
}

static void read_byte_level(reader *r)
{
    if (td_settings_flag(&r->s, "add_prefix_space", true)) {
        if (r->tokenizer->splitter.count) /* it would put a space before every piece */
            refuse(r, "form of pre-tokenizer", "ByteLevel");
        r->tokenizer->prefix = TD_PREFIX_IF_MISSING;
    }
    if (td_settings_flag(&r->s, "use_regex", true))
        add_pattern(r, TD_PATTERN_GPT2);
    r->byte_level = true;
}

static void read_pre_tokenizer(reader *r, const char *type)
{
    /* After these two, a pattern would see spellings instead of text. */
    bool sees_text = !r->byte_level && !r->marks_spaces;
    if (is(type, "Metaspace") && !r->byte_level)
        read_metaspace(r);
    else if (is(type, "ByteLevel") && sees_text)
        read_byte_level(r);
    else if (is(type, "Digits") && !r->byte_level)
        add_pattern(r, td_settings_flag(&r->s, "individual_digits", false) ? TD_PATTERN_DIGIT
                                                                           : TD_PATTERN_DIGIT "+");
    else if (is(type, "Split") && sees_text && pattern_of(r, "Regex") &&
             is(td_settings_text(&r->s, "behavior", NULL), "Isolated"))
        add_pattern(r, pattern_of(r, "Regex"));
    else
        refuse(r, "pre-tokenizer", type);
}

static int32_t template_token(reader *r, const json_t *item)
{
    const char *name =
        json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
    const json_t *ids = json_object_get(
        json_object_get(json_object_get(r->s.object, "special_tokens"), name ? name : ""), "ids");
    uint64_t id;
    if (json_array_size(ids) == 1 &&
        td_json_whole(json_array_get(ids, 0), r->tokenizer->vocab.count - 1, &id))
        return (int32_t)id;
    refuse(r, "form of post-processor", "TemplateProcessing");
    return TD_NO_TOKEN;
}

static void read_post_processor(reader *r, const char *type)
{
    if (is(type, "ByteLevel")) /* it changes only offsets */
        return;
    const json_t *items = td_settings_nested(&r->s, "single", JSON_ARRAY);
    size_t text_at = json_object_get(json_array_get(items, 0), "Sequence") ? 0 : 1;
    if (!is(type, "TemplateProcessing") ||
        !json_object_get(json_array_get(items, text_at), "Sequence") ||
        json_array_size(items) > text_at + 2) {
        refuse(r, "post-processor", type);
        return;
    }
    if (text_at == 1)
        r->tokenizer->first = template_token(r, json_array_get(items, 0));
    if (json_array_size(items) > text_at + 1)
        r->tokenizer->last = template_token(r, json_array_get(items, text_at + 1));
}

static uint32_t count_tokens(reader *r, json_t *spellings, const json_t *added)
{
    uint64_t count = 0, id = 0;
    bool valid = json_object_size(spellings) > 0;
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

static void read_merges(reader *r, const json_t *merges)
{
    for (size_t i = 0; i < json_array_size(merges) && !r->s.status; i++) {
        const json_t *rule = json_array_get(merges, i), *left = json_array_get(rule, 0),
                     *right = json_array_get(rule, 1);
        bool stored = true, well_formed = json_is_string(left) && json_is_string(right);
        if (well_formed)
            stored = td_vocab_add_rule(&r->tokenizer->vocab, json_string_value(left),
                                       json_string_length(left), json_string_value(right),
                                       json_string_length(right));
        else if (json_is_string(rule))
            stored = td_vocab_add_joined_rule(&r->tokenizer->vocab, json_string_value(rule),
                                              json_string_length(rule), &well_formed);
        if (!stored)
            out_of_memory(r);
        if (!well_formed)
            td_settings_fail(&r->s, TANDEM_E_FORMAT, "entry %zu of \"merges\" is not a pair", i);
    }
}

static void read_added_tokens(reader *r, const json_t *added)
{
    td_vocab *vocab = &r->tokenizer->vocab;
    for (size_t i = 0; i < json_array_size(added) && !r->s.status; i++) {
        r->s.object = json_array_get(added, i);
        uint32_t id = td_settings_count(&r->s, "id", TD_REQUIRED, 0, vocab->count - 1);
        const char *content = td_settings_text(&r->s, "content", NULL);
        if (td_settings_flag(&r->s, "single_word", false))
            refuse(r, "single_word token", content);
        td_token_kind kind =
            td_settings_flag(&r->s, "special", false) ? TD_TOKEN_CONTROL : TD_TOKEN_ADDED;
        if (!td_vocab_set(vocab, id, kind, content, strlen(content)))
            out_of_memory(r);
        vocab->tokens[id].strips_left = td_settings_flag(&r->s, "lstrip", false);
        vocab->tokens[id].strips_right = td_settings_flag(&r->s, "rstrip", false);
    }
}

static void check_model(reader *r)
{
    const char *type = td_settings_text(&r->s, "type", "BPE");
    if (!is(type, "BPE"))
        refuse(r, "tokenizer model", type);
    if (*td_settings_text(&r->s, "continuing_subword_prefix", "") ||
        *td_settings_text(&r->s, "end_of_word_suffix", ""))
        refuse(r, "BPE option", "continuing_subword_prefix or end_of_word_suffix");
    if (!r->byte_level && !r->marks_spaces)
        refuse(r, "tokenizer model", "BPE without ByteLevel or Metaspace");
}

static void read_model(reader *r, const json_t *root)
{
    td_tokenizer *tokenizer = r->tokenizer;
    r->s.object = root;
    const json_t *added = td_settings_nested(&r->s, "added_tokens", JSON_ARRAY);
    r->s.object = td_settings_nested(&r->s, "model", JSON_OBJECT);
    check_model(r);
    json_t *spellings = td_settings_nested(&r->s, "vocab", JSON_OBJECT), *id;
    const json_t *merges = td_settings_nested(&r->s, "merges", JSON_ARRAY);
    uint32_t count = count_tokens(r, spellings, added);
    if (!r->s.status &&
        !td_vocab_init(&tokenizer->vocab, r->byte_level, count, json_array_size(merges)))
        out_of_memory(r);

    td_token_kind kind =
        td_settings_flag(&r->s, "byte_fallback", false) ? TD_TOKEN_BYTE : TD_TOKEN_NORMAL;
    const char *spelling;
    json_object_foreach (spellings, spelling, id) {
        if (!r->s.status && !td_vocab_set(&tokenizer->vocab, (uint32_t)json_number_value(id), kind,
                                          spelling, strlen(spelling)))
            out_of_memory(r);
    }
    read_merges(r, merges);

    id = json_object_get(spellings, td_settings_text(&r->s, "unk_token", ""));
    tokenizer->merging.unknown = id && !r->s.status ? (int32_t)json_number_value(id) : TD_NO_TOKEN;
    tokenizer->merging.fuse_unknown = td_settings_flag(&r->s, "fuse_unk", false);
    tokenizer->merging.whole_words = td_settings_flag(&r->s, "ignore_merges", false);
    read_added_tokens(r, added);
}

tandem_status td_tokenizer_read_json(td_tokenizer *tokenizer, const char *path, tandem_error *err)
{
    json_t *root;
    TD_TRY(td_json_load(path, &root, err));
    reader r = {.s = {.path = path, .err = err}, .tokenizer = tokenizer};
    read_section(&r, root, "normalizer", "normalizers", read_normaliser);
    read_section(&r, root, "pre_tokenizer", "pretokenizers", read_pre_tokenizer);
    read_model(&r, root);
    if (!r.s.status)
        read_section(&r, root, "post_processor", "processors", read_post_processor);
    json_decref(root);
    return r.s.status;
}
