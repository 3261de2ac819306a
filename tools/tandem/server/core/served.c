#include "server/core/served.h"

#include <stdio.h>
#include <string.h>

#include "common/result.h"
#include "server/core/split.h"

json_t *srv_served_name(const char *operand)
{
    if (strncmp(operand, "hf:", 3) == 0)
        return cli_json_text(operand + 3);
    char path[4096];
    size_t length = (size_t)snprintf(path, sizeof(path), "%.4095s", operand);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    if (length > 5 && strcmp(path + length - 5, ".gguf") == 0)
        path[length - 5] = '\0';
    return cli_json_text(strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
}

static bool has_token(const tandem_model *model, const char *text)
{
    tandem_tokens tokens;
    tandem_model_tokenize(model, text, strlen(text), TANDEM_TOKENIZE_NO_BOS, &tokens, NULL);
    size_t count = tokens.count;
    tandem_tokens_free(&tokens);
    return count == 1;
}

tandem_status srv_served_describe(srv_served *served, tandem_error *err)
{
    const tandem_chat *chat = served->template.chat;
    served->form = srv_call_form_of(&served->template, &served->shows_calls);
    served->can_think =
        has_token(served->model, SRV_THINK) || (chat && tandem_chat_uses(chat, "enable_thinking"));
    served->defaults = (tandem_request_params){.size = sizeof(served->defaults), .temperature = 1};
    return tandem_model_sampling(served->model, &served->defaults, err);
}
