/* The steps of tokenizer.json around its model. One that is not implemented is refused by name. */
#include "base/arith.h"
#include "text/bert_steps.h"
#include "text/read_json.h"

#define MAX_NESTING 4U

typedef void step_fn(td_json_reader *r, const char *type);

static bool is(const char *a, const char *b)
{
    return a && strcmp(a, b) == 0;
}

/* `count` if it is not there. */
static size_t index_of(const char *name, const char *const *names, size_t count)
{
    size_t index = 0;
    while (index < count && !is(name, names[index]))
        index++;
    return index;
}

void td_json_reader_refuse(td_json_reader *r, const char *what, const char *name)
{
    td_settings_fail(&r->s, TANDEM_E_UNSUPPORTED,
                     "the %s \"%s\" is not supported by this version of Tandem; try a later one, "
                     "or a GGUF conversion of the model",
                     what, name);
}

/* Records a failure that does not name the file yet. */
static void record(td_json_reader *r, tandem_status status, const tandem_error *why)
{
    if (status)
        td_settings_fail(&r->s, status, "%s", why->message);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_NESTING deep */
static void read_steps(td_json_reader *r, const char *list_key, step_fn *read_step, unsigned depth)
{
    const char *type = td_settings_text(&r->s, "type", NULL);
    if (!is(type, "Sequence") || depth == MAX_NESTING) {
        read_step(r, type);
        return;
    }
    const json_t *steps = td_settings_nested(&r->s, list_key, JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(steps) && !r->s.status; i++) {
        r->s.object = json_array_get(steps, i);
        read_steps(r, list_key, read_step, depth + 1);
    }
}

/* A section is null, one step, or a Sequence of steps under `list_key`. */
static void read_section(td_json_reader *r, const json_t *root, const char *key,
                         const char *list_key, step_fn *read_step)
{
    r->s.object = root;
    r->s.object = td_settings_nested(&r->s, key, JSON_OBJECT);
    if (r->s.object && !r->s.status)
        read_steps(r, list_key, read_step, 0);
}

static const char *pattern_text(const td_json_reader *r, const char *kind)
{
    return json_string_value(json_object_get(json_object_get(r->s.object, "pattern"), kind));
}

/* NULL after a fault. */
static td_pattern *read_pattern(td_json_reader *r)
{
    const char *literal = pattern_text(r, "String"), *expression = pattern_text(r, "Regex");
    td_pattern *pattern = NULL;
    tandem_error why;
    if (literal || expression)
        record(r, td_pattern_create(literal ? literal : expression, literal, &pattern, &why), &why);
    else
        td_settings_fail(&r->s, TANDEM_E_FORMAT, "\"pattern\" must hold a String or a Regex");
    return pattern;
}

static void read_edit_text(td_json_reader *r, const char *key, td_edit *edit)
{
    const char *text = td_settings_text(&r->s, key, NULL);
    if (snprintf(edit->text, sizeof(edit->text), "%s", text) >= (int)sizeof(edit->text))
        td_settings_fail(&r->s, TANDEM_E_UNSUPPORTED,
                         "a normaliser's \"%s\" of over %zu bytes is not supported", key,
                         sizeof(edit->text) - 1);
}

static void read_bert_normaliser(td_json_reader *r)
{
    td_bert_edits edits = {.cleans = td_settings_flag(&r->s, "clean_text", true),
                           .parts_ideograms = td_settings_flag(&r->s, "handle_chinese_chars", true),
                           .lowercases = td_settings_flag(&r->s, "lowercase", true)};
    edits.strips_accents = td_settings_flag(&r->s, "strip_accents", edits.lowercases);
    tandem_error why;
    record(r, td_add_bert_edits(&r->tokenizer->normaliser, edits, &why), &why);
}

static void read_edit(td_json_reader *r, const char *type)
{
    static const char *const forms[] = {
        [TD_FORM_NFC] = "NFC",
        [TD_FORM_NFD] = "NFD",
        [TD_FORM_NFKC] = "NFKC",
        [TD_FORM_NFKD] = "NFKD",
        [TD_FORM_LOWERCASE] = "Lowercase",
    };
    size_t form = index_of(type, forms, TD_COUNT(forms));
    td_edit edit = {.kind = TD_EDIT_CONVERT};
    tandem_error why;
    if (form < TD_COUNT(forms)) {
        edit.form = (td_unicode_form)form;
    } else if (is(type, "Prepend")) {
        edit.kind = TD_EDIT_PREPEND;
        read_edit_text(r, "prepend", &edit);
    } else if (is(type, "Replace")) {
        edit = (td_edit){.kind = TD_EDIT_REPLACE, .pattern = read_pattern(r)};
        read_edit_text(r, "content", &edit);
        r->marks_spaces |= is(edit.text, TD_SPACE_MARK);
    } else if (is(type, "Strip")) {
        edit = (td_edit){.kind = TD_EDIT_STRIP,
                         .left = td_settings_flag(&r->s, "strip_left", true),
                         .right = td_settings_flag(&r->s, "strip_right", true)};
    } else if (is(type, "StripAccents")) {
        edit.kind = TD_EDIT_REPLACE;
        record(r, td_pattern_create("\\p{M}", false, &edit.pattern, &why), &why);
    } else if (is(type, "Precompiled")) {
        const char *table = td_settings_text(&r->s, "precompiled_charsmap", NULL);
        edit.kind = TD_EDIT_MAP;
        record(r, td_charsmap_from_base64(table, &edit.map, &why), &why);
    } else {
        td_json_reader_refuse(r, "normaliser", type);
    }
    record(r, td_normaliser_add(&r->tokenizer->normaliser, edit, &why), &why);
}

static void read_normaliser(td_json_reader *r, const char *type)
{
    if (is(type, "BertNormalizer"))
        read_bert_normaliser(r);
    else
        read_edit(r, type);
}

static void add_step(td_json_reader *r, td_split_step step)
{
    tandem_error why;
    record(r, td_splitter_add(&r->tokenizer->splitter, step, &why), &why);
}

static void add_pattern(td_json_reader *r, const char *expression, td_split_mode mode)
{
    tandem_error why;
    record(r, td_splitter_add_pattern(&r->tokenizer->splitter, expression, mode, &why), &why);
}

static td_split_mode read_mode(td_json_reader *r)
{
    static const char *const modes[] = {
        [TD_SPLIT_ISOLATED] = "Isolated",
        [TD_SPLIT_REMOVED] = "Removed",
        [TD_SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
        [TD_SPLIT_WITH_NEXT] = "MergedWithNext",
        [TD_SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const char *name = td_settings_text(&r->s, "behavior", "Isolated");
    size_t mode = index_of(name, modes, TD_COUNT(modes));
    if (mode == TD_COUNT(modes))
        td_json_reader_refuse(r, "way of splitting", name);
    return (td_split_mode)(mode % TD_COUNT(modes));
}

static void read_metaspace(td_json_reader *r)
{
    static const char *const schemes[] = {
        [TD_PREFIX_NEVER] = "never", [TD_PREFIX_FIRST] = "first", [TD_PREFIX_ALWAYS] = "always"};
    const char *name = td_settings_text(&r->s, "prepend_scheme", "always");
    const char *mark = td_settings_text(&r->s, "replacement", NULL);
    size_t scheme = index_of(name, schemes, TD_COUNT(schemes));
    if (scheme == TD_COUNT(schemes))
        td_json_reader_refuse(r, "prepend_scheme", name);
    if (!is(mark, TD_SPACE_MARK))
        td_json_reader_refuse(r, "Metaspace replacement", mark);
    if (!td_settings_flag(&r->s, "add_prefix_space", true) || r->s.status)
        scheme = TD_PREFIX_NEVER;
    add_step(r, (td_split_step){.prefix = (td_space_prefix)scheme, .marks_spaces = true});
    if (td_settings_flag(&r->s, "split", true))
        add_pattern(r, TD_SPACE_MARK, TD_SPLIT_WITH_NEXT);
    r->marks_spaces = true;
}

static void read_byte_level(td_json_reader *r)
{
    if (td_settings_flag(&r->s, "add_prefix_space", true))
        add_step(r, (td_split_step){.prefix = TD_PREFIX_ALWAYS});
    if (td_settings_flag(&r->s, "use_regex", true))
        add_pattern(r, TD_PATTERN_GPT2, TD_SPLIT_ISOLATED);
    r->byte_level = true;
}

static void read_pre_tokenizer(td_json_reader *r, const char *type)
{
    tandem_error why;
    if (r->byte_level) /* it would see the letters that stand for bytes, instead of text */
        td_json_reader_refuse(r, "pre-tokenizer after ByteLevel", type);
    else if (is(type, "Metaspace"))
        read_metaspace(r);
    else if (is(type, "ByteLevel"))
        read_byte_level(r);
    else if (is(type, "Digits"))
        add_pattern(r, TD_PATTERN_DIGIT,
                    td_settings_flag(&r->s, "individual_digits", false) ? TD_SPLIT_ISOLATED
                                                                        : TD_SPLIT_CONTIGUOUS);
    else if (is(type, "Punctuation"))
        add_pattern(r, TD_PATTERN_PUNCTUATION, read_mode(r));
    else if (is(type, "WhitespaceSplit"))
        add_pattern(r, TD_PATTERN_SPACE, TD_SPLIT_REMOVED);
    else if (is(type, "BertPreTokenizer"))
        record(r, td_add_bert_splits(&r->tokenizer->splitter, &why), &why);
    else if (is(type, "Split"))
        add_step(r, (td_split_step){.pattern = read_pattern(r),
                                    .mode = read_mode(r),
                                    .inverted = td_settings_flag(&r->s, "invert", false)});
    else
        td_json_reader_refuse(r, "pre-tokenizer", type);
}

void td_json_read_steps_before(td_json_reader *r, const json_t *root)
{
    read_section(r, root, "normalizer", "normalizers", read_normaliser);
    read_section(r, root, "pre_tokenizer", "pretokenizers", read_pre_tokenizer);
}

/* TD_NO_TOKEN unless it is an id of the vocabulary. */
static int32_t id_of(const td_json_reader *r, const json_t *value)
{
    uint64_t id;
    return td_json_whole(value, r->tokenizer->vocab.count - 1, &id) ? (int32_t)id : TD_NO_TOKEN;
}

/* TD_NO_TOKEN unless a template's item stands for one token. */
static int32_t item_token(const td_json_reader *r, const json_t *item)
{
    const char *name =
        json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
    const json_t *ids = json_object_get(
        json_object_get(json_object_get(r->s.object, "special_tokens"), name ? name : ""), "ids");
    return json_array_size(ids) == 1 ? id_of(r, json_array_get(ids, 0)) : TD_NO_TOKEN;
}

static int32_t template_token(td_json_reader *r, const json_t *item)
{
    int32_t id = item_token(r, item);
    if (id == TD_NO_TOKEN)
        td_json_reader_refuse(r, "form of post-processor", "TemplateProcessing");
    return id;
}

/* Only a reranker needs pairs, so a template of another shape is no fault here. */
static void read_pair_template(td_json_reader *r, const json_t *items)
{
    td_tokenizer *tokenizer = r->tokenizer;
    td_pair_form pair = {0};
    size_t at = 2;
    for (; pair.joint_count < TD_COUNT(pair.joint); pair.joint_count++, at++) {
        pair.joint[pair.joint_count] = item_token(r, json_array_get(items, at));
        if (pair.joint[pair.joint_count] == TD_NO_TOKEN)
            break;
    }
    const json_t *second = json_object_get(json_array_get(items, at), "Sequence");
    uint64_t type;
    if (json_array_size(items) != at + 2 ||
        item_token(r, json_array_get(items, 0)) != tokenizer->first ||
        item_token(r, json_array_get(items, at + 1)) != tokenizer->last ||
        !is(json_string_value(json_object_get(second, "id")), "B") ||
        !td_json_whole(json_object_get(second, "type_id"), INT32_MAX, &type))
        return;
    pair.second_type = (uint32_t)type;
    tokenizer->pair = pair;
}

static void read_template(td_json_reader *r)
{
    const json_t *items = td_settings_nested(&r->s, "single", JSON_ARRAY);
    size_t text_at = json_object_get(json_array_get(items, 0), "Sequence") ? 0 : 1;
    if (!json_object_get(json_array_get(items, text_at), "Sequence") ||
        json_array_size(items) > text_at + 2) {
        td_json_reader_refuse(r, "post-processor", "TemplateProcessing");
        return;
    }
    if (text_at == 1)
        r->tokenizer->first = template_token(r, json_array_get(items, 0));
    if (json_array_size(items) > text_at + 1)
        r->tokenizer->last = template_token(r, json_array_get(items, text_at + 1));
    read_pair_template(r, json_object_get(r->s.object, "pair"));
}

/* "cls" and "sep" are each a spelling and an id. */
static void read_fixed_template(td_json_reader *r, bool is_roberta)
{
    td_tokenizer *tokenizer = r->tokenizer;
    tokenizer->first = id_of(r, json_array_get(json_object_get(r->s.object, "cls"), 1));
    tokenizer->last = id_of(r, json_array_get(json_object_get(r->s.object, "sep"), 1));
    if (tokenizer->first == TD_NO_TOKEN || tokenizer->last == TD_NO_TOKEN)
        td_settings_fail(&r->s, TANDEM_E_FORMAT,
                         "\"cls\" and \"sep\" must each give a token of the vocabulary");
    tokenizer->pair = td_usual_pair_form(tokenizer->last, is_roberta);
}

static void read_post_processor(td_json_reader *r, const char *type)
{
    if (is(type, "TemplateProcessing"))
        read_template(r);
    else if (is(type, "BertProcessing") || is(type, "RobertaProcessing"))
        read_fixed_template(r, is(type, "RobertaProcessing"));
    else if (!is(type, "ByteLevel")) /* which changes only offsets */
        td_json_reader_refuse(r, "post-processor", type);
}

void td_json_read_steps_after(td_json_reader *r, const json_t *root)
{
    read_section(r, root, "post_processor", "processors", read_post_processor);
}
