/* `tandem template`. */
#include <stdlib.h>
#include <unistd.h>

#include "common/chat_template.h"
#include "common/cli.h"
#include "common/input.h"
#include "common/model.h"

typedef struct options {
    const char *chat_template, *variables;
} options;

/* NULL after saying why. */
static json_t *read_request(void)
{
    cli_text text;
    json_error_t fault;
    json_t *request = NULL;
    if (cli_read_text("-", &text)) {
        request = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
        if (!request)
            cli_fail(CLI_FAILED,
                     "bad JSON at line %d, column %d (%s); give one UTF-8 object with \"messages\" "
                     "on the standard input",
                     fault.line, fault.column, fault.text);
    }
    free(text.data);
    return request;
}

static int print_prompt(const cli_template *template)
{
    if (!template->chat)
        return cli_fail(CLI_FAILED, "%s", template->absence.message);
    if (isatty(STDIN_FILENO))
        cli_log(NULL, TANDEM_LOG_INFO, "type a chat request's JSON, and then Ctrl-D");
    json_t *request = read_request();
    if (!request)
        return CLI_FAILED;
    tandem_prompt prompt;
    tandem_error err;
    int status = CLI_DONE;
    if (cli_template_render(template, request, &prompt, &err))
        fwrite(prompt.text, 1, prompt.text_len, stdout);
    else
        status = cli_fail(CLI_FAILED, "%s", err.message);
    if (status == CLI_DONE && cli_template_drops_tools(template, request))
        cli_log(NULL, TANDEM_LOG_WARNING, "the template has no place for the request's tools");
    tandem_prompt_free(&prompt);
    json_decref(request);
    return status;
}

static int template_main(int argc, char **argv)
{
    static const cli_flag flags[] = {
        {"--chat-template", "FILE|chatml", cli_store_text, offsetof(options, chat_template), 0, 0,
         "a Jinja template, or plain ChatML (the model's own)"},
        {"--chat-template-kwargs", "JSON", cli_store_json_object, offsetof(options, variables), 0,
         0, "further variables for the template"},
        {0}};
    options o = {0};
    const char *name = NULL;
    int status;
    if (!cli_parse(&cli_template_command, (cli_flag_group[]){{flags, &o}, {0}}, argc, argv, &name,
                   &status))
        return status;
    if (!name && !o.chat_template)
        return cli_fail(CLI_USAGE, "template needs a MODEL, or --chat-template");
    tandem_model *model = name ? cli_model_open_text(name) : NULL;
    cli_template template = {0};
    bool is_open =
        (model || !name) && cli_template_open(&template, model, o.chat_template, o.variables);
    status = is_open ? print_prompt(&template) : CLI_FAILED;
    cli_template_close(&template);
    tandem_model_close(model);
    return status;
}

const cli_command cli_template_command = {
    .name = "template",
    .operands = "[MODEL]",
    .summary = "Print the prompt for the chat request on stdin",
    .details = "The request is OpenAI's JSON: \"messages\", and perhaps \"tools\". No newline is "
               "added.\n"
               "Without MODEL, BOS and EOS are empty.\n"
               "\n"
               "Examples:\n"
               "  tandem template model.gguf <request.json\n"
               "  echo '{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}' |\n"
               "      tandem template --chat-template mine.jinja\n",
    .main = template_main,
};
