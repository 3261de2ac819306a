/* Finding a chat template, and the tokens that it may name, among a model's files. */
#include "base/arith.h"
#include "base/bom.h"
#include "formats/sniff.h"
#include "text/chat.h"
#include "text/chat_builtin.h"

static td_chat_text without_mark(td_chat_text text)
{
    size_t mark = td_bom_bytes(text.source, text.size);
    return (td_chat_text){text.name, text.source + mark, text.size - mark};
}

static tandem_status add_calls(td_chat_template *slot, td_chat_text text, tandem_error *err)
{
    td_bytes longer = {0};
    tandem_status status =
        td_chat_add_calls(text.source, text.size, &longer) ? TANDEM_OK : td_fail_no_memory(err);
    if (!status && longer.size) {
        td_jinja_destroy(slot->jinja);
        slot->jinja = NULL;
        status = td_jinja_parse(longer.data, longer.size, &slot->jinja, err);
    }
    td_bytes_free(&longer);
    return status;
}

static tandem_status parse(td_chat_template *slot, td_chat_text text, tandem_error *err)
{
    if (slot->jinja || text.size == 0)
        return TANDEM_OK;
    text = without_mark(text);
    slot->name = td_strdup(text.name);
    if (!slot->name || !td_bytes_append(&slot->source, text.source, text.size) ||
        !td_bytes_append(&slot->source, "", 1))
        return td_fail_no_memory(err);
    slot->source.size--;
    tandem_status status = td_jinja_parse(text.source, text.size, &slot->jinja, err);
    if (!status)
        status = add_calls(slot, text, err);
    return status ? td_context(err, status, "%s", slot->name) : TANDEM_OK;
}

/* `label` tells a file's templates apart. */
static tandem_status parse_setting(td_chat_template *slot, td_settings *s, const char *key,
                                   const char *label)
{
    char name[TD_PATH_MAX];
    snprintf(name, sizeof(name), "%s: %s", s->path, label);
    const char *source = td_settings_text(s, key, "");
    TD_TRY(s->status);
    return parse(slot, (td_chat_text){name, source, strlen(source)}, s->err);
}

/* "chat_template" is a text, or a list of named texts. */
static tandem_status parse_config(tandem_chat *chat, td_settings s)
{
    const json_t *list = json_object_get(s.object, "chat_template");
    if (!json_is_array(list))
        return parse_setting(&chat->plain, &s, "chat_template", "chat_template");
    for (size_t i = 0; i < json_array_size(list); i++) {
        s.object = json_array_get(list, i);
        const char *name = td_settings_text(&s, "name", NULL);
        if (strcmp(name, "default") == 0)
            TD_TRY(parse_setting(&chat->plain, &s, "template", "chat_template \"default\""));
        if (strcmp(name, "tool_use") == 0)
            TD_TRY(parse_setting(&chat->with_tools, &s, "template", "chat_template \"tool_use\""));
    }
    return s.status;
}

static bool holds(td_chat_text text, const char *part)
{
    return memmem(text.source, text.size, part, strlen(part)) != NULL;
}

/* Any text is a template, so what a failed download left would pass for one. */
static tandem_status parse_file_text(td_chat_template *slot, td_chat_text text, bool is_own,
                                     tandem_error *err)
{
    if (without_mark(text).size == 0)
        return td_fail(err, TANDEM_E_FORMAT, "%s: the template is empty", text.name);
    bool has_tags = holds(text, "{{") || holds(text, "{%");
    if (!has_tags && (is_own || holds(text, "oid sha256:") || holds(text, "</html>")))
        TD_TRY(td_refuse_impostor(text.name, text.source, text.size, err));
    return parse(slot, text, err);
}

static tandem_status parse_file(td_chat_template *slot, td_path path, tandem_error *err)
{
    char *source;
    size_t size;
    if (!td_path_exists(path.text))
        return TANDEM_OK;
    TD_TRY(td_file_read_all(path.text, TD_JINJA_MAX_SOURCE_BYTES, &source, &size, err));
    tandem_status status =
        parse_file_text(slot, (td_chat_text){path.text, source, size}, true, err);
    td_free(source);
    return status;
}

static bool has_template(const tandem_chat *chat)
{
    return chat->plain.jinja || chat->with_tools.jinja;
}

static tandem_status parse_given(tandem_chat *chat, td_chat_text text, tandem_error *err)
{
    if (!text.source)
        return parse(&chat->plain, (td_chat_text){text.name, td_chatml, strlen(td_chatml)}, err);
    json_t *config;
    if (td_json_from_text(text.source, text.size, JSON_DECODE_INT_AS_REAL, &config, NULL) ==
        TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    tandem_status status =
        json_is_object(config)
            ? parse_config(chat, (td_settings){config, text.name, TANDEM_OK, err})
            : parse_file_text(&chat->plain, text, false, err);
    json_decref(config);
    if (!status && !has_template(chat))
        return td_fail(err, TANDEM_E_FORMAT, "%s: this is JSON with no \"chat_template\" in it",
                       text.name);
    return status;
}

/* Each is a spelling, or an object with one. */
static bool add_named_tokens(json_t *tokens, const json_t *config)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value) {
        const char *suffix = strrchr(key, '_');
        json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (suffix && strcmp(suffix, "_token") == 0 && json_is_string(text) &&
            !json_object_get(tokens, key) && json_object_set(tokens, key, text) != 0)
            return false;
    }
    return true;
}

static tandem_status read_config(tandem_chat *chat, td_path path, bool wants_template,
                                 tandem_error *err)
{
    json_t *config;
    TD_TRY(td_json_load_optional(path.text, &config, err));
    tandem_status status = TANDEM_OK;
    if (!add_named_tokens(chat->tokens, config) ||
        !add_named_tokens(chat->tokens, json_object_get(config, "extra_special_tokens")))
        status = td_fail_no_memory(err);
    else if (wants_template && !has_template(chat))
        status = parse_config(chat, (td_settings){config, path.text, TANDEM_OK, err});
    json_decref(config);
    return status;
}

static tandem_status read_folder(tandem_chat *chat, const char *folder, bool wants_template,
                                 tandem_error *err)
{
    static const char *const configs[] = {"tokenizer_config.json", "special_tokens_map.json",
                                          "chat_template.json"};
    if (wants_template) {
        TD_TRY(parse_file(&chat->plain, td_path_join(folder, "chat_template.jinja"), err));
        TD_TRY(parse_file(&chat->with_tools,
                          td_path_join(folder, "additional_chat_templates/tool_use.jinja"), err));
    }
    for (size_t i = 0; i < TD_COUNT(configs); i++)
        TD_TRY(read_config(chat, td_path_join(folder, configs[i]), wants_template, err));
    return TANDEM_OK;
}

static tandem_status read_gguf(tandem_chat *chat, td_settings s, bool wants_template)
{
    static const char plain[] = "tokenizer.chat_template",
                      with_tools[] = "tokenizer.chat_template.tool_use";
    const td_tokenizer *tokenizer = chat->tokenizer;
    const struct {
        const char *name;
        int32_t id;
    } named[] = {{"bos_token", tokenizer->bos},
                 {"eos_token", tokenizer->eos},
                 {"unk_token", tokenizer->unknown},
                 {"pad_token", tokenizer->pad}};
    for (size_t i = 0; i < TD_COUNT(named); i++) {
        size_t length;
        const char *spelling = td_tokenizer_spelling(tokenizer, named[i].id, &length);
        json_t *text = length ? json_stringn(spelling, length) : NULL; /* none unless UTF-8 */
        if (text && json_object_set_new(chat->tokens, named[i].name, text) != 0)
            return td_fail_no_memory(s.err);
    }
    if (!wants_template)
        return TANDEM_OK;
    TD_TRY(parse_setting(&chat->plain, &s, plain, plain));
    return parse_setting(&chat->with_tools, &s, with_tools, with_tools);
}

static tandem_status load(tandem_chat *chat, const td_checkpoint *checkpoint,
                          const td_chat_text *given, tandem_error *err)
{
    chat->tokens =
        checkpoint ? json_object() : json_pack("{ssss}", "bos_token", "", "eos_token", "");
    if (!chat->tokens)
        return td_fail_no_memory(err);
    if (given)
        TD_TRY(parse_given(chat, *given, err));
    if (!checkpoint)
        return TANDEM_OK;
    TD_TRY(checkpoint->is_gguf ? read_gguf(chat, td_checkpoint_settings(checkpoint, err), !given)
                               : read_folder(chat, checkpoint->path.text, !given, err));
    if (!has_template(chat))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the model has no chat template; give a plain prompt, or use "
                       "tandem_chat_create() with ChatML or a template");
    return TANDEM_OK;
}

tandem_status td_chat_create(const td_checkpoint *checkpoint, const td_tokenizer *tokenizer,
                             const td_chat_text *given, tandem_chat **out, tandem_error *err)
{
    *out = NULL;
    tandem_chat *chat = td_zalloc(sizeof(*chat));
    if (!chat)
        return td_fail_no_memory(err);
    chat->tokenizer = tokenizer;
    tandem_status status = load(chat, checkpoint, given, err);
    if (status) {
        tandem_chat_destroy(chat);
        return status;
    }
    *out = chat;
    return TANDEM_OK;
}

static void destroy_template(td_chat_template *slot)
{
    td_jinja_destroy(slot->jinja);
    td_free(slot->name);
    td_bytes_free(&slot->source);
}

void tandem_chat_destroy(tandem_chat *chat)
{
    if (!chat)
        return;
    destroy_template(&chat->plain);
    destroy_template(&chat->with_tools);
    json_decref(chat->tokens);
    td_free(chat);
}
