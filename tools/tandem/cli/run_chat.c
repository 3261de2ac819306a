/* A chat on the terminal. Each turn submits the whole conversation, and the engine reuses the KV
 * of the part that it has seen. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/chat.h"
#include "cli/editor.h"
#include "cli/show.h"
#include "cli/wrap.h"
#include "common/cli.h"
#include "common/result.h"
#include "common/signals.h"

#define POLL_MS 50

/* A reply under way. */
typedef struct turn {
    cli_result reply;
    cli_text reasoning;
    cli_wrap answer_lines, reasoning_lines;
    bool is_reasoning; /* for cli_show_reasoning() */
    size_t prompt_tokens, reused_tokens;
    double asked_s, first_token_s, last_token_s;
} turn;

size_t cli_chat_first_turn(const json_t *messages)
{
    const char *role = json_string_value(json_object_get(json_array_get(messages, 0), "role"));
    return role && strcmp(role, "system") == 0;
}

void cli_chat_insert(json_t *messages, size_t index, const char *role, cli_text content)
{
    if (json_array_insert_new(messages, index, cli_message(role, content)) != 0)
        cli_out_of_memory();
}

static cli_request start_request(const cli_chat *c)
{
    cli_request request = cli_request_start(c->run->model, &c->run->template, c->run->options);
    request.params = cli_chat_settings_for_turn(&c->settings);
    return request;
}

/* The system message, the turns from `forgotten` messages after it on, and the question. */
static bool render(const cli_chat *c, size_t forgotten, cli_text question, cli_request *request)
{
    size_t first = cli_chat_first_turn(c->messages);
    json_t *messages = json_array();
    for (size_t i = 0; i < json_array_size(c->messages); i++) {
        if ((i < first || i >= first + forgotten) &&
            json_array_append(messages, json_array_get(c->messages, i)) != 0)
            cli_out_of_memory();
    }
    cli_chat_insert(messages, json_array_size(messages), "user", question);
    cli_request_free(request);
    *request = start_request(c);
    bool is_valid = cli_request_from_messages(request, messages);
    json_decref(messages);
    return is_valid;
}

/* Raises *forgotten if the turns leave the reply under a quarter of the context. Forgetting any
 * loses the KV of the rest, so it then bisects for the fewest that free half. */
static bool render_to_fit(const cli_chat *c, size_t *forgotten, cli_text question,
                          cli_request *request)
{
    uint32_t asked = c->settings.params.max_tokens;
    size_t reply = asked && asked < c->context / 4 ? asked : c->context / 4;
    if (!render(c, *forgotten, question, request))
        return false;
    if (request->params.prompt_len <= c->context - (reply ? reply : 1))
        return true;

    size_t too_few = *forgotten / 2;
    size_t enough = (json_array_size(c->messages) - cli_chat_first_turn(c->messages)) / 2;
    while (enough - too_few > 1) {
        size_t turns = too_few + (enough - too_few) / 2;
        if (!render(c, 2 * turns, question, request))
            return false;
        if (request->params.prompt_len <= c->context / 2)
            enough = turns;
        else
            too_few = turns;
    }
    *forgotten = 2 * enough;
    return render(c, *forgotten, question, request);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void show(const cli_chat *c, turn *t, const tandem_event *event)
{
    bool is_last = event->finish != TANDEM_FINISH_NONE;
    cli_text reasoning = cli_wrap_push(&t->reasoning_lines, event->reasoning, event->reasoning_len,
                                       cli_terminal_columns(stderr), is_last || event->text_len);
    tandem_event wrapped = *event;
    wrapped.reasoning = reasoning.data;
    wrapped.reasoning_len = reasoning.size;
    cli_show_reasoning(&wrapped, &t->is_reasoning);
    if (c->run->options->json)
        return;
    cli_text answer = cli_wrap_push(&t->answer_lines, event->text, event->text_len,
                                    cli_terminal_columns(stdout), is_last);
    cli_show_text(stdout, answer.data, answer.size);
}

static void take_event(turn *t, const tandem_event *event)
{
    if (event->token >= 0) {
        t->last_token_s = now_s();
        if (!t->reply.tokens) {
            t->first_token_s = t->last_token_s;
            t->reused_tokens = event->reused_prompt_tokens;
        }
    }
    cli_text_append(&t->reasoning, event->reasoning, event->reasoning_len);
    cli_result_add(&t->reply, event);
}

/* Gathers the reply. After Ctrl-C it does not wait for the request's last events, which the next
 * call passes over. */
static void receive(cli_chat *c, turn *t)
{
    tandem_engine *engine = c->run->engine;
    cli_result *reply = &t->reply;
    while (!reply->finish_reason && !reply->error) {
        const tandem_event *event;
        tandem_error err;
        if (cli_take_interrupt() || cli_must_quit() || ferror(stdout)) {
            tandem_engine_cancel(engine, reply->id);
            reply->finish_reason = "cancelled";
            c->run->was_cut_short = true;
            break;
        }
        tandem_status status = tandem_engine_poll(engine, POLL_MS, &event, &err);
        if (status == TANDEM_OK && event->request == reply->id) {
            show(c, t, event);
            take_event(t, event);
            c->run->was_cut_short = false;
        } else if (status != TANDEM_OK && status != TANDEM_E_TIMEOUT) {
            cli_result_fail(reply, err.message);
        }
    }
    show(c, t, &(tandem_event){.finish = TANDEM_FINISH_CANCELLED}); /* any word still held back */
}

/* The first token comes of the prompt, so the rate is that of the others. */
static void show_speed(const turn *t)
{
    size_t tokens = json_array_size(t->reply.tokens);
    if (tokens == 0 || !isatty(STDERR_FILENO))
        return;
    char rate[48] = "", line[192];
    if (t->last_token_s > t->first_token_s)
        snprintf(rate, sizeof(rate), ", %.1f tokens/s",
                 (double)(tokens - 1) / (t->last_token_s - t->first_token_s));
    int length = snprintf(line, sizeof(line), "%zu token%s%s; prompt of %zu (%zu cached) in %.2f s",
                          tokens, tokens == 1 ? "" : "s", rate, t->prompt_tokens, t->reused_tokens,
                          t->first_token_s - t->asked_s);
    cli_show_dimmed(line, (size_t)length);
    fputs("\n\n", stderr);
}

static void conclude(cli_chat *c, turn *t)
{
    cli_result *reply = &t->reply;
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
                t->prompt_tokens + json_array_size(reply->tokens) < c->context
                    ? "the reply ended at max_tokens, which /set changes"
                    : "the reply ended where the context is full");
    if (!c->status)
        show_speed(t);
}

/* False, after saying why, if the request was refused. */
static bool ask(cli_chat *c, cli_request *request, bool is_valid, cli_result *reply)
{
    if (is_valid && tandem_engine_submit(c->run->engine, &request->params, &reply->id,
                                         &request->err) == TANDEM_OK)
        return true;
    cli_fail(CLI_FAILED, "%s", request->err.message);
    if (request->err.status == TANDEM_E_DEVICE || request->err.status == TANDEM_E_DEVICE_LOST)
        c->status = CLI_FAILED;
    return false;
}

static void add_reply(json_t *messages, const turn *t)
{
    size_t index = json_array_size(messages);
    cli_chat_insert(messages, index, "assistant", t->reply.text);
    if (t->reasoning.size)
        json_object_set_new(json_array_get(messages, index), "reasoning_content",
                            json_stringn(t->reasoning.data, t->reasoning.size));
}

/* The conversation changes only if some reply comes of it. */
static void take_turn(cli_chat *c, cli_text text)
{
    cli_request request = start_request(c);
    turn t = {.asked_s = now_s()};
    cli_text_append(&t.reply.text, "", 0);
    size_t forgotten = c->forgotten;
    bool is_valid = c->is_raw ? cli_request_from_prompt(&request, text)
                              : render_to_fit(c, &forgotten, text, &request);
    if (ask(c, &request, is_valid, &t.reply)) {
        if (forgotten > c->forgotten)
            fprintf(stderr,
                    "tandem: the context of %u tokens is nearly full; the oldest %zu "
                    "messages are forgotten, though /save keeps them\n",
                    c->context, forgotten);
        t.prompt_tokens = request.params.prompt_len;
        receive(c, &t);
        conclude(c, &t);
    }
    if (!c->is_raw && json_array_size(t.reply.tokens)) {
        cli_chat_insert(c->messages, json_array_size(c->messages), "user", text);
        add_reply(c->messages, &t);
        c->forgotten = forgotten;
    }
    free(t.reasoning.data);
    cli_wrap_free(&t.answer_lines);
    cli_wrap_free(&t.reasoning_lines);
    cli_result_free(&t.reply);
    cli_request_free(&request);
}

int cli_run_chat(cli_run *run)
{
    tandem_stats stats = {.size = sizeof(stats)};
    tandem_engine_stats(run->engine, &stats);
    cli_chat c = {.run = run,
                  .settings = cli_chat_settings_start(run->model, run->options),
                  .is_raw = cli_is_raw(&run->template, run->options),
                  .context = stats.context_tokens,
                  .messages = cli_conversation_start(run->options)};
    cli_warn_of_idle_filters(run->options, c.settings.params.temperature);
    if (c.is_raw)
        cli_log(NULL, TANDEM_LOG_INFO,
                "with no chat template, each message is continued by itself");
    cli_log(NULL, TANDEM_LOG_INFO, "type a message, or /help; Ctrl-D leaves");

    cli_editor *editor = cli_editor_open();
    for (bool was_interrupted = false; !c.is_over && !c.status && !cli_must_quit();) {
        cli_text text;
        cli_typed typed = cli_editor_read(editor, &text);
        if (typed == CLI_TYPED_INTERRUPT && !was_interrupted)
            cli_log(NULL, TANDEM_LOG_INFO, "Ctrl-C again, or Ctrl-D, leaves");
        else if (typed != CLI_TYPED_MESSAGE)
            c.is_over = true;
        else if (!cli_chat_obey(&c, text.data) && strspn(text.data, " \t\n") < text.size)
            take_turn(&c, text);
        was_interrupted = typed == CLI_TYPED_INTERRUPT;
        free(text.data);
    }
    cli_editor_close(editor);
    json_decref(c.messages);
    return cli_must_quit() ? CLI_FAILED : c.status;
}
