/* A task's replies in the engine, and its result. task_read.c reads its line. */
#include "cli/task.h"

#include <stdlib.h>
#include <string.h>

#include "common/cli.h"
#include "common/wording.h"
#include "server/core/values.h"

void cli_task_cancel(const cli_task *task)
{
    for (size_t i = 0; i < task->submitted; i++) {
        if (task->replies[i].id)
            tandem_engine_cancel(task->context->served.engine, task->replies[i].id);
    }
}

void cli_task_fail(cli_task *task, unsigned status, const char *message)
{
    if (!task->fault.status)
        srv_fail(&task->fault, status, NULL, "%s", message);
    cli_task_cancel(task);
}

bool cli_task_is_waiting(const cli_task *task)
{
    return !task->fault.status && task->submitted < task->reply_count;
}

bool cli_task_has_ended(const cli_task *task)
{
    return !cli_task_is_waiting(task) && task->running == 0;
}

static void blame(cli_task *task, const tandem_error *err)
{
    const srv_request *served = task->generation ? srv_generation_request(task->generation) : NULL;
    srv_blame(&task->fault, err, served ? served->body : NULL,
              served ? srv_request_suspect(served) : "");
    task->lacked_memory = err->status == TANDEM_E_NO_MEMORY;
    cli_task_cancel(task);
}

bool cli_task_submit(cli_task *task, bool may_wait)
{
    srv_request *served = task->generation ? srv_generation_request(task->generation) : NULL;
    cli_reply *reply = &task->replies[task->submitted];
    tandem_request_params params =
        served ? srv_reply_params(served, task->submitted) : task->request.params;
    reply->task = task;
    params.user = reply;
    tandem_error err;
    if (tandem_engine_submit(task->context->served.engine, &params, &reply->id, &err)) {
        if (err.status == TANDEM_E_NO_MEMORY && may_wait)
            return false;
        blame(task, &err);
        return true;
    }
    task->running++;
    if (++task->submitted < task->reply_count)
        return true;

    /* The trees may be many times the size of the line, and the queue is long. */
    cli_request_free(&task->request);
    task->request = (cli_request){0};
    if (served)
        json_object_clear(served->body);
    return true;
}

/* Whether the result has "text" and "tokens". */
static bool has_one_text(const cli_task *task)
{
    return !task->is_openai && task->reply_count == 1 &&
           !(task->generation && srv_generation_request(task->generation)->is_scoring);
}

void cli_task_take(cli_task *task, const tandem_event *event)
{
    cli_reply *reply = event->user;
    if (event->finish != TANDEM_FINISH_NONE) {
        reply->id = 0;
        task->running--;
    }
    if (task->fault.status)
        return;
    if (event->finish == TANDEM_FINISH_ERROR) {
        blame(task, event->error);
        return;
    }
    if (has_one_text(task))
        cli_result_add(&reply->result, event);
    if (task->generation)
        srv_generation_take(task->generation, (size_t)(reply - task->replies), event,
                            &task->response, &task->fault);
    if (task->fault.status)
        cli_task_cancel(task);
}

char *cli_task_error(const cli_task *task)
{
    if (!task->fault.status)
        return NULL;
    cli_text text = {0};
    if (task->line)
        srv_print(&text, "line %zu: ", task->line);
    srv_print(&text, "%s", task->fault.message);
    cli_name_flags(text.data);
    return text.data;
}

static void append_headers(const srv_client *client, cli_text *out)
{
    const char *fields = client->ignored_fields.text, *tools = client->omitted_tools.text;
    if (!*fields && !*tools)
        return;
    srv_print(out, ", \"headers\": ");
    srv_write_exact(out,
                    srv_pack("{ss*ss*}", SRV_IGNORED_FIELDS_HEADER, *fields ? fields : NULL,
                             SRV_OMITTED_TOOLS_HEADER, *tools ? tools : NULL),
                    0);
}

static void append_response(const cli_task *task, cli_text *out)
{
    srv_print(out, "\"response\": {\"status_code\": %u, \"body\": ",
              task->fault.status ? task->fault.status : 200);
    if (!task->fault.status)
        cli_text_append(out, task->response.data, task->response.size);
    else if (task->protocol)
        task->protocol->write_fault(NULL, &task->fault, out);
    else
        srv_write_json(out, srv_fault_json(&task->fault));
    append_headers(&task->client, out);
    srv_print(out, "}, \"error\": null");
}

static json_t *plain_result(const cli_task *task)
{
    char *error = cli_task_error(task);
    if (error) {
        json_t *result = srv_pack("{so}", "error", cli_json_text(error));
        free(error);
        return result;
    }
    json_t *result =
        has_one_text(task) ? cli_result_json(&task->replies[0].result) : srv_pack("{}");
    if (task->generation) {
        json_t *response =
            json_loadb(task->response.data, task->response.size, JSON_ALLOW_NUL, NULL);
        srv_set(result, "choices", json_incref(json_object_get(response, "choices")));
        json_decref(response);
    }
    return result;
}

char *cli_task_members(const cli_task *task)
{
    cli_text out = {0};
    if (task->custom_id) {
        srv_print(&out, "\"custom_id\": ");
        srv_write_exact(&out, json_incref(task->custom_id), JSON_ENCODE_ANY);
        srv_print(&out, ", ");
    }
    if (task->is_openai)
        append_response(task, &out);
    else
        srv_write_exact(&out, plain_result(task), JSON_EMBED | JSON_REAL_PRECISION(7));
    return out.data;
}

void cli_task_destroy(cli_task *task)
{
    if (!task)
        return;
    for (size_t i = 0; i < task->reply_count; i++)
        cli_result_free(&task->replies[i].result);
    free(task->replies);
    free(task->response.data);
    srv_generation_destroy(task->generation);
    cli_request_free(&task->request);
    json_decref(task->custom_id);
    free(task);
}
