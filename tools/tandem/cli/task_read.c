/* From a line of a batch to a task's replies. task.h describes the kinds of line. */
#include <stdlib.h>
#include <string.h>

#include "cli/hash.h"
#include "cli/task.h"
#include "common/cli.h"
#include "server/anthropic/anthropic.h"
#include "server/core/body.h"
#include "server/core/values.h"
#include "server/openai/openai.h"
#include "server/openai/tables.h"
#include "server/responses/responses.h"

static const struct {
    const char *url;
    const srv_protocol *protocol;
} routes[] = {
    {"/v1/chat/completions", &srv_openai_chat},
    {"/v1/completions", &srv_openai_completions},
    {"/v1/responses", &srv_responses},
    {"/v1/messages", &srv_anthropic},
};

json_t *cli_line_parse(cli_text line, tandem_error *err)
{
    json_error_t syntax;
    json_t *json = srv_json_load(line, &syntax);
    if (json && !json_is_object(json) && !json_is_array(json)) {
        json_decref(json);
        cli_refuse(err, "bad JSON (it is not an object); write one UTF-8 object on each line");
        return NULL;
    }
    if (!json && json_error_code(&syntax) == json_error_out_of_memory)
        cli_out_of_memory();
    if (!json)
        cli_refuse(err, "bad JSON at column %d (%s); write one UTF-8 object on each line",
                   syntax.column, syntax.text);
    return json;
}

/* NULL if it is null too. */
static json_t *field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool has_prompt_list(const json_t *body)
{
    const json_t *first = json_array_get(field(body, "prompt"), 0);
    return json_is_string(first) || json_is_array(first);
}

bool cli_line_may_branch(const json_t *line)
{
    const json_t *body = field(line, "body") ? field(line, "body") : line;
    return json_number_value(field(body, "n")) > 1 ||
           json_number_value(field(body, "n_cmpl")) > 1 ||
           json_number_value(field(body, "best_of")) > 1 || has_prompt_list(body);
}

cli_task *cli_task_create(const cli_task_context *context, json_t *line, size_t line_number)
{
    cli_task *task = cli_calloc(1, sizeof(*task));
    task->context = context;
    task->line = line_number;
    task->custom_id = json_incref(field(line, "custom_id"));
    task->is_openai = field(line, "method") || field(line, "url") || field(line, "body");
    task->request =
        cli_request_start(context->served.model, &context->served.template, context->options);
    task->request.json = line;
    return task;
}

static void reserve_replies(cli_task *task, size_t count)
{
    task->reply_count = count;
    task->replies = cli_calloc(count, sizeof(cli_reply));
}

static void finish_plain(cli_task *task, bool is_valid)
{
    if (is_valid)
        reserve_replies(task, 1);
    else
        cli_task_fail(task, 400, task->request.err.message);
}

void cli_task_read_prompt(cli_task *task, cli_text prompt)
{
    finish_plain(task, cli_request_from_prompt(&task->request, prompt));
}

/* The server's defaults, but for those that a flag was given for. */
static tandem_request_params openai_defaults(const cli_task_context *context)
{
    const cli_options *o = context->options;
    const tandem_request_params *server = &context->served.defaults;
    tandem_request_params p = o->request;
    p.repetition_penalty = server->repetition_penalty;
    p.logprobs = 0;
    if (!o->has_temperature)
        p.temperature = server->temperature;
    if (!o->has_top_k)
        p.top_k = server->top_k;
    if (!o->has_top_p)
        p.top_p = server->top_p;
    if (!o->has_min_p)
        p.min_p = server->min_p;
    return p;
}

static void add_system(const cli_options *options, const srv_protocol *protocol, json_t *body)
{
    const char *key = protocol == &srv_responses ? "instructions" : "system";
    if (protocol != &srv_responses && protocol != &srv_anthropic)
        cli_add_system(options, field(body, "messages"));
    else if (options->system && !field(body, key))
        srv_set(body, key, json_string(options->system));
}

/* A plain line's result has no headers to name such fields in. */
static bool check_ignored(cli_task *task, srv_fault *fault)
{
    const char *names = task->client.ignored_fields.text;
    if (task->is_openai || !*names)
        return true;
    srv_generation_destroy(task->generation);
    task->generation = NULL;
    return srv_fail(fault, 400, NULL,
                    "the field \"%.*s\" is not supported; remove it, or check its spelling",
                    (int)strcspn(names, ","), names);
}

/* Has the server's code read the body, which it releases. */
static bool read_body(cli_task *task, json_t *body, const srv_protocol *protocol, srv_fault *fault)
{
    const cli_options *options = task->context->options;
    srv_served served = task->context->served;
    served.defaults = task->is_openai ? openai_defaults(task->context) : options->request;
    json_object_del(body, "stream");
    json_object_del(body, "stream_options");
    add_system(options, protocol, body);
    cli_text text = {0};
    srv_write_exact(&text, body, JSON_COMPACT);
    if (protocol == &srv_openai_completions || cli_request_can_render(&task->request))
        task->generation = srv_generation_read(protocol, &served, text, &task->client, fault);
    else
        srv_fail(fault, 400, NULL, "%s", task->request.err.message);
    free(text.data);
    if (!task->generation || !check_ignored(task, fault))
        return false;

    /* The request's body has our names for these, whichever the line had. */
    srv_request *request = srv_generation_request(task->generation);
    if (!field(request->body, "seed"))
        request->params.seed = task->request.params.seed;
    if (!field(request->body, "max_tokens") && (options->request.max_tokens || !task->is_openai))
        request->params.max_tokens = options->request.max_tokens;
    reserve_replies(task, request->prompt_count * request->replies_per_prompt);
    return true;
}

static bool read_openai(cli_task *task)
{
    json_t *line = task->request.json, *value, *url = field(line, "url");
    const char *key;
    json_object_foreach (line, key, value) {
        if (strcmp(key, "method") != 0 && strcmp(key, "url") != 0 && strcmp(key, "body") != 0 &&
            !json_is_null(value) && !cli_is_label(key, value))
            return srv_refuse(&task->fault, key,
                              "has no place beside \"url\"; move it into \"body\"");
    }
    if (field(line, "method") && !srv_is(field(line, "method"), "POST"))
        return srv_refuse(&task->fault, "method", "must be POST");
    for (size_t i = 0; i < sizeof(routes) / sizeof(routes[0]); i++) {
        if (srv_is(url, routes[i].url))
            task->protocol = routes[i].protocol;
    }
    if (!task->protocol)
        return srv_refuse(
            &task->fault, "url",
            "must be /v1/chat/completions, /v1/completions, /v1/responses or /v1/messages");
    if (!json_is_object(field(line, "body")))
        return srv_refuse(&task->fault, "body", "must be an object");
    if (task->context->bad_defaults.status)
        return srv_fail(&task->fault, 500, NULL, "%s", task->context->bad_defaults.message);
    return read_body(task, json_incref(field(line, "body")), task->protocol, &task->fault);
}

static bool has_row(const srv_field *row, const char *name)
{
    return srv_field_find(row, name)->name != NULL;
}

/* Whether the line asks for something that only the server's code does. */
static bool needs_server(json_t *line)
{
    const srv_field *table = field(line, "messages") ? srv_chat_fields : srv_completion_fields;
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) {
        if (!json_is_null(value) && !cli_is_plain_field(key, value) && has_row(table, key))
            return true;
    }
    const json_t *tools = field(line, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (json_is_true(field(field(json_array_get(tools, i), "function"), "strict")))
            return true;
    }
    return has_prompt_list(line);
}

/* A field of chats, on a line that has a prompt; or NULL. */
static const char *find_misplaced(json_t *line)
{
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) {
        if (!json_is_null(value) && !cli_is_plain_field(key, value) &&
            has_row(srv_chat_fields, key) && !has_row(srv_completion_fields, key))
            return key;
    }
    return NULL;
}

void cli_task_read_line(cli_task *task, uint64_t repeat)
{
    json_t *line = task->request.json;
    task->request.params.seed += cli_mix(repeat);
    if (task->is_openai) {
        read_openai(task);
        return;
    }
    bool is_chat = field(line, "messages") != NULL;
    const char *misplaced = is_chat ? NULL : find_misplaced(line);
    if (misplaced) {
        srv_fail(&task->fault, 400, NULL, "\"%s\" goes with \"messages\", not with \"prompt\"",
                 misplaced);
        return;
    }
    if (needs_server(line)) {
        read_body(task, cli_without_labels(line),
                  is_chat ? &srv_openai_chat : &srv_openai_completions, &task->fault);
        return;
    }

    /* Tools alone bind the reply to nothing. Where the server's code cannot take them, as when it
     * does not know the template's form of call, any calls stay in the text. */
    if (is_chat && json_array_size(field(line, "tools")) &&
        read_body(task, cli_without_labels(line), &srv_openai_chat, &(srv_fault){0}))
        return;
    finish_plain(task, cli_request_from_json(&task->request));
}
