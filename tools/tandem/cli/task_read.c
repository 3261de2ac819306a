/* From a line of a batch to a task's replies. task.h describes the kinds of line. */
#include <stdlib.h>
#include <string.h>

#include "cli/hash.h"
#include "cli/task.h"
#include "common/cli.h"
#include "server/core/values.h"
#include "server/openai/openai.h"
#include "server/openai/tables.h"

#define CHAT_URL "/v1/chat/completions"
#define COMPLETIONS_URL "/v1/completions"

json_t *cli_line_parse(cli_text line, tandem_error *err)
{
    json_error_t syntax;
    json_t *json =
        json_loadb(line.data, line.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &syntax);
    /* The server takes an integer beyond 64 bits, such as a schema's bound, as a real. */
    if (!json && json_error_code(&syntax) == json_error_numeric_overflow)
        json = srv_parse(line, srv_any_field, &(srv_fault){0});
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

/* Has the server's code read the body, which it releases. */
static bool read_body(cli_task *task, json_t *body, bool is_chat, srv_fault *fault)
{
    const cli_options *options = task->context->options;
    srv_served served = task->context->served;
    served.defaults = task->is_openai ? openai_defaults(task->context) : options->request;
    bool has_seed = field(body, "seed") != NULL;
    bool has_limit = field(body, "max_tokens") || field(body, "max_completion_tokens");
    json_object_del(body, "stream");
    json_object_del(body, "stream_options");
    cli_add_system(options, field(body, "messages"));
    char *text = json_dumps(body, JSON_COMPACT);
    json_decref(body);
    if (!text)
        cli_out_of_memory();
    if (!is_chat || cli_request_can_render(&task->request))
        task->generation = srv_generation_read(is_chat ? &srv_openai_chat : &srv_openai_completions,
                                               &served, (cli_text){text, strlen(text)}, fault);
    else
        srv_fail(fault, 400, NULL, "%s", task->request.err.message);
    free(text);
    if (!task->generation)
        return false;

    srv_request *request = srv_generation_request(task->generation);
    if (!has_seed)
        request->params.seed = task->request.params.seed;
    if (!has_limit && (options->request.max_tokens || !task->is_openai))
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
    if (!srv_is(url, CHAT_URL) && !srv_is(url, COMPLETIONS_URL))
        return srv_refuse(&task->fault, "url", "must be " CHAT_URL " or " COMPLETIONS_URL);
    if (!json_is_object(field(line, "body")))
        return srv_refuse(&task->fault, "body", "must be an object");
    if (task->context->bad_defaults.status)
        return srv_fail(&task->fault, 500, NULL, "%s", task->context->bad_defaults.message);
    return read_body(task, json_incref(field(line, "body")), srv_is(url, CHAT_URL), &task->fault);
}

static bool has_row(const srv_field *row, const char *name)
{
    while (row && !(row->name && strcmp(row->name, name) == 0))
        row = row->name ? row + 1 : row->rest;
    return row != NULL;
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
        read_body(task, cli_without_labels(line), is_chat, &task->fault);
        return;
    }

    /* Tools alone bind the reply to nothing. Where the server's code cannot take them, as when it
     * does not know the template's form of call, any calls stay in the text. */
    if (is_chat && json_array_size(field(line, "tools")) &&
        read_body(task, cli_without_labels(line), true, &(srv_fault){0}))
        return;
    finish_plain(task, cli_request_from_json(&task->request));
}
