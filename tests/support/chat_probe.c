#include "support/chat_probe.h"

#include <jansson.h>

#include "support/test.h"
#include "tandem/tandem.h"

static json_t *render(const tandem_model *model, const json_t *source, const json_t *request)
{
    tandem_chat *chat;
    tandem_prompt prompt = {0};
    tandem_error err;
    tandem_status status = json_is_null(source)
                               ? tandem_chat_open(model, &chat, &err)
                               : tandem_chat_create(model, "given", json_string_value(source),
                                                    json_string_length(source), &chat, &err);
    if (!status)
        status = tandem_chat_render(chat, json_string_value(request), json_string_length(request),
                                    &prompt, &err);
    json_t *ids = json_array();
    for (size_t i = 0; i < prompt.tokens.count; i++)
        json_array_append_new(ids, json_integer(prompt.tokens.ids[i]));
    json_t *result =
        status ? json_pack("{ss}", "error", err.message)
               : json_pack("{ss%sO}", "text", prompt.text, prompt.text_len, "tokens", ids);
    CHECK(result, "the text or the message is not UTF-8");
    json_decref(ids);
    tandem_prompt_free(&prompt);
    tandem_chat_destroy(chat);
    return result;
}

void chat_probe(const char *model_path)
{
    tandem_model *model = NULL;
    if (model_path)
        CHECK_OK(tandem_model_open_text(model_path, &model, &err));
    for (json_t *line;
         (line = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)) != NULL;) {
        json_t *result = render(model, json_array_get(line, 0), json_array_get(line, 1));
        json_dumpf(result, stdout, 0);
        putchar('\n');
        json_decref(result);
        json_decref(line);
    }
    tandem_model_close(model);
}
