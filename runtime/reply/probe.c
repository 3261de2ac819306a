#include "reply/probe.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "formats/json.h"

#define QUESTION "probedquestion"

#define TOOL(name)                                                                             \
    "{\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"description\": \"A\", " \
    "\"parameters\": {\"type\": \"object\", \"required\": [], \"properties\": {"               \
    "\"probedkeya\": {\"type\": \"integer\", \"description\": \"A\"}, "                        \
    "\"probedkeyb\": {\"type\": \"integer\", \"description\": \"B\"}}}}}"

static const struct {
    const char *given, *stand_in;
} stand_ins[] = {
    {"probedtoola", TD_BLANK_NAME},      {"probedtoolb", TD_BLANK_NAME},
    {"probedkeya", TD_BLANK_KEY},        {"probedkeyb", TD_BLANK_KEY},
    {"probedid1", TD_BLANK_ID},          {"probedid2", TD_BLANK_ID},
    {TD_PROBE_STRING, TD_PROBED_STRING}, {TD_PROBE_NUMBER, TD_PROBED_NUMBER},
    {"probedtext", TD_PROBED_TEXT},      {"probedthought", TD_PROBED_REASONING},
};

/* Templates count calls from 0 or 1. `text` is not at its string's start. */
static bool is_call_number(const char *text)
{
    return *text >= '0' && *text <= '2' && !td_is_word_char(text[-1]) && !td_is_word_char(text[1]);
}

static td_turn abridge(const char *text)
{
    td_turn turn = {{0}};
    for (size_t length = 0; *text; length++) {
        if (length == sizeof(turn.text) - 1)
            return (td_turn){{0}};
        size_t i = 0;
        while (i < TD_COUNT(stand_ins) &&
               strncmp(text, stand_ins[i].given, strlen(stand_ins[i].given)) != 0)
            i++;
        if (i < TD_COUNT(stand_ins)) {
            turn.text[length] = *stand_ins[i].stand_in;
            text += strlen(stand_ins[i].given);
        } else {
            turn.text[length] = *(is_call_number(text) ? TD_BLANK_ID : text);
            text++;
        }
    }
    return turn;
}

/* `later` is the JSON of the messages after the question, each after a comma. */
static td_turn render(td_prober *prober, const char *later)
{
    char source[4096];
    snprintf(source, sizeof(source),
             "{\"add_generation_prompt\": %s, \"tools\": [%s], \"messages\": "
             "[{\"role\": \"user\", \"content\": \"" QUESTION "\"}%s]}",
             *later ? "false" : "true",
             prober->lacks_tools ? "" : TOOL("probedtoola") ", " TOOL("probedtoolb"), later);
    json_t *request;
    td_jinja_output written = {0};
    tandem_status status = td_json_from_text(source, strlen(source), 0, &request, NULL);
    if (!status && json_object_set(request, "chat_template_kwargs", prober->variables) != 0)
        status = TANDEM_E_NO_MEMORY;
    if (!status)
        status = td_chat_probe(prober->chat, request, &written, NULL);
    prober->lacks_memory |= status == TANDEM_E_NO_MEMORY;

    td_turn turn = {{0}};
    const char *question = status ? NULL : strstr(written.text.data, QUESTION);
    if (question) {
        td_turn whole = abridge(question + strlen(QUESTION));
        snprintf(turn.text, sizeof(turn.text), "%s",
                 whole.text + strnlen(whole.text, prober->header));
    }
    td_chat_output_free(&written);
    json_decref(request);
    return turn;
}

td_turn td_probe(td_prober *prober, const char *fields)
{
    char later[1024] = "";
    if (fields)
        snprintf(later, sizeof(later), ", {\"role\": \"assistant\", %s}", fields);
    return render(prober, later);
}

td_turn td_probe_history(td_prober *prober)
{
    return render(prober, ", {\"role\": \"assistant\", " TD_PROBE_TEXT "}, "
                          "{\"role\": \"user\", \"content\": \"And?\"}");
}

static const char *earlier(const char *first, const char *text, const char *spelling, size_t length)
{
    const char *found = length ? memmem(text, strlen(text), spelling, length) : NULL;
    return found && (!first || found < first) ? found : first;
}

const char *td_probe_find_end(const td_prober *prober, const char *text)
{
    const td_tokenizer *tokenizer = prober->chat->tokenizer;
    const json_t *eos = json_object_get(prober->variables, "eos_token");
    if (!eos)
        eos = json_object_get(prober->chat->tokens, "eos_token");
    const char *first = earlier(NULL, text, json_string_value(eos), json_string_length(eos));
    for (size_t i = 0, length; tokenizer && i < tokenizer->ends.size / sizeof(int32_t); i++) {
        const char *spelling =
            td_tokenizer_spelling(tokenizer, ((const int32_t *)tokenizer->ends.data)[i], &length);
        first = earlier(first, text, spelling, length);
    }
    return first;
}

const char *td_skip_reasoning(const tandem_syntax *syntax, const char *turn, const char *end)
{
    const char *delimiters[] = {syntax->reasoning_close.text, syntax->reasoning_open.text};
    for (size_t i = 0; i < TD_COUNT(delimiters); i++) {
        size_t length = strlen(delimiters[i]);
        const char *found = memmem(turn, (size_t)(end - turn), delimiters[i], length);
        if (length && found)
            return found + length;
    }
    return turn;
}
