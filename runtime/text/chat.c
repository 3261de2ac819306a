/* From a chat request to its text and tokens. */
#include "text/chat.h"

#include "text/chat_request.h"
#include "text/chat_system.h"

#define PROBE_STEPS 1000000U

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

void td_chat_output_free(td_jinja_output *output)
{
    td_bytes_free(&output->text);
    td_bytes_free(&output->foreign);
}

typedef struct rendering {
    const tandem_chat *chat;
    const td_jinja *jinja;
    td_jinja_limits limits;
    td_jinja_output *out;
} rendering;

/* Roles count as the template's own text, since some build control tokens from them. */
static tandem_status run(const rendering *r, const json_t *variables, tandem_error *err)
{
    td_chat_output_free(r->out);
    td_jinja_input input = {r->chat->tokens, variables, td_chat_roles, r->limits};
    return td_jinja_render(r->jinja, &input, r->out, err);
}

/* Leaves the status as it was, unless each of those kinds of field can be filled in. */
static tandem_status run_again(const rendering *r, const json_t *variables, unsigned what,
                               tandem_status status, tandem_error *err)
{
    unsigned filled;
    json_t *copy = json_deep_copy(variables);
    if (!copy || td_chat_fill(copy, what, &filled, err))
        status = td_fail_no_memory(err);
    else if (filled == what)
        status = run(r, copy, err);
    json_decref(copy);
    return status;
}

/* A template may fail for want of a field that the specification makes optional, or because it
 * takes another form of one. It then gets as few kinds of these mended as will do. One that raises
 * means it, unless it asks for reasoning, which most clients do not send back. */
static tandem_status run_filled(const rendering *r, const json_t *variables, tandem_error *err)
{
    unsigned kept = 0;
    tandem_status status = run(r, variables, err);
    if (status == TANDEM_E_INVALID) {
        kept = TD_CHAT_FILL_REASONING;
        status = run_again(r, variables, kept, status, err);
    }
    for (unsigned what = 1; status == TANDEM_E_FORMAT && what < TD_CHAT_FILL_REASONING; what++)
        status = run_again(r, variables, what | kept, status, err);
    return status;
}

/* The choice rests on a probe, so that it is the same for every turn of a conversation. */
static tandem_status run_with_later_system(const rendering *r, json_t *variables, tandem_error *err)
{
    json_t *probe = td_chat_system_probe(variables);
    tandem_status status = probe ? run_filled(r, probe, err) : td_fail_no_memory(err);
    json_decref(probe);
    if (!status && td_chat_keeps_system_in_place(r->out->text.data)) {
        status = run_filled(r, variables, err);
        if (status != TANDEM_E_INVALID)
            return status;
    }
    if (status == TANDEM_E_NO_MEMORY || !td_chat_fold_system(variables))
        return td_fail_no_memory(err);
    return run_filled(r, variables, err);
}

static tandem_status render(const tandem_chat *chat, json_t *variables, td_jinja_limits limits,
                            td_jinja_output *out, tandem_error *err)
{
    bool has_tools = json_is_array(json_object_get(variables, "tools"));
    const td_chat_template *chosen =
        has_tools && chat->with_tools.jinja ? &chat->with_tools : &chat->plain;
    if (!chosen->jinja)
        return td_fail(
            err, TANDEM_E_INVALID,
            "tools must be given, as the only template is %s; or use tandem_chat_create()",
            chat->with_tools.name);
    rendering r = {chat, chosen->jinja, limits, out};
    tandem_error cause; /* an attempt that fails must not touch `err` */
    tandem_status status = td_chat_has_later_system(variables)
                               ? run_with_later_system(&r, variables, &cause)
                               : run_filled(&r, variables, &cause);
    if (!status)
        return TANDEM_OK;
    status = status == TANDEM_E_NO_MEMORY ? status : TANDEM_E_INVALID;
    return td_fail(err, status, "%s: %s", chosen->name, cause.message);
}

tandem_status td_chat_probe(const tandem_chat *chat, json_t *request, td_jinja_output *out,
                            tandem_error *err)
{
    json_t *variables;
    TD_TRY(td_chat_variables(request, &variables, err));
    td_jinja_limits limits = TD_JINJA_LIMITS;
    limits.steps = PROBE_STEPS;
    tandem_status status = render(chat, variables, limits, out, err);
    json_decref(variables);
    return status;
}

/* Cuts the text where the last message's content ends. If the template has trimmed the mark's own
 * space, it would have trimmed the content's. */
static tandem_status cut_at_mark(td_jinja_output *out, tandem_error *err)
{
    const char *text = out->text.data;
    size_t length = strlen(TD_CHAT_END_MARK) - 1, end = out->text.size;
    while (end >= length && memcmp(text + end - length, TD_CHAT_END_MARK, length) != 0)
        end--;
    if (end < length)
        return td_fail(err, TANDEM_E_INVALID,
                       "continue_final_message needs a last message that the template writes");
    bool is_trimmed = text[end] != ' ';
    end -= length;
    while (is_trimmed && end && out->foreign.data[end - 1] && strchr(" \t\r\n", text[end - 1]))
        end--;
    out->text.size = out->foreign.size = end;
    out->text.data[end] = '\0';
    return TANDEM_OK;
}

static tandem_status render_request(const tandem_chat *chat, const char *source, size_t size,
                                    td_jinja_output *out, tandem_error *err)
{
    json_t *request, *variables = NULL;
    TD_TRY(td_chat_parse(source, size, &request, err));
    tandem_status status = td_chat_variables(request, &variables, err);
    if (!status)
        status = render(chat, variables, TD_JINJA_LIMITS, out, err);
    if (!status && td_chat_is_continued(request))
        status = cut_at_mark(out, err);
    json_decref(variables);
    json_decref(request);
    return status;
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
    td_jinja_output text = {0};
    td_bytes ids = {0};
    tandem_status status = render_request(chat, request, request_len, &text, err);
    if (!status && chat->tokenizer)
        status = encode(chat->tokenizer, &text, &ids, err);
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
