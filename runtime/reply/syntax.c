#include "reply/syntax.h"

#include <string.h>

#include "base/arith.h"
#include "formats/json.h"
#include "reply/probe.h"

/* Whether a section's delimiter starts with those bytes, which then cannot announce a call. */
static bool starts_section_delimiter(const tandem_syntax *syntax, const char *text, size_t length)
{
    const td_delimiters *lists[] = {&syntax->text_open, &syntax->text_close};
    bool starts = strncmp(syntax->reasoning_open.text, text, length) == 0 ||
                  strncmp(syntax->reasoning_close.text, text, length) == 0;
    for (size_t l = 0; l < TD_COUNT(lists); l++) {
        for (size_t i = 0; i < lists[l]->count; i++)
            starts |= strncmp(lists[l]->items[i].text, text, length) == 0;
    }
    return starts;
}

/* The least of `first` that ends in a tag and can be nothing else; or all of it up to a blank. 0 if
 * it could be ordinary text. */
static size_t marker_length(const tandem_syntax *syntax, const char *first)
{
    size_t most = strcspn(first, TD_BLANKS);
    if (!memchr(first, '<', strcspn(first, TD_SPACE)) && !td_tag_length(first))
        return 0;
    for (size_t at = 0, end; (end = at + td_unit_length(first + at)) < most; at = end) {
        if (td_tag_length(first + at + strspn(first + at, TD_SPACE)) &&
            !starts_section_delimiter(syntax, first, end))
            return end;
    }
    return starts_section_delimiter(syntax, first, most) ? 0 : most;
}

static td_delimiter without_space(const char *text)
{
    td_delimiter compact = {{0}};
    for (char *to = compact.text; *text; text++) {
        if (!td_is_space(*text))
            *to++ = *text;
    }
    return compact;
}

static void find_openings(tandem_syntax *syntax)
{
    td_call_syntax *calls = &syntax->calls;
    for (size_t i = 0; i < calls->first.count; i++) {
        const char *first = calls->first.items[i].text;
        size_t length = marker_length(syntax, first);
        if (length) {
            td_delimiters_add(&calls->markers, td_delimiter_of(first, first + length));
        } else if (!strpbrk(first, TD_BLANKS)) {
            td_delimiters_add(&calls->bare, calls->first.items[i]);
            td_delimiters_add(&calls->bare, without_space(first));
        }
    }
    if (!calls->markers.count && !calls->bare.count)
        syntax->features &= ~(unsigned)TANDEM_SYNTAX_CALLS;
}

/* A tag's letters, without the words by which an opening one differs from its closing one. */
static td_delimiter name_of_tag(const char *tag)
{
    static const char *const sides[] = {"start", "begin", "end"};
    td_delimiter name = {{0}};
    for (char *to = name.text; *tag; tag++) {
        size_t i = 0;
        while (i < TD_COUNT(sides) && strncmp(tag, sides[i], strlen(sides[i])) != 0)
            i++;
        if (i < TD_COUNT(sides))
            tag += strlen(sides[i]) - 1;
        else if ((*tag >= 'a' && *tag <= 'z') || (*tag >= 'A' && *tag <= 'Z'))
            *to++ = *tag;
    }
    return name;
}

static bool encloses_calls(const tandem_syntax *syntax)
{
    const char *marker = syntax->calls.markers.items[0].text;
    const char *close = strrchr(syntax->calls.last.items[0].text, *marker);
    if (!*marker || marker[td_tag_length(marker)] || !close || syntax->text_open.count)
        return false;
    const char *rest = close + td_tag_length(close);
    return !rest[strspn(rest, TD_SPACE)] &&
           strcmp(name_of_tag(marker).text, name_of_tag(close).text) == 0;
}

static bool holds(const td_delimiter *delimiters, size_t count, const char *text, size_t length)
{
    for (size_t i = 0; i < count; i++) {
        if (memmem(delimiters[i].text, strlen(delimiters[i].text), text, length))
            return true;
    }
    return false;
}

static void find_section_controls(tandem_syntax *s, const td_tokenizer *tokenizer)
{
    td_token_list *list = &s->section_controls;
    for (int32_t id = 0; (uint32_t)id < tokenizer->vocab.count; id++) {
        if (tokenizer->vocab.tokens[id].kind != TD_TOKEN_CONTROL)
            continue;
        size_t length;
        const char *text = td_tokenizer_spelling(tokenizer, id, &length);
        if (length && list->count < TD_COUNT(list->ids) &&
            (holds(&s->reasoning_open, 1, text, length) ||
             holds(&s->reasoning_close, 1, text, length) ||
             holds(s->text_open.items, s->text_open.count, text, length) ||
             holds(s->text_close.items, s->text_close.count, text, length)))
            list->ids[list->count++] = id;
    }
}

static tandem_status find_tokens(tandem_syntax *syntax, const td_tokenizer *tokenizer,
                                 tandem_error *err)
{
    find_section_controls(syntax, tokenizer);
    const char *close = syntax->reasoning_close.text;
    td_bytes ids = {0};
    tandem_status status = td_tokenizer_encode(tokenizer, close, strlen(close), NULL, 0, &ids, err);
    if (ids.size && ids.size <= sizeof(syntax->reasoning_end.ids)) {
        memcpy(syntax->reasoning_end.ids, ids.data, ids.size);
        syntax->reasoning_end.count = ids.size / sizeof(int32_t);
    }
    td_bytes_free(&ids);
    return status;
}

/* Probes are rendered with thinking on, under both of the names that templates know it by. */
static tandem_status read_variables(const char *text, json_t **out, tandem_error *err)
{
    if (!text)
        text = "{}";
    if (td_json_from_text(text, strlen(text), 0, out, NULL) == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    if (!json_is_object(*out))
        return td_fail(err, TANDEM_E_INVALID, "the template's variables must be a JSON object");
    if (json_object_set_new(*out, "enable_thinking", json_true()) != 0 ||
        json_object_set_new(*out, "thinking", json_true()) != 0)
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

static tandem_status learn(td_prober *prober, tandem_syntax *syntax, tandem_error *err)
{
    td_learn_reasoning(prober, syntax);
    td_learn_calls(prober, syntax);
    td_learn_text(prober, syntax);
    td_learn_habits(syntax);
    find_openings(syntax);
    syntax->calls.is_enclosed = encloses_calls(syntax);
    if (prober->lacks_memory)
        return td_fail_no_memory(err);
    const td_tokenizer *tokenizer = prober->chat->tokenizer;
    return tokenizer ? find_tokens(syntax, tokenizer, err) : TANDEM_OK;
}

tandem_status tandem_syntax_learn(const tandem_chat *chat, const char *variables,
                                  tandem_syntax **out, tandem_error *err)
{
    *out = NULL;
    tandem_syntax *syntax = td_zalloc(sizeof(*syntax));
    if (!syntax)
        return td_fail_no_memory(err);
    td_prober prober = {.chat = chat};
    tandem_status status = read_variables(variables, &prober.variables, err);
    if (!status)
        status = learn(&prober, syntax, err);
    json_decref(prober.variables);
    if (status)
        td_free(syntax);
    else
        *out = syntax;
    return status;
}

void tandem_syntax_destroy(tandem_syntax *syntax)
{
    td_free(syntax);
}

unsigned tandem_syntax_features(const tandem_syntax *syntax)
{
    return syntax ? syntax->features : 0;
}
