#include "text/chat.h"

#include "base/arith.h"

#define TURN_START "<|im_start|>"
#define TURN_END "<|im_end|>"

typedef struct prompt {
    td_bytes text;
    td_bytes contents; /* td_range */
    bool failed;
} prompt;

static void add_text(prompt *p, const char *text)
{
    p->failed |= !td_bytes_append_text(&p->text, text);
}

static void add_turn(prompt *p, const char *role, const char *content, size_t length)
{
    add_text(p, TURN_START);
    add_text(p, role);
    add_text(p, "\n");
    td_range range = {p->text.size, p->text.size + length};
    p->failed |= !td_bytes_append(&p->text, content, length) ||
                 !td_bytes_append(&p->contents, &range, sizeof(range));
    add_text(p, TURN_END "\n");
}

/* ChatML templates differ mainly in the system turn that they supply when a conversation has none.
 * They hold it as a literal: a whole turn with no quote, brace or further escape in it. */
static void add_default_system_turn(prompt *p, const char *source)
{
    static const char opening[] = TURN_START "system";
    for (const char *at = source; (at = strstr(at, opening)) != NULL;) {
        at += strlen(opening);
        size_t newline = at[0] == '\n' ? 1 : strncmp(at, "\\n", 2) == 0 ? 2 : 0;
        const char *end = strstr(at, TURN_END);
        if (newline && end && end <= at + newline + strcspn(at + newline, "'\"{}\\")) {
            add_turn(p, "system", at + newline, (size_t)(end - at) - newline);
            return;
        }
    }
}

static const char *canonical_role(const char *role)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    for (size_t i = 0; role && i < TD_COUNT(roles); i++) {
        if (strcmp(role, roles[i]) == 0)
            return roles[i];
    }
    return role && strcmp(role, "developer") == 0 ? "system" : NULL;
}

static tandem_status check(const td_tokenizer *tokenizer, const char *chat_template,
                           const tandem_message *messages, size_t count, tandem_error *err)
{
    if (chat_template && strcmp(chat_template, "chatml") != 0)
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the chat template \"%s\" is not built in; use chatml", chat_template);
    if (!chat_template && !tokenizer->chat_template)
        return td_fail(
            err, TANDEM_E_UNSUPPORTED,
            "the model has no chat template; give a plain prompt, or use --chat-template chatml");
    if (!chat_template && !strstr(tokenizer->chat_template, TURN_START))
        return td_fail(err, TANDEM_E_UNSUPPORTED,
                       "the model's chat template is not ChatML, the only one built in; format the "
                       "prompt yourself and use --raw, or use --chat-template chatml");
    if (count == 0 || !messages)
        return td_fail(err, TANDEM_E_INVALID, "there are no messages; give at least one");
    for (size_t i = 0; i < count; i++) {
        if (!canonical_role(messages[i].role) || !messages[i].content)
            return td_fail(err, TANDEM_E_INVALID,
                           "message %zu needs content, and a role of system, developer, user, "
                           "assistant or tool",
                           i);
    }
    return TANDEM_OK;
}

tandem_status td_chat_encode(const td_tokenizer *tokenizer, const char *chat_template,
                             const tandem_message *messages, size_t count, td_bytes *ids,
                             tandem_error *err)
{
    TD_TRY(check(tokenizer, chat_template, messages, count, err));
    const char *source = chat_template ? NULL : tokenizer->chat_template;
    prompt p = {0};
    int32_t bos = !source                       ? tokenizer->first
                  : strstr(source, "bos_token") ? tokenizer->bos
                                                : TD_NO_TOKEN;
    if (bos != TD_NO_TOKEN && bos != td_vocab_find_special(&tokenizer->vocab, TURN_START))
        p.failed = !td_bytes_append(ids, &bos, sizeof(bos));

    if (source && strcmp(canonical_role(messages[0].role), "system") != 0)
        add_default_system_turn(&p, source);
    for (size_t i = 0; i < count; i++)
        add_turn(&p, canonical_role(messages[i].role), messages[i].content,
                 strlen(messages[i].content));
    add_text(&p, TURN_START "assistant\n");

    tandem_status status = p.failed
                               ? td_fail_no_memory(err)
                               : td_tokenizer_encode(tokenizer, p.text.data, p.text.size,
                                                     (const td_range *)p.contents.data,
                                                     p.contents.size / sizeof(td_range), ids, err);
    td_bytes_free(&p.text);
    td_bytes_free(&p.contents);
    return status;
}
