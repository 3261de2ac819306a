/* From a chat request to its text and tokens. */
#include "text/chat.h"

#include "text/chat_request.h"

bool tandem_chat_uses(const tandem_chat *chat, const char *variable)
{
    return (chat->plain.jinja && td_jinja_mentions(chat->plain.jinja, variable)) ||
           (chat->with_tools.jinja && td_jinja_mentions(chat->with_tools.jinja, variable));
}

const char *tandem_chat_source(const tandem_chat *chat, size_t *out_len)
{
    const td_chat_template *chosen = chat->plain.jinja ? &chat->plain : &chat->with_tools;
    *out_len = chosen->source.size;
    return chosen->source.data;
}

static void free_output(td_jinja_output *output)
{
    td_bytes_free(&output->text);
    td_bytes_free(&output->foreign);
}

/* Roles count as the template's own text, since some build control tokens from them. */
static tandem_status run(const tandem_chat *chat, const td_jinja *jinja, const json_t *variables,
                         td_jinja_output *out, tandem_error *err)
{
    free_output(out);
    return td_jinja_render(
        jinja, &(td_jinja_input){chat->tokens, variables, td_chat_roles, TD_JINJA_LIMITS}, out,
        err);
}

/* A template may fail for want of a field that the specification makes optional. It then gets
 * empty values for as few kinds of these as will do. */
static tandem_status run_filled(const tandem_chat *chat, const td_jinja *jinja,
                                const json_t *variables, td_jinja_output *out, tandem_error *err)
{
    tandem_status status = run(chat, jinja, variables, out, err);
    for (unsigned what = 1, filled;
         status == TANDEM_E_FORMAT && what <= (TD_CHAT_FILL_CONTENT | TD_CHAT_FILL_TOOLS); what++) {
        json_t *copy = json_deep_copy(variables);
        if (!copy || td_chat_fill(copy, what, &filled, err))
            status = td_fail_no_memory(err);
        else if (filled == what)
            status = run(chat, jinja, copy, out, err);
        json_decref(copy);
    }
    return status;
}

static tandem_status render(const tandem_chat *chat, const json_t *variables, td_jinja_output *out,
                            tandem_error *err)
{
    bool has_tools = json_is_array(json_object_get(variables, "tools"));
    const td_chat_template *chosen =
        has_tools && chat->with_tools.jinja ? &chat->with_tools : &chat->plain;
    if (!chosen->jinja)
        return td_fail(
            err, TANDEM_E_INVALID,
            "tools must be given, as the only template is %s; or use tandem_chat_create()",
            chat->with_tools.name);
    tandem_error cause; /* an attempt that fails must not touch `err` */
    tandem_status status = run_filled(chat, chosen->jinja, variables, out, &cause);
    if (!status)
        return TANDEM_OK;
    status = status == TANDEM_E_NO_MEMORY ? status : TANDEM_E_INVALID;
    return td_fail(err, status, "%s: %s", chosen->name, cause.message);
}

static bool list_foreign_ranges(const td_bytes *foreign, td_bytes *ranges)
{
    for (td_range range = {0, 0}; range.end < foreign->size;) {
        range.begin = range.end;
        while (range.end < foreign->size && foreign->data[range.end] == foreign->data[range.begin])
            range.end++;
        if (foreign->data[range.begin] && !td_bytes_append(ranges, &range, sizeof(range)))
            return false;
    }
    return true;
}

static bool lacks_first(const td_tokenizer *tokenizer, const td_jinja_output *text)
{
    size_t length, at = strspn(text->text.data, " \t\n");
    const char *spelling = td_tokenizer_spelling(tokenizer, tokenizer->first, &length);
    return tokenizer->first != TD_NO_TOKEN &&
           (length > text->text.size - at || memcmp(text->text.data + at, spelling, length) != 0 ||
            memchr(text->foreign.data + at, 1, length));
}

static tandem_status encode(const td_tokenizer *tokenizer, const td_jinja_output *text,
                            td_bytes *ids, tandem_error *err)
{
    td_bytes ranges = {0};
    bool has_room = list_foreign_ranges(&text->foreign, &ranges) &&
                    (!lacks_first(tokenizer, text) ||
                     td_bytes_append(ids, &tokenizer->first, sizeof(tokenizer->first)));
    tandem_status status = has_room
                               ? td_tokenizer_encode(tokenizer, text->text.data, text->text.size,
                                                     (const td_range *)ranges.data,
                                                     ranges.size / sizeof(td_range), ids, err)
                               : td_fail_no_memory(err);
    td_bytes_free(&ranges);
    return status;
}

tandem_status tandem_chat_render(const tandem_chat *chat, const char *request, size_t request_len,
                                 tandem_prompt *out, tandem_error *err)
{
    *out = (tandem_prompt){0};
    json_t *variables;
    TD_TRY(td_chat_variables(request, request_len, &variables, err));
    td_jinja_output text = {0};
    td_bytes ids = {0};
    tandem_status status = render(chat, variables, &text, err);
    if (!status && chat->tokenizer)
        status = encode(chat->tokenizer, &text, &ids, err);
    json_decref(variables);
    td_bytes_free(&text.foreign);
    *out = (tandem_prompt){
        text.text.data, text.text.size, {(int32_t *)ids.data, ids.size / sizeof(int32_t)}};
    if (status)
        tandem_prompt_free(out);
    return status;
}

void tandem_prompt_free(tandem_prompt *prompt)
{
    td_free(prompt->text);
    td_free(prompt->tokens.ids);
    *prompt = (tandem_prompt){0};
}
