#include "cli/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"

cli_request cli_request_start(const tandem_model *model, const cli_template *template,
                              const cli_options *options)
{
    cli_request request = {
        .params = options->request, .model = model, .template = template, .options = options};
    if (!options->has_seed)
        request.params.seed = cli_random();
    return request;
}

void cli_request_free(cli_request *request)
{
    json_decref(request->json);
    tandem_prompt_free(&request->prompt);
    tandem_reply_rules_destroy(request->rules);
    free(request->ids);
    cli_sampling_free(&request->lists);
}

static bool use_tokens(cli_request *request, bool is_valid)
{
    request->params.prompt = request->prompt.tokens.ids;
    request->params.prompt_len = request->prompt.tokens.count;
    return is_valid;
}

static bool tokenize(cli_request *request, const char *text, size_t length)
{
    return use_tokens(request,
                      tandem_model_tokenize(request->model, text, length, 0,
                                            &request->prompt.tokens, &request->err) == TANDEM_OK);
}

bool cli_request_can_render(cli_request *request)
{
    if (request->options->raw)
        return cli_refuse(
            &request->err,
            "\"messages\" need a chat template; leave out --raw, or give a \"prompt\"");
    if (!request->template->chat)
        request->err = request->template->absence;
    return request->template->chat != NULL;
}

/* From the chat request in request->json. */
static bool render(cli_request *request)
{
    if (!cli_request_can_render(request))
        return false;
    if (cli_template_drops_tools(request->template, request->json))
        return cli_refuse(&request->err,
                          "the chat template has no place for \"tools\"; leave them out, or "
                          "give --chat-template one that has");
    return use_tokens(request, cli_template_render(request->template, request->json,
                                                   &request->prompt, &request->err));
}

json_t *cli_message(const char *role, cli_text content)
{
    return json_pack("{ssss%}", "role", role, "content", content.data, content.size);
}

/* Not with --json, whose "text" is all that the model wrote. */
static bool set_reasoning_apart(cli_request *request)
{
    tandem_reply_params reply = {.size = sizeof(reply),
                                 .prompt = request->prompt.text,
                                 .prompt_len = request->prompt.text_len};
    if (tandem_reply_rules_create(request->template->syntax, &reply, &request->rules,
                                  &request->err))
        return false;
    request->params.reply_rules = request->rules;
    return true;
}

bool cli_request_from_messages(cli_request *request, json_t *messages)
{
    request->json = json_pack("{so}", "messages", json_copy(messages));
    if (!request->json)
        cli_out_of_memory();
    return render(request) && (request->options->json || set_reasoning_apart(request));
}

bool cli_is_raw(const cli_template *template, const cli_options *options)
{
    return options->raw || (!template->chat && template->absence.status == TANDEM_E_UNSUPPORTED);
}

json_t *cli_conversation_start(const cli_options *options)
{
    json_t *messages = options->system
                           ? json_pack("[{ssss}]", "role", "system", "content", options->system)
                           : json_array();
    if (!messages)
        cli_out_of_memory();
    return messages;
}

bool cli_request_from_prompt(cli_request *request, cli_text prompt)
{
    if (cli_is_raw(request->template, request->options))
        return tokenize(request, prompt.data, prompt.size);
    if (prompt.size == 0)
        return cli_refuse(&request->err, "the prompt is empty; give one with -p, or pipe it in");
    if (strlen(prompt.data) < prompt.size)
        return cli_refuse(&request->err, "the prompt holds a NUL byte; remove it, or use --raw");
    json_t *message = cli_message("user", prompt);
    if (!message && !tokenize(request, prompt.data, prompt.size))
        return false; /* it has said where the text is not UTF-8 */
    json_t *messages = cli_conversation_start(request->options);
    if (json_array_append_new(messages, message) != 0)
        cli_out_of_memory();
    bool is_valid = cli_request_from_messages(request, messages);
    json_decref(messages);
    return is_valid;
}

static bool read_prompt(cli_request *request, const json_t *prompt)
{
    if (json_is_string(prompt))
        return tokenize(request, json_string_value(prompt), json_string_length(prompt));
    request->params.prompt = request->ids = cli_read_ids(prompt);
    request->params.prompt_len = json_array_size(prompt);
    return request->ids ||
           cli_refuse(&request->err, "\"prompt\" must be a string or a list of token ids");
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(key, *keys) != 0)
        keys++;
    return *keys != NULL;
}

/* The library reads these. */
static bool is_for_template(const char *key)
{
    return is_among(key, (const char *const[]){"tools", "documents", "chat_template_kwargs",
                                               "add_generation_prompt", "reasoning_effort",
                                               "enable_thinking", "continue_final_message", NULL});
}

void cli_add_system(const cli_options *options, json_t *messages)
{
    const char *role = json_string_value(json_object_get(json_array_get(messages, 0), "role"));
    const char *system = options->system;
    if (system && role && !is_among(role, (const char *const[]){"system", "developer", NULL}) &&
        json_array_insert_new(messages, 0,
                              json_pack("{ssss}", "role", "system", "content", system)))
        cli_out_of_memory();
}

bool cli_is_label(const char *key, const json_t *value)
{
    static const char *const labels[] = {"model",  "user",           "id", "custom_id", "metadata",
                                         "stream", "stream_options", NULL};
    return is_among(key, labels) ||
           ((strcmp(key, "n") == 0 || strcmp(key, "best_of") == 0) &&
            json_number_value(value) == 1) ||
           (strcmp(key, "tool_choice") == 0 && json_is_string(value) &&
            strcmp(json_string_value(value), "auto") == 0) ||
           (strcmp(key, "echo") == 0 && json_is_false(value));
}

json_t *cli_without_labels(json_t *line)
{
    json_t *copy = json_copy(line), *value;
    if (!copy)
        cli_out_of_memory();
    const char *key;
    json_object_foreach (line, key, value) {
        if (json_is_null(value) || cli_is_label(key, value))
            json_object_del(copy, key);
    }
    return copy;
}

bool cli_is_plain_field(const char *key, const json_t *value)
{
    return is_among(key, (const char *const[]){"prompt", "messages", "logprobs", "top_logprobs",
                                               NULL}) ||
           is_for_template(key) || cli_sampling_has(key) || cli_is_label(key, value);
}

static bool read_field(cli_request *request, const char *key, json_t *value)
{
    tandem_request_params *p = &request->params;
    if (strcmp(key, "logprobs") == 0 && json_is_boolean(value)) {
        if (!json_is_number(json_object_get(request->json, "top_logprobs")))
            p->logprobs = json_is_true(value);
        return true;
    }
    if (strcmp(key, "logprobs") == 0 || strcmp(key, "top_logprobs") == 0)
        return cli_read_count(key, value, 0, &p->logprobs, &request->err);
    if (cli_sampling_has(key))
        return cli_sampling_read(p, &request->lists, key, value, &request->err);
    return cli_is_label(key, value) ||
           cli_refuse(&request->err,
                      "the field \"%.100s\" is not supported; remove it, or check its spelling",
                      key);
}

bool cli_request_from_json(cli_request *request)
{
    const char *key, *template_key = NULL;
    json_t *value, *prompt = NULL, *messages = NULL;
    json_object_foreach (request->json, key, value) {
        if (json_is_null(value))
            continue;
        if (strcmp(key, "prompt") == 0)
            prompt = value;
        else if (strcmp(key, "messages") == 0)
            messages = value;
        else if (is_for_template(key))
            template_key = key;
        else if (!read_field(request, key, value))
            return false;
    }
    if (prompt && template_key)
        return cli_refuse(&request->err, "\"%s\" goes with \"messages\", not with \"prompt\"",
                          template_key);
    if (!prompt == !messages)
        return cli_refuse(&request->err,
                          "a line must be an object with either \"prompt\" or \"messages\"");
    cli_add_system(request->options, messages);
    return prompt ? read_prompt(request, prompt) : render(request);
}
