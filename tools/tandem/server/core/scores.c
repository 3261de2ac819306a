#include "server/core/scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/core/values.h"

json_t *srv_token_spelling(const tandem_model *model, int32_t token)
{
    size_t length;
    const char *bytes = tandem_model_token_bytes(model, token, 0, &length);
    json_t *text = json_stringn(bytes, length);
    if (text && !memchr(bytes, 0, length))
        return text;
    json_decref(text);
    cli_text escaped = {0};
    srv_print(&escaped, "bytes:");
    for (size_t i = 0; i < length; i++)
        srv_print(&escaped, "\\x%02x", (uint8_t)bytes[i]);
    text = srv_take_text(&escaped);
    free(escaped.data);
    return text;
}

json_t *srv_score(float logprob)
{
    return json_real(fmax(logprob, -9999));
}

static json_t *describe(const tandem_model *model, tandem_logprob item)
{
    size_t length;
    const char *bytes = tandem_model_token_bytes(model, item.token, 0, &length);
    json_t *list = srv_pack("[]");
    for (size_t i = 0; i < length; i++)
        srv_append(list, json_integer((uint8_t)bytes[i]));
    return srv_pack("{sososo}", "token", srv_token_spelling(model, item.token), "logprob",
                    srv_score(item.logprob), "bytes", list);
}

json_t *srv_score_entry(const tandem_model *model, tandem_logprob chosen,
                        const tandem_logprob *likeliest, size_t count)
{
    json_t *entry = describe(model, chosen), *top = srv_pack("[]");
    for (size_t i = 0; i < count; i++)
        srv_append(top, describe(model, likeliest[i]));
    srv_set(entry, "top_logprobs", top);
    return entry;
}

bool srv_is_scored(const tandem_model *model, const tandem_event *event)
{
    size_t length;
    tandem_model_token_bytes(model, event->token, TANDEM_TOKENIZE_NO_SPECIAL, &length);
    return length || event->finish != TANDEM_FINISH_STOP;
}
