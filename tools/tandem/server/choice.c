#include "server/choice.h"

#include "server/values.h"

srv_choice srv_choice_start(const srv_request *order, const tandem_model *model, size_t index)
{
    return (srv_choice){
        .order = order, .index = index, .logprobs = {.order = order, .model = model}};
}

void srv_choice_free(srv_choice *choice)
{
    srv_split_free(&choice->split);
    json_decref(choice->logprobs.json);
}

static const char *finish_reason(const srv_choice *choice, tandem_finish finish)
{
    if (finish != TANDEM_FINISH_STOP)
        return finish == TANDEM_FINISH_LENGTH ? "length" : NULL;
    if (!srv_split_has_called(&choice->split))
        return "stop";
    return choice->order->uses_functions ? "function_call" : "tool_calls";
}

void srv_choice_add(srv_choice *choice, const tandem_event *event)
{
    const srv_request *order = choice->order;
    choice->cached_tokens = event->reused_prompt_tokens;
    if (choice->events++ == 0 && order->echoes) {
        const srv_prompt *prompt = &order->prompts[choice->index / order->best_of];
        cli_text_append(&choice->split.content, prompt->text.data, prompt->text.size);
        if (order->has_logprobs)
            srv_logprobs_add_prompt(&choice->logprobs, prompt, event);
    }
    if (order->is_scoring) {
        choice->finish_reason = "length";
        return;
    }
    bool was_reasoning = srv_split_is_reasoning(&choice->split);
    srv_split_push(&choice->split, &order->rules, event->text, event->text_len,
                   event->finish != TANDEM_FINISH_NONE);
    choice->tokens++;
    choice->reasoning_tokens += was_reasoning || srv_split_is_reasoning(&choice->split);
    choice->logprob_sum += event->logprob;
    choice->finish_reason = finish_reason(choice, event->finish);
    if (order->has_logprobs)
        srv_logprobs_add(&choice->logprobs, event);
}

static void take_calls(srv_choice *choice, json_t *message)
{
    json_t *list = srv_pack("[]");
    for (size_t i = 0; i < choice->split.call_count; i++) {
        srv_call *call = &choice->split.calls[i];
        if (call->is_announced && call->arguments.size == 0)
            continue;
        char id[SRV_CALL_ID_SIZE];
        bool is_new = !call->is_announced;
        srv_call_id(choice->order->rules.form, is_new ? cli_random() : 0, id);
        json_t *function = srv_pack("{ss*so}", "name", is_new ? call->name : NULL, "arguments",
                                    srv_take_text(&call->arguments));
        json_t *index = choice->order->is_streamed ? json_integer((json_int_t)i) : NULL;
        srv_append(list, srv_pack("{so*ss*ss*so}", "index", index, "id", is_new ? id : NULL, "type",
                                  is_new ? "function" : NULL, "function", function));
        call->is_announced = true;
    }
    if (json_array_size(list) && choice->order->uses_functions)
        srv_set(message, "function_call",
                json_incref(json_object_get(json_array_get(list, 0), "function")));
    else if (json_array_size(list))
        srv_set(message, "tool_calls", json_incref(list));
    json_decref(list);
}

/* Adds what has gathered since it was last taken. */
static json_t *take_message(srv_choice *choice, json_t *message)
{
    if (choice->split.reasoning.size)
        srv_set(message, "reasoning_content", srv_take_text(&choice->split.reasoning));
    if (choice->split.content.size)
        srv_set(message, "content", srv_take_text(&choice->split.content));
    take_calls(choice, message);
    return message;
}

static json_t *item(const srv_choice *choice, const char *key, json_t *value, json_t *logprobs,
                    const char *reason)
{
    return srv_pack("{sIsososs?}", "index", (json_int_t)choice->index, key, value, "logprobs",
                    logprobs, "finish_reason", reason);
}

json_t *srv_choice_whole(srv_choice *choice)
{
    json_t *logprobs = srv_logprobs_take(&choice->logprobs);
    if (!choice->order->is_chat)
        return item(choice, "text", srv_take_text(&choice->split.content), logprobs,
                    choice->finish_reason);
    json_t *message = srv_pack("{ssss?sn}", "role", "assistant", "content",
                               choice->split.call_count ? NULL : "", "refusal");
    return item(choice, "message", take_message(choice, message), logprobs, choice->finish_reason);
}

json_t *srv_choice_news(srv_choice *choice)
{
    json_t *list = srv_pack("[]");
    if (!choice->order->is_chat) {
        if (choice->split.content.size || choice->logprobs.json || choice->finish_reason)
            srv_append(list, srv_choice_whole(choice));
        return list;
    }
    if (choice->events == 1)
        srv_append(list,
                   item(choice, "delta", srv_pack("{ssss}", "role", "assistant", "content", ""),
                        json_null(), NULL));
    json_t *delta = take_message(choice, srv_pack("{}"));
    if (json_object_size(delta) || choice->logprobs.json)
        srv_append(list, item(choice, "delta", json_incref(delta),
                              srv_logprobs_take(&choice->logprobs), NULL));
    json_decref(delta);
    if (choice->finish_reason)
        srv_append(list, item(choice, "delta", srv_pack("{}"), json_null(), choice->finish_reason));
    return list;
}
