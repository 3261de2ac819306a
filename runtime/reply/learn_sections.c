/* Learns what a template writes around reasoning and around text.
 *
 * What the prompt and every kind of reply start with is the turn's *header*, which the model does
 * not write. What then lies before the reasoning opens it. Between the reasoning and what follows
 * lie the close of the one and the opening of the other, and a reply without reasoning tells these
 * two apart. */
#include <string.h>

#include "base/arith.h"
#include "reply/probe.h"

/* For models whose templates never write reasoning back. */
static const struct {
    const char *open, *close;
} usual_reasoning[] = {
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
    {"<|inner_prefix|>", "<|inner_suffix|>"},
};

/* Without white space at its ends, but for what keeps its last word from running on. */
static td_delimiter section_delimiter(const char *begin, const char *end)
{
    begin += TD_MIN(strspn(begin, TD_SPACE), (size_t)(end - begin));
    const char *last = end;
    while (last > begin && td_is_space(last[-1]))
        last--;
    return td_delimiter_of(begin, last + (last > begin && last < end && td_is_word_char(last[-1])));
}

/* Where `suffix` starts, if the text from `begin` to `end` ends in it but for white space. */
static const char *find_suffix(const char *begin, const char *end, const char *suffix)
{
    td_delimiter bare = td_delimiter_trimmed(suffix, suffix + strlen(suffix));
    size_t length = strlen(bare.text);
    while (end > begin && td_is_space(end[-1]))
        end--;
    if (length > (size_t)(end - begin) || memcmp(end - length, bare.text, length) != 0)
        return NULL;
    return end - length;
}

/* Where the last `count` units start. */
static const char *last_units(const char *begin, const char *end, size_t count)
{
    while (end > begin && td_is_space(end[-1]))
        end--;
    for (; count; count--) {
        const char *at = begin;
        while (at + td_unit_length(at) < end)
            at += td_unit_length(at);
        end = at;
    }
    return end;
}

/* A reply of text, and one of a call, each without reasoning and with it. */
typedef struct replies {
    td_turn prompt, plain[2], reasoned[2];
} replies;

static const char *const follower[] = {TD_PROBED_TEXT, TD_BLANK_NAME};

static size_t find_header(const replies *r, const td_turn *history)
{
    const td_turn *turns[] = {history, r->plain, r->plain + 1, r->reasoned, r->reasoned + 1};
    size_t header = strlen(r->prompt.text);
    for (size_t i = 0; i < TD_COUNT(turns); i++) {
        if (strpbrk(turns[i]->text, TD_PROBED_TEXT TD_BLANK_NAME))
            header = TD_MIN(header, td_shared_units(r->prompt.text, turns[i]->text));
    }

    /* Some put instructions of their own before the prompt's header, and before no other. */
    const char *text = strchr(history->text, *TD_PROBED_TEXT), *prompt = r->prompt.text;
    if (!text)
        return header;
    td_delimiter rest = td_delimiter_trimmed(history->text + header, text);
    if (*rest.text && find_suffix(prompt + header, prompt + strlen(prompt), rest.text))
        return (size_t)(text - history->text);
    return header;
}

/* `gaps` are what follows the reasoning in each kind of reply, or NULL. */
static td_delimiter find_close(const replies *r, size_t header, const char *const gaps[2])
{
    size_t kind = gaps[0] ? 0 : 1;
    const char *gap = gaps[kind], *end = strstr(gap, follower[kind]);
    const char *plain = r->plain[kind].text, *plain_end = strstr(plain, follower[kind]);
    if (plain_end && plain_end >= plain + header) {
        const char *opening =
            find_suffix(gap, end, td_delimiter_of(plain + header, plain_end).text);
        if (opening && *td_delimiter_trimmed(gap, opening).text)
            return td_delimiter_trimmed(gap, opening);
    }

    /* The template writes empty reasoning where there is none. */
    size_t length = gaps[0] && gaps[1] ? td_shared_units(gaps[0], gaps[1]) : td_unit_length(gap);
    return td_delimiter_trimmed(gap, TD_MIN(gap + length, end));
}

/* The model may never write it: then it is what the prompt ends in. */
static td_delimiter find_open(const replies *r, size_t header, const char *turn)
{
    td_delimiter open = section_delimiter(turn + header, strstr(turn, TD_PROBED_REASONING));
    const char *prompt = r->prompt.text, *end = prompt + strlen(prompt);
    if (!*open.text)
        open = td_delimiter_trimmed(TD_MIN(prompt + header, end), end);
    if (*open.text)
        return open;
    const char *last = last_units(prompt, end, 1);
    open = td_delimiter_trimmed(last, end);
    if (strstr(prompt, open.text) < last) /* too common to mean anything by itself */
        open = td_delimiter_trimmed(last_units(prompt, end, 3), end);
    return open;
}

static void observe_reasoning(const replies *r, size_t header, tandem_syntax *syntax)
{
    const char *gaps[2] = {NULL, NULL};
    for (size_t kind = 0; kind < 2; kind++) {
        const char *turn = r->reasoned[kind].text, *thought = strstr(turn, TD_PROBED_REASONING);
        if (thought && thought >= turn + header && strstr(thought, follower[kind]))
            gaps[kind] = thought + 1;
    }
    if (!gaps[0] && !gaps[1])
        return;
    td_delimiter close = find_close(r, header, gaps);
    td_delimiter open = find_open(r, header, r->reasoned[gaps[0] ? 0 : 1].text);
    if (*open.text && *close.text && !strpbrk(close.text, TD_BLANKS)) {
        syntax->reasoning_open = open;
        syntax->reasoning_close = close;
    }
}

static void assume_reasoning(const tandem_chat *chat, tandem_syntax *syntax)
{
    size_t length, i = 0;
    const char *source = tandem_chat_source(chat, &length);
    for (; i < TD_COUNT(usual_reasoning); i++) {
        const char *open = usual_reasoning[i].open;
        if (strstr(source, open) || strstr(source, usual_reasoning[i].close) ||
            (chat->tokenizer &&
             td_vocab_find_special(&chat->tokenizer->vocab, open) != TD_NO_TOKEN))
            break;
    }
    if (i == TD_COUNT(usual_reasoning) && !tandem_chat_uses(chat, "enable_thinking"))
        return;
    i %= TD_COUNT(usual_reasoning);
    const char *open = usual_reasoning[i].open, *close = usual_reasoning[i].close;
    syntax->reasoning_open = td_delimiter_of(open, open + strlen(open));
    syntax->reasoning_close = td_delimiter_of(close, close + strlen(close));
}

void td_learn_reasoning(td_prober *prober, tandem_syntax *syntax)
{
    replies r = {.prompt = td_probe(prober, NULL)};
    if (!*r.prompt.text) {
        prober->lacks_tools = true;
        r.prompt = td_probe(prober, NULL);
    }
    r.plain[0] = td_probe(prober, TD_PROBE_TEXT);
    r.plain[1] = td_probe(prober, TD_PROBE_NO_TEXT ", " TD_PROBE_ONE_CALL);
    r.reasoned[0] = td_probe(prober, TD_PROBE_REASONING ", " TD_PROBE_TEXT);
    r.reasoned[1] =
        td_probe(prober, TD_PROBE_REASONING ", " TD_PROBE_NO_TEXT ", " TD_PROBE_ONE_CALL);
    td_turn history = td_probe_history(prober);
    prober->header = find_header(&r, &history);

    observe_reasoning(&r, prober->header, syntax);
    if (!*syntax->reasoning_close.text)
        assume_reasoning(prober->chat, syntax);
    if (*syntax->reasoning_close.text)
        syntax->features |= TANDEM_SYNTAX_REASONING;
}

static void add_text_open(tandem_syntax *syntax, const char *turn, const char *text)
{
    td_delimiter open = section_delimiter(td_skip_reasoning(syntax, turn, text), text);
    if (*open.text && !strpbrk(open.text, TD_BLANKS))
        td_delimiters_add(&syntax->text_open, open);
}

/* Where text has an opening, it also has a close before any calls. */
static void learn_text_before_calls(td_prober *prober, tandem_syntax *syntax)
{
    td_turn turn = td_probe(prober, TD_PROBE_TEXT ", " TD_PROBE_ONE_CALL);
    const char *text = strstr(turn.text, TD_PROBED_TEXT);
    const char *name = text ? strstr(text, TD_BLANK_NAME) : NULL;
    if (!name)
        return;
    add_text_open(syntax, turn.text, text);
    const char *calls = find_suffix(text + 1, name, syntax->calls.first.items[0].text);
    td_delimiter close = td_delimiter_trimmed(text + 1, calls ? calls : text + 1);
    if (*close.text)
        td_delimiters_add(&syntax->text_close, close);
}

void td_learn_text(td_prober *prober, tandem_syntax *syntax)
{
    td_turn turn = td_probe(prober, TD_PROBE_TEXT);
    const char *text = strstr(turn.text, TD_PROBED_TEXT);
    if (!text)
        return;
    add_text_open(syntax, turn.text, text);

    /* The turn's last unit ends the text, unless the tokenizer knows better. */
    const char *after = text + 1, *end = td_probe_find_end(prober, after);
    td_delimiter close =
        td_delimiter_trimmed(after, end ? end : last_units(after, after + strlen(after), 1));
    if (td_tag_length(close.text))
        td_delimiters_add(&syntax->text_close, close);
    if (syntax->text_open.count && syntax->calls.first.count)
        learn_text_before_calls(prober, syntax);
}
