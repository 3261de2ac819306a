#include "common/chat_template.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/input.h"

const char *cli_store_json_object(const cli_flag *flag, const char *value, void *field,
                                  char wanted[96])
{
    json_t *object = json_loads(value, 0, NULL);
    bool is_object = json_is_object(object);
    json_decref(object);
    return is_object ? cli_store_text(flag, value, field, wanted)
                     : "a JSON object, such as '{\"enable_thinking\": false}'";
}

static bool open_chat(cli_template *out, const tandem_model *model, const char *flag)
{
    if (!flag) {
        tandem_chat_open(model, &out->chat, &out->absence);
        return true;
    }
    cli_text file = {0};
    bool is_file = strcmp(flag, "chatml") != 0;
    if (is_file && access(flag, F_OK) != 0)
        return !cli_fail(CLI_FAILED, "%.200s: no such file; --chat-template takes a file or chatml",
                         flag);
    if ((!is_file || cli_read_text(flag, &file)) &&
        tandem_chat_create(model, flag, file.data, file.size, &out->chat, &out->absence))
        cli_fail(CLI_FAILED, "%s", out->absence.message);
    if (out->chat && is_file && cli_text_trim_lines(&file))
        cli_log(NULL, TANDEM_LOG_WARNING,
                "the chat template starts or ends with blank lines, which may reach the prompt");
    free(file.data);
    if (out->chat && !tandem_chat_uses(out->chat, "messages"))
        cli_log(NULL, TANDEM_LOG_WARNING, "the chat template never reads \"messages\"");
    return out->chat != NULL;
}

bool cli_template_open(cli_template *out, const tandem_model *model, const char *flag,
                       const char *variables)
{
    *out = (cli_template){.variables = variables};
    if (!open_chat(out, model, flag))
        return false;
    tandem_error err;
    if (out->chat && tandem_syntax_learn(out->chat, variables, &out->syntax, &err))
        return !cli_fail(CLI_FAILED, "%s", err.message);
    return true;
}

void cli_template_close(cli_template *template)
{
    tandem_syntax_destroy(template->syntax);
    tandem_chat_destroy(template->chat);
}

static void add_variables(json_t *request, const char *variables)
{
    json_t *own = json_object_get(request, "chat_template_kwargs");
    if (!json_is_object(request) || (own && !json_is_null(own) && !json_is_object(own)))
        return; /* the library says what is wrong */
    json_t *all = json_loads(variables, 0, NULL);
    if ((json_is_object(own) && json_object_update(all, own) != 0) ||
        json_object_set_new(request, "chat_template_kwargs", all) != 0)
        cli_out_of_memory();
}

bool cli_template_render(const cli_template *template, json_t *request, tandem_prompt *out,
                         tandem_error *err)
{
    *out = (tandem_prompt){0};
    if (!template->chat) {
        *err = template->absence;
        return false;
    }
    if (template->variables)
        add_variables(request, template->variables);
    char *text = json_dumps(request, JSON_COMPACT);
    if (!text)
        cli_out_of_memory();
    tandem_status status = tandem_chat_render(template->chat, text, strlen(text), out, err);
    free(text);
    return status == TANDEM_OK;
}

bool cli_template_drops_tools(const cli_template *template, const json_t *request)
{
    return template->chat && json_array_size(json_object_get(request, "tools")) > 0 &&
           !tandem_chat_uses(template->chat, "tools");
}
