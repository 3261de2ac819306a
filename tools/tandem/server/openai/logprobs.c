#include "server/openai/logprobs.h"

#include <string.h>

#include "server/core/scores.h"
#include "server/core/values.h"

static json_t *list_of(srv_logprobs *l, const char *key)
{
    if (!l->json)
        l->json = l->options->is_chat ? srv_pack("{s[]sn}", "content", "refusal")
                                      : srv_pack("{s[]s[]s[]s[]}", "tokens", "token_logprobs",
                                                 "top_logprobs", "text_offset");
    return json_object_get(l->json, key);
}

/* Of tokens that are spelled alike, the first stays. */
static void add_once(const srv_logprobs *l, json_t *top, tandem_logprob item)
{
    json_t *key = srv_token_spelling(l->model, item.token);
    if (!json_object_get(top, json_string_value(key)))
        srv_set(top, json_string_value(key), srv_score(item.logprob));
    json_decref(key);
}

static size_t count_chars(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += (text[i] & 0xC0) != 0x80;
    return count;
}

/* `likeliest` is NULL for a prompt's first token, which nothing predicts. */
static void add(srv_logprobs *l, tandem_logprob chosen, const tandem_logprob *likeliest,
                size_t count)
{
    count = count < l->options->top_logprobs ? count : l->options->top_logprobs;
    if (l->options->is_chat) {
        srv_append(list_of(l, "content"), srv_score_entry(l->model, chosen, likeliest, count));
        return;
    }
    json_t *top = likeliest ? srv_pack("{}") : json_null();
    for (size_t i = 0; likeliest && i <= count; i++)
        add_once(l, top, i < count ? likeliest[i] : chosen);
    srv_append(list_of(l, "tokens"), srv_token_spelling(l->model, chosen.token));
    srv_append(list_of(l, "token_logprobs"), likeliest ? srv_score(chosen.logprob) : json_null());
    srv_append(list_of(l, "top_logprobs"), top);
    srv_append(list_of(l, "text_offset"), json_integer((json_int_t)l->offset));
    size_t length;
    const char *bytes =
        tandem_model_token_bytes(l->model, chosen.token, TANDEM_TOKENIZE_NO_SPECIAL, &length);
    l->offset += count_chars(bytes, length);
}

void srv_logprobs_add(srv_logprobs *logprobs, const tandem_event *event)
{
    if (srv_is_scored(logprobs->model, event))
        add(logprobs, (tandem_logprob){event->token, event->logprob}, event->logprobs,
            event->logprob_count);
}

void srv_logprobs_add_prompt(srv_logprobs *logprobs, const srv_prompt *prompt,
                             const tandem_event *event)
{
    size_t at = 0; /* in the text, which may spell control tokens and lack a space that was added */
    for (size_t i = 0, length; i < prompt->count; i++) {
        const tandem_logprob *scores =
            i ? event->prompt_logprobs + (i - 1) * (1 + event->logprob_count) : NULL;
        size_t offset = logprobs->offset;
        add(logprobs, i ? *scores : (tandem_logprob){prompt->ids[0], 0}, i ? scores + 1 : NULL,
            i ? event->logprob_count : 0);
        const char *bytes = tandem_model_token_bytes(logprobs->model, prompt->ids[i], 0, &length);
        if (length && *bytes == ' ' && prompt->text.data[at] != ' ') {
            bytes++;
            length--;
        }
        if (length > prompt->text.size - at || memcmp(prompt->text.data + at, bytes, length) != 0)
            tandem_model_token_bytes(logprobs->model, prompt->ids[i], TANDEM_TOKENIZE_NO_SPECIAL,
                                     &length);
        length = length < prompt->text.size - at ? length : prompt->text.size - at;
        logprobs->offset = offset + count_chars(prompt->text.data + at, length);
        at += length;
    }
    logprobs->offset = count_chars(prompt->text.data, prompt->text.size);
}

json_t *srv_logprobs_take(srv_logprobs *logprobs)
{
    if (!logprobs->options->has_logprobs)
        return json_null();
    list_of(logprobs, "");
    json_t *json = logprobs->json;
    logprobs->json = NULL;
    return json;
}
