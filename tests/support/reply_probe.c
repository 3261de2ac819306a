#include "support/reply_probe.h"

#include "formats/json.h"
#include "grammar/automaton.h"
#include "grammar/grammar.h"
#include "reply/reader.h"
#include "support/test.h"

#define MAX_TRIES 20000U
static void extend(json_t *object, const char *key, const char *text, size_t length)
{
    const json_t *so_far = json_object_get(object, key);
    json_t *longer =
        json_pack("s%+%", json_string_value(so_far), json_string_length(so_far), text, length);
    CHECK(json_object_set_new(object, key, longer) == 0, "more %s is not UTF-8", key);
}

static json_t *split(const tandem_reply_rules *rules, const json_t *pieces)
{
    json_t *result = json_pack("{sssss[]}", "reasoning", "", "text", "", "calls");
    json_t *calls = json_object_get(result, "calls");
    td_reader reader;
    td_reader_init(&reader, rules);
    for (size_t i = 0; i <= json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        td_reading got;
        CHECK(td_reader_push(&reader, json_string_value(piece), json_string_length(piece),
                             piece ? TD_REPLY_GOES_ON : TD_REPLY_ENDS, &got),
              "no memory");
        extend(result, "reasoning", got.reasoning, got.reasoning_len);
        extend(result, "text", got.text, got.text_len);
        for (size_t c = 0; c < got.call_count; c++) {
            const tandem_call_delta *call = &got.calls[c];
            if (call->name)
                json_array_append_new(calls,
                                      json_pack("{ssss}", "name", call->name, "arguments", ""));
            CHECK(call->index + 1 == json_array_size(calls), "call %u", call->index);
            extend(json_array_get(calls, call->index), "arguments", call->arguments,
                   call->arguments_len);
        }
    }
    td_reader_destroy(&reader);
    return result;
}

static td_state after(td_automaton *automaton, td_state state, const json_t *piece)
{
    for (const char *at = json_string_value(piece); *at; at++)
        state = td_automaton_move(automaton, state, (uint8_t)*at);
    return state;
}

/* Random pieces that the grammar allows, until it lets the reply end. NULL if that takes long. */
static json_t *walk(td_automaton *automaton, td_state state, const json_t *pieces, uint64_t *draws)
{
    json_t *taken = json_array();
    for (size_t tries = 0; tries < MAX_TRIES; tries++) {
        if (td_automaton_may_end(automaton, state) && td_mix_u64(++*draws) % 64 == 0)
            return taken;
        json_t *piece = json_array_get(pieces, td_mix_u64(++*draws) % json_array_size(pieces));
        td_state next = after(automaton, state, piece);
        if (next != TD_NO_STATE) {
            state = next;
            json_array_append(taken, piece);
        }
    }
    json_decref(taken);
    return NULL;
}

static void add_walks(const td_grammar *grammar, const json_t *line, json_t *replies)
{
    td_automaton automaton;
    td_state start = td_automaton_init(&automaton, &grammar->net, SIZE_MAX);
    uint64_t draws = 0;
    for (json_int_t i = json_integer_value(json_object_get(line, "walks")); i > 0; i--)
        json_array_append_new(replies,
                              walk(&automaton, start, json_object_get(line, "pieces"), &draws));
    td_automaton_destroy(&automaton);
}

static bool admits(const td_grammar *grammar, const json_t *pieces)
{
    td_automaton automaton;
    td_state state = td_automaton_init(&automaton, &grammar->net, SIZE_MAX);
    for (size_t i = 0; i < json_array_size(pieces); i++)
        state = after(&automaton, state, json_array_get(pieces, i));
    bool may_end = td_automaton_may_end(&automaton, state);
    td_automaton_destroy(&automaton);
    return may_end;
}

/* It lives until the probe ends. NULL for NULL. */
static const char *text_of(const json_t *value)
{
    td_bytes text = {0};
    if (!value)
        return NULL;
    CHECK(td_json_write(value, JSON_ENCODE_ANY, &text), "no memory");
    char *kept = memcpy(test_alloc(text.size, 1), text.data, text.size);
    td_bytes_free(&text);
    return kept;
}

static tandem_status make_rules(const tandem_chat *chat, const tandem_syntax *syntax,
                                const json_t *line, tandem_reply_rules **out, tandem_error *err)
{
    const json_t *request = json_object_get(line, "request");
    const json_t *listed = json_object_get(request, "tools");
    const char *text = text_of(request);
    tandem_prompt prompt;
    TD_TRY(tandem_chat_render(chat, text, strlen(text), &prompt, err));
    tandem_tool *tools = test_alloc(json_array_size(listed), sizeof(*tools));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *function = json_object_get(json_array_get(listed, i), "function");
        tools[i] = (tandem_tool){.name = json_string_value(json_object_get(function, "name")),
                                 .parameters = text_of(json_object_get(function, "parameters")),
                                 .is_strict = json_is_true(json_object_get(function, "strict"))};
    }
    tandem_reply_params params = {
        .size = sizeof(params),
        .prompt = prompt.text,
        .prompt_len = prompt.text_len,
        .continued_len = (size_t)json_integer_value(json_object_get(line, "continued")),
        .tools = tools,
        .tool_count = json_array_size(listed),
        .calling = (tandem_calling)json_integer_value(json_object_get(line, "calling")),
        .is_single_call = json_is_true(json_object_get(line, "single")),
        .answer = text_of(json_object_get(line, "answer")),
    };
    tandem_status status = tandem_reply_rules_create(syntax, &params, out, err);
    tandem_prompt_free(&prompt);
    return status;
}

static json_t *answer(const json_t *line)
{
    const json_t *source = json_object_get(line, "template");
    json_t *replies = json_object_get(line, "replies");
    tandem_chat *chat;
    tandem_syntax *syntax = NULL;
    tandem_reply_rules *rules = NULL;
    td_grammar grammar = {0};
    tandem_error err;
    tandem_status status = tandem_chat_create(NULL, "given", json_string_value(source),
                                              json_string_length(source), &chat, &err);
    if (!status)
        status =
            tandem_syntax_learn(chat, text_of(json_object_get(line, "variables")), &syntax, &err);
    if (!status)
        status = make_rules(chat, syntax, line, &rules, &err);
    if (!status && rules->grammar)
        status = td_grammar_read(&grammar, rules->grammar, &err);
    if (!status && rules->grammar)
        add_walks(&grammar, line, replies);

    json_t *results = json_array();
    for (size_t i = 0; !status && i < json_array_size(replies); i++) {
        const json_t *pieces = json_array_get(replies, i);
        json_t *result = split(rules, pieces);
        json_object_set_new(result, "admits",
                            json_boolean(!rules->grammar || admits(&grammar, pieces)));
        if (json_object_get(line, "walks"))
            json_object_set(result, "pieces", (json_t *)pieces);
        json_array_append_new(results, result);
    }
    json_t *whole = json_pack("{sisoss*}", "features", (int)tandem_syntax_features(syntax),
                              "replies", results, "error", status ? err.message : NULL);
    td_grammar_destroy(&grammar);
    tandem_reply_rules_destroy(rules);
    tandem_syntax_destroy(syntax);
    tandem_chat_destroy(chat);
    return whole;
}

void reply_probe(void)
{
    for (json_t *line; (line = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)) != NULL;) {
        json_t *result = answer(line);
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(result);
        json_decref(line);
    }
}
