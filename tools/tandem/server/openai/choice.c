#include "server/openai/choice.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/cli.h"
#include "server/core/values.h"

void srv_choice_free(srv_choice *choice)
{
    for (size_t i = 0; i < choice->call_count; i++) {
        free(choice->calls[i].name.data);
        free(choice->calls[i].arguments.data);
    }
    free(choice->calls);
    free(choice->reasoning.data);
    free(choice->content.data);
    json_decref(choice->logprobs.json);
}

static void echo_prompt(srv_choice *choice, const tandem_event *first)
{
    const srv_request *request = choice->request;
    const srv_prompt *prompt = &request->prompts[choice->index / request->replies_per_prompt];
    cli_text_append(&choice->content, prompt->text.data, prompt->text.size);
    if (choice->options->has_logprobs)
        srv_logprobs_add_prompt(&choice->logprobs, prompt, first);
}

/* A message has one content, so texts that calls have parted become its paragraphs. */
static void add_text(srv_choice *choice, const srv_event *event)
{
    if (choice->has_text && choice->follows_call)
        srv_print(&choice->content, "\n\n");
    cli_text_append(&choice->content, event->text, event->length);
    choice->has_text = true;
    choice->follows_call = false;
}

static void add_call(srv_choice *choice, const srv_event *event)
{
    choice->calls = cli_realloc(choice->calls, (choice->call_count + 1) * sizeof(*choice->calls));
    srv_choice_call *call = &choice->calls[choice->call_count++];
    *call = (srv_choice_call){0};
    snprintf(call->id, sizeof(call->id), "%s", event->call_id);
    cli_text_append(&call->name, event->text, event->length);
    choice->follows_call = true;
}

static const char *finish_reason(const srv_choice *choice, srv_ending ending)
{
    if (ending == SRV_ENDED_IN_CALLS)
        return choice->options->uses_functions ? "function_call" : "tool_calls";
    return ending == SRV_ENDED_AT_LIMIT ? "length" : "stop";
}

void srv_choice_add(srv_choice *choice, const srv_event *event)
{
    switch (event->kind) {
    case SRV_EVENT_START:
        if (choice->options->echoes)
            echo_prompt(choice, event->token);
        break;
    case SRV_EVENT_REASONING:
        cli_text_append(&choice->reasoning, event->text, event->length);
        break;
    case SRV_EVENT_TEXT:
        add_text(choice, event);
        break;
    case SRV_EVENT_CALL:
        add_call(choice, event);
        break;
    case SRV_EVENT_ARGUMENTS:
        cli_text_append(&choice->calls[event->call].arguments, event->text, event->length);
        break;
    case SRV_EVENT_TOKEN:
        if (choice->options->keeps_stop && event->token->stop)
            srv_print(&choice->content, "%s", event->token->stop);
        choice->tokens++;
        choice->logprob_sum += event->token->logprob;
        if (choice->options->has_logprobs)
            srv_logprobs_add(&choice->logprobs, event->token);
        break;
    case SRV_EVENT_END:
        choice->finish_reason = finish_reason(choice, event->ending);
        break;
    case SRV_EVENT_USAGE:
        break;
    }
}

/* In a stream, only a call's first chunk has its id, type and name. */
static json_t *take_call(srv_choice *choice, size_t index)
{
    srv_choice_call *call = &choice->calls[index];
    json_t *item = srv_pack("{}"), *function = srv_pack("{}");
    if (choice->request->is_streamed)
        srv_set(item, "index", json_integer((json_int_t)index));
    if (!call->is_announced) {
        srv_set(item, "id", json_string(call->id));
        srv_set(item, "type", json_string("function"));
        srv_set(function, "name", json_string(call->name.data));
        call->is_announced = true;
    }
    srv_set(function, "arguments", srv_take_text(&call->arguments));
    srv_set(item, "function", function);
    return item;
}

/* Adds to `message` what has gathered since it was last taken. */
static json_t *take_message(srv_choice *choice, json_t *message)
{
    if (choice->reasoning.size)
        srv_set(message, "reasoning_content", srv_take_text(&choice->reasoning));
    if (choice->content.size)
        srv_set(message, "content", srv_take_text(&choice->content));

    json_t *calls = srv_pack("[]");
    for (size_t i = 0; i < choice->call_count; i++) {
        if (!choice->calls[i].is_announced || choice->calls[i].arguments.size)
            srv_append(calls, take_call(choice, i));
    }
    if (json_array_size(calls) && choice->options->uses_functions)
        srv_set(message, "function_call",
                json_incref(json_object_get(json_array_get(calls, 0), "function")));
    else if (json_array_size(calls))
        srv_set(message, "tool_calls", json_incref(calls));
    json_decref(calls);
    return message;
}

static json_t *item(const srv_choice *choice, const char *key, json_t *value, json_t *logprobs)
{
    return srv_pack("{sIsososs?}", "index", (json_int_t)choice->index, key, value, "logprobs",
                    logprobs, "finish_reason", choice->finish_reason);
}

json_t *srv_choice_whole(srv_choice *choice)
{
    json_t *logprobs = srv_logprobs_take(&choice->logprobs);
    if (!choice->options->is_chat)
        return item(choice, "text", srv_take_text(&choice->content), logprobs);
    json_t *message = srv_pack("{ssss?sn}", "role", "assistant", "content",
                               choice->call_count ? NULL : "", "refusal");
    return item(choice, "message", take_message(choice, message), logprobs);
}

/* The role and the reason for finishing have chunks of their own. */
static json_t *chat_chunk(srv_choice *choice, const srv_event *event)
{
    if (event->kind == SRV_EVENT_START)
        return item(choice, "delta", srv_pack("{ssss}", "role", "assistant", "content", ""),
                    json_null());
    if (event->kind == SRV_EVENT_END)
        return item(choice, "delta", srv_pack("{}"), json_null());
    if (event->kind != SRV_EVENT_TOKEN)
        return NULL;
    json_t *delta = take_message(choice, srv_pack("{}"));
    if (json_object_size(delta) || choice->logprobs.json)
        return item(choice, "delta", delta, srv_logprobs_take(&choice->logprobs));
    json_decref(delta);
    return NULL;
}

/* The last token shares its chunk with the reason for finishing. */
static json_t *completion_chunk(srv_choice *choice, const srv_event *event)
{
    bool has_news = event->kind == SRV_EVENT_TOKEN && event->token->finish == TANDEM_FINISH_NONE &&
                    (choice->content.size || choice->logprobs.json);
    return has_news || event->kind == SRV_EVENT_END ? srv_choice_whole(choice) : NULL;
}

json_t *srv_choice_chunk(srv_choice *choice, const srv_event *event)
{
    return choice->options->is_chat ? chat_chunk(choice, event) : completion_chunk(choice, event);
}
