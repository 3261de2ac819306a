/* What models write where their templates write something else. Each habit adds a spelling to any
 * delimiter that has the template's text in it, so it serves every model that shares that text. */
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "reply/probe.h"

typedef enum place {
    FIRST = 1,
    HEAD = 2,
    BETWEEN = 4,
    LAST = 8,
    TEXT_OPEN = 16,
} place;

#define JSON_CALL "<|constrain|>json<|message|>"

/* A text that starts with ^ counts only at a delimiter's start. */
static const struct {
    unsigned places;
    const char *shown, *written;
} habits[] = {
    /* Mistral's models leave the ids to the server. */
    {HEAD, "[CALL_ID]" TD_BLANK_ID, ""},
    {BETWEEN | LAST, ", \"id\": \"" TD_BLANK_ID "\"", ""},

    /* JSON. Llama 3 has a token that may come first, and echoes the "type" of its tools. */
    {HEAD, "\"parameters\"", "\"arguments\""},
    {HEAD, "\"arguments\"", "\"parameters\""},
    {FIRST, "^{\"name\"", "{\"type\": \"function\", \"name\""},
    {FIRST, "^{", "<|python_tag|>{"},
    {FIRST, "^Action:\n```", "Action: ```"},

    /* Qwen3-Coder often leaves out its first tag. */
    {FIRST, "^<tool_call>\n<function=", "<function="},

    /* gpt-oss names the recipient after the channel, and may say what it is about to do. */
    {FIRST | BETWEEN, "to=functions.", "<|channel|>commentary to=functions."},
    {FIRST, "^to=functions.", "<|channel|>analysis to=functions."},
    {HEAD, " <|constrain|> json<|message|>", " json<|message|>"},
    {HEAD, " json<|message|>", " " JSON_CALL},
    {HEAD, "<|channel|>commentary json<|message|>", "<|message|>"},
    {HEAD, "<|channel|>commentary json<|message|>", " code<|message|>"},
    {HEAD, "<|channel|>commentary ", " "},
    {TEXT_OPEN, "<|channel|>final", "<|channel|>commentary"},
    {TEXT_OPEN, "final<|message|>", "final " JSON_CALL},
    {TEXT_OPEN, "final<|message|>", "final <|constrain|>JSON<|message|>"},
};

static void respell(td_delimiters *list, const char *shown, const char *written)
{
    bool is_anchored = *shown == '^';
    shown += is_anchored;
    for (size_t i = 0, count = list->count; i < count; i++) {
        const char *text = list->items[i].text, *at = strstr(text, shown);
        if (!at || (is_anchored && at != text))
            continue;
        td_delimiter other = {{0}};
        int length = snprintf(other.text, sizeof(other.text), "%.*s%s%s", (int)(at - text), text,
                              written, at + strlen(shown));
        if ((size_t)length < sizeof(other.text))
            td_delimiters_add(list, other);
    }
}

void td_learn_habits(tandem_syntax *syntax)
{
    td_call_syntax *calls = &syntax->calls;
    td_delimiters *lists[] = {&calls->first, &calls->head, &calls->between, &calls->last,
                              &syntax->text_open};
    for (size_t h = 0; h < TD_COUNT(habits); h++) {
        for (size_t i = 0; i < TD_COUNT(lists); i++) {
            if (habits[h].places & 1U << i)
                respell(lists[i], habits[h].shown, habits[h].written);
        }
    }
}
