/* A chat on the terminal. Each turn submits the whole conversation, and the engine reuses the KV
 * of the part that it has seen. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/editor.h"
#include "cli/run.h"
#include "cli/show.h"
#include "common/cli.h"
#include "common/result.h"
#include "common/signals.h"

#define POLL_MS 50

static const char help[] =
    "  /system TEXT  set the system message; without TEXT, remove it\n"
    "  /clear        forget the conversation, but for the system message\n"
    "  /exit         leave, as Ctrl-D does\n"
    "Ctrl-C stops a reply. A backslash at the end of a line continues the message.\n";

typedef struct chat {
    cli_run *run;
    bool is_raw;
    uint32_t context;   /* tokens */
    json_t *messages;   /* perhaps a system message, then pairs of user and assistant */
    cli_text reasoning; /* of the reply under way */
    size_t replies;
    int status;
} chat;

static size_t first_turn(const json_t *messages)
{
    const char *role = json_string_value(json_object_get(json_array_get(messages, 0), "role"));
    return role && strcmp(role, "system") == 0;
}

static void insert(json_t *messages, size_t index, const char *role, cli_text content)
{
    if (json_array_insert_new(messages, index, cli_message(role, content)) != 0)
        cli_out_of_memory();
}

static bool render(const chat *c, json_t *messages, cli_request *request)
{
    cli_request_free(request);
    *request = cli_request_start(c->run->model, &c->run->template, c->run->options);
    return cli_request_from_messages(request, messages);
}

/* Renders `messages`, less their oldest turns if they leave the reply under a quarter of the
 * context. Dropping any loses the KV of the rest, so it then frees half. */
static bool render_to_fit(const chat *c, json_t *messages, cli_request *request)
{
    uint32_t asked = c->run->options->request.max_tokens;
    size_t reply = asked && asked < c->context / 4 ? asked : c->context / 4;
    size_t most = c->context - (reply ? reply : 1), first = first_turn(messages);
    while (render(c, messages, request)) {
        if (request->params.prompt_len <= most || json_array_size(messages) == first + 1)
            return true;
        most = c->context / 2;
        json_array_remove(messages, first);
        json_array_remove(messages, first);
    }
    return false;
}

/* Gathers the reply. After Ctrl-C it does not wait for the request's last events, which the next
 * call passes over. */
static void receive(chat *c, cli_result *reply)
{
    tandem_engine *engine = c->run->engine;
    bool is_reasoning = false;
    while (!reply->finish_reason && !reply->error) {
        const tandem_event *event;
        tandem_error err;
        if (cli_take_interrupt() || cli_must_quit() || ferror(stdout)) {
            tandem_engine_cancel(engine, reply->id);
            reply->finish_reason = "cancelled";
            c->run->was_cut_short = true;
            return;
        }
        tandem_status status = tandem_engine_poll(engine, POLL_MS, &event, &err);
        if (status == TANDEM_OK && event->request == reply->id) {
            cli_text_append(&c->reasoning, event->reasoning, event->reasoning_len);
            cli_show_reasoning(event, &is_reasoning);
            if (!c->run->options->json)
                cli_show_text(stdout, event->text, event->text_len);
            cli_result_add(reply, event);
            c->run->was_cut_short = false;
        } else if (status != TANDEM_OK && status != TANDEM_E_TIMEOUT) {
            cli_result_fail(reply, err.message);
        }
    }
}

static void conclude(chat *c, cli_result *reply, size_t prompt_tokens)
{
    if (!reply->tokens)
        reply->tokens = json_array();
    if (c->run->options->json)
        cli_result_print(reply, c->replies++);
    else
        fputs("\n\n", stdout);
    if (fflush(stdout) != 0 || ferror(stdout))
        c->status = cli_fail(CLI_FAILED, "cannot write the output: %s", strerror(errno));
    else if (reply->error)
        c->status = cli_fail(CLI_FAILED, "%s", reply->error);
    else if (strcmp(reply->finish_reason, "length") == 0)
        cli_log(NULL, TANDEM_LOG_INFO,
                prompt_tokens + json_array_size(reply->tokens) < c->context
                    ? "the reply ended at --max-tokens"
                    : "the reply ended where the context is full");
}

/* False, after saying why, if the request was refused. */
static bool ask(chat *c, cli_request *request, bool is_valid, cli_result *reply)
{
    if (is_valid && tandem_engine_submit(c->run->engine, &request->params, &reply->id,
                                         &request->err) == TANDEM_OK)
        return true;
    cli_fail(CLI_FAILED, "%s", request->err.message);
    if (request->err.status == TANDEM_E_DEVICE || request->err.status == TANDEM_E_DEVICE_LOST)
        c->status = CLI_FAILED;
    return false;
}

/* The conversation changes only if some reply comes of it. */
static void take_turn(chat *c, cli_text text)
{
    cli_request request = cli_request_start(c->run->model, &c->run->template, c->run->options);
    cli_result reply = {0};
    cli_text_append(&reply.text, "", 0);
    json_t *messages = json_copy(c->messages);
    insert(messages, json_array_size(messages), "user", text);
    bool is_valid =
        c->is_raw ? cli_request_from_prompt(&request, text) : render_to_fit(c, messages, &request);
    if (ask(c, &request, is_valid, &reply)) {
        size_t dropped = json_array_size(c->messages) + 1 - json_array_size(messages);
        if (dropped)
            fprintf(stderr,
                    "tandem: the context of %u tokens is nearly full; the oldest %zu "
                    "messages are forgotten\n",
                    c->context, dropped);
        receive(c, &reply);
        conclude(c, &reply, request.params.prompt_len);
    }
    if (!c->is_raw && json_array_size(reply.tokens)) {
        insert(messages, json_array_size(messages), "assistant", reply.text);
        if (c->reasoning.size)
            json_object_set_new(json_array_get(messages, json_array_size(messages) - 1),
                                "reasoning_content",
                                json_stringn(c->reasoning.data, c->reasoning.size));
        json_decref(c->messages);
        c->messages = json_incref(messages);
    }
    json_decref(messages);
    free(c->reasoning.data);
    c->reasoning = (cli_text){0};
    cli_result_free(&reply);
    cli_request_free(&request);
}

/* A slash and letters. A path such as /etc/hosts starts a message, not a command. */
static size_t command_length(const char *text)
{
    size_t length = text[0] == '/';
    while (length && (islower((unsigned char)text[length]) || text[length] == '?'))
        length++;
    return length > 1 && (!text[length] || isspace((unsigned char)text[length])) ? length : 0;
}

static bool is_command(const char *text, const char *name)
{
    return command_length(text) == strlen(name) && strncmp(text, name, strlen(name)) == 0;
}

/* False if the chat is over. */
static bool obey(chat *c, char *text)
{
    char *rest = text + command_length(text);
    rest += strspn(rest, " \t\n");
    if (is_command(text, "/exit") || is_command(text, "/quit") || is_command(text, "/bye"))
        return false;
    if (is_command(text, "/clear")) {
        while (json_array_size(c->messages) > first_turn(c->messages))
            json_array_remove(c->messages, json_array_size(c->messages) - 1);
    } else if (is_command(text, "/system") && c->is_raw) {
        cli_fail(CLI_FAILED, "a system message needs a chat template");
    } else if (is_command(text, "/system")) {
        if (first_turn(c->messages))
            json_array_remove(c->messages, 0);
        if (*rest)
            insert(c->messages, 0, "system", (cli_text){rest, strlen(rest)});
    } else {
        if (!is_command(text, "/help") && !is_command(text, "/?"))
            cli_fail(CLI_FAILED, "that is no command; to send it, put a space before it");
        fputs(help, stderr);
    }
    return true;
}

int cli_run_chat(cli_run *run)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(run->engine, &stats);
    chat c = {.run = run,
              .is_raw = cli_is_raw(&run->template, run->options),
              .context = stats.context_tokens,
              .messages = cli_conversation_start(run->options)};
    if (c.is_raw)
        cli_log(NULL, TANDEM_LOG_INFO,
                "with no chat template, each message is continued by itself");
    cli_log(NULL, TANDEM_LOG_INFO, "type a message, or /help; Ctrl-D leaves");

    cli_editor *editor = cli_editor_open();
    for (bool goes_on = true, was_interrupted = false; goes_on && !c.status && !cli_must_quit();) {
        cli_text text;
        cli_typed typed = cli_editor_read(editor, &text);
        if (typed == CLI_TYPED_INTERRUPT && !was_interrupted)
            cli_log(NULL, TANDEM_LOG_INFO, "Ctrl-C again, or Ctrl-D, leaves");
        else if (typed != CLI_TYPED_MESSAGE)
            goes_on = false;
        else if (command_length(text.data))
            goes_on = obey(&c, text.data);
        else if (strspn(text.data, " \t\n") < text.size)
            take_turn(&c, text);
        was_interrupted = typed == CLI_TYPED_INTERRUPT;
        free(text.data);
    }
    cli_editor_close(editor);
    json_decref(c.messages);
    return cli_must_quit() ? CLI_FAILED : c.status;
}
