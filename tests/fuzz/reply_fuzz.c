/* A template, a NUL, two bytes that pick the rules and the size of the pieces, and a reply.
 * Whatever syntax the template teaches, the reply splits in pieces as it does whole. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "base/arith.h"
#include "reply/reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const tandem_tool tools[] = {
    {.name = "find",
     .parameters = "{\"properties\": {\"title\": {\"type\": \"string\"}, \"limit\": {\"type\": "
                   "[\"integer\", \"string\"]}, \"tags\": {\"$ref\": \"#/$defs/a\"}}, "
                   "\"$defs\": {\"a\": {\"type\": \"array\", \"items\": {\"$ref\": \"#\"}}}}"},
    {.name = "find_all"},
};

typedef struct split {
    td_sink reasoning, text, calls;
} split;

static split split_in_pieces(const tandem_reply_rules *rules, const char *text, size_t length,
                             size_t step)
{
    split made = {0};
    td_reader reader;
    td_reader_init(&reader, rules);
    for (size_t at = 0; at < length; at += step) {
        td_reading got;
        bool has_memory =
            td_reader_push(&reader, text + at, TD_MIN(step, length - at),
                           at + step < length ? TD_REPLY_GOES_ON : TD_REPLY_ENDS, &got);
        assert(has_memory);
        td_sink_put(&made.reasoning, got.reasoning, got.reasoning_len);
        td_sink_put(&made.text, got.text, got.text_len);
        for (size_t i = 0; i < got.call_count; i++) {
            td_sink_put_text(&made.calls, got.calls[i].name ? got.calls[i].name : "");
            td_sink_put(&made.calls, got.calls[i].arguments, got.calls[i].arguments_len);
        }
    }
    td_reader_destroy(&reader);
    return made;
}

static void compare_and_free(td_bytes *a, td_bytes *b)
{
    assert(a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0));
    td_bytes_free(a);
    td_bytes_free(b);
}

static void check_reply(const tandem_syntax *syntax, const uint8_t *data, size_t size)
{
    const char *prompts[] = {"", syntax->reasoning_open.text, syntax->reasoning_close.text, "a"};
    tandem_reply_params params = {
        .size = sizeof(params),
        .prompt = prompts[data[0] % 4],
        .prompt_len = strlen(prompts[data[0] % 4]),
        .continued_len = data[0] % 4 == 3,
        .tools = tools,
        .tool_count = syntax->features & TANDEM_SYNTAX_CALLS ? TD_COUNT(tools) : 0,
        .calling = (tandem_calling)(data[0] / 4 % 3),
        .answer = data[0] / 12 % 2 ? "\"a\"" : NULL,
        .is_single_call = data[0] / 24 % 2,
    };
    tandem_reply_rules *rules;
    tandem_status status = tandem_reply_rules_create(syntax, &params, &rules, NULL);
    assert(status != TANDEM_E_NO_MEMORY);
    if (status)
        return;
    const char *text = (const char *)data + 2;
    split whole = split_in_pieces(rules, text, size - 2, size);
    split cut = split_in_pieces(rules, text, size - 2, 1 + data[1] % 8U);
    compare_and_free(&whole.reasoning.bytes, &cut.reasoning.bytes);
    compare_and_free(&whole.text.bytes, &cut.text.bytes);
    compare_and_free(&whole.calls.bytes, &cut.calls.bytes);
    tandem_reply_rules_destroy(rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = size ? memchr(data, 0, size) : NULL;
    if (!end || data + size - end < 3)
        return 0;
    tandem_chat *chat;
    tandem_syntax *syntax = NULL;
    if (!tandem_chat_create(NULL, "t", (const char *)data, (size_t)(end - data), &chat, NULL) &&
        !tandem_syntax_learn(chat, "{\"eos_token\": \"<e>\"}", &syntax, NULL))
        check_reply(syntax, end + 1, (size_t)(data + size - end - 1));
    tandem_syntax_destroy(syntax);
    tandem_chat_destroy(chat);
    return 0;
}
