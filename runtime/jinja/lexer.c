#include "jinja/lexer.h"

#include <ctype.h>
#include <string.h>

#include "jinja/number.h"
#include "jinja/unicode.h"

#define fail_at(l, offset, ...) ((l)->r->at = (uint32_t)(offset), jinja_fail((l)->r, __VA_ARGS__))

static bool has(const jinja_lexer *l, size_t at, const char *text)
{
    return strncmp(l->source.data + at, text, strlen(text)) == 0;
}

static size_t skip_space(const jinja_lexer *l, size_t at)
{
    for (size_t next = at;
         at < l->source.size && jinja_is_space(jinja_char_next(&l->source, &next));)
        at = next;
    return at;
}

static bool is_sign(char c)
{
    return c == '-' || c == '+';
}

/* Where the text resumes if `closer` is at `at`, perhaps after a sign; otherwise 0. */
static size_t after_closer(const jinja_lexer *l, size_t at, const char *closer)
{
    char sign = l->source.data[at];
    bool is_statement = closer[0] != '}';
    if (sign == '-' && has(l, at + 1, closer))
        return skip_space(l, at + 3);
    if (sign == '+' && is_statement && has(l, at + 1, closer))
        return at + 3;
    return has(l, at, closer) ? at + 2 + (is_statement && l->source.data[at + 2] == '\n') : 0;
}

/* Where the closer is if the tag at `at` holds only `word`; otherwise 0. */
static size_t closer_of_tag(const jinja_lexer *l, size_t at, const char *word)
{
    if (!has(l, at, "{%"))
        return 0;
    at = skip_space(l, at + 2 + is_sign(l->source.data[at + 2]));
    if (!has(l, at, word))
        return 0;
    at = skip_space(l, at + strlen(word));
    return after_closer(l, at, "%}") ? at : 0;
}

static bool opens_tag(const jinja_lexer *l, size_t at)
{
    if (l->source.data[at] != '{')
        return false;
    return l->is_raw ? closer_of_tag(l, at, "endraw") != 0
                     : has(l, at, "{{") || has(l, at, "{%") || has(l, at, "{#");
}

/* The text up to the next tag. A minus in that tag strips its end; a statement or a comment that
 * is first on its line takes its indentation, unless it has a plus. */
static jinja_string read_text(jinja_lexer *l)
{
    const char *source = l->source.data;
    size_t begin = l->at;
    while (l->at < l->source.size && !opens_tag(l, l->at))
        l->at++;
    jinja_string text = jinja_part(&l->source, begin, l->at);
    if (l->at == l->source.size)
        return text;
    if (source[l->at + 2] == '-')
        return jinja_strip(l->r, &text, NULL, JINJA_RIGHT);
    size_t line = l->at;
    while (line > begin && source[line - 1] != '\n')
        line--;
    bool is_indentation = (line == 0 || source[line - 1] == '\n') && skip_space(l, line) == l->at;
    bool strips = is_indentation && source[l->at + 1] != '{' && source[l->at + 2] != '+';
    return strips ? jinja_part(&l->source, begin, line) : text;
}

/* Passes a comment, or either tag of a raw block. False for any other tag. */
static bool skip_silent_tag(jinja_lexer *l)
{
    size_t start = l->at, closer = closer_of_tag(l, start, l->is_raw ? "endraw" : "raw");
    if (closer) {
        bool keeps_newline = !l->is_raw && l->source.data[closer] == '%';
        l->at = keeps_newline ? closer + 2 : after_closer(l, closer, "%}");
        l->is_raw = !l->is_raw;
        return true;
    }
    if (!has(l, start, "{#"))
        return false;
    for (size_t at = start + 2 + is_sign(l->source.data[start + 2]); at < l->source.size; at++) {
        l->at = after_closer(l, at, "#}");
        if (l->at)
            return true;
    }
    fail_at(l, start, "the comment is never closed");
}

static jinja_token take(jinja_lexer *l, jinja_token_kind kind, size_t size)
{
    jinja_token token = {kind, (uint32_t)l->at, jinja_part(&l->source, l->at, l->at + size), {0}};
    l->at += size;
    return token;
}

static jinja_token lex_outside(jinja_lexer *l)
{
    do {
        uint32_t at = (uint32_t)l->at;
        jinja_string text = read_text(l);
        if (l->is_raw && l->at == l->source.size)
            fail_at(l, at, "the raw block is never closed");
        if (text.size)
            return (jinja_token){JINJA_TOKEN_TEXT, at, text, {0}};
        if (l->at == l->source.size)
            return take(l, JINJA_TOKEN_END, 0);
    } while (skip_silent_tag(l));

    l->closer = has(l, l->at, "{{") ? "}}" : "%}";
    jinja_token token = take(l, JINJA_TOKEN_SYMBOL, 2);
    l->at += is_sign(l->source.data[l->at]);
    return token;
}

/* Reads from `least` to `most` digits. */
static int32_t read_code(jinja_lexer *l, size_t *at, int base, int least, int most)
{
    uint32_t code = 0;
    int count = 0;
    for (; count < most && jinja_digit_value(l->source.data[*at]) < base; count++)
        code = code * (uint32_t)base + (uint32_t)jinja_digit_value(l->source.data[(*at)++]);
    if (count < least)
        fail_at(l, *at, "the escape needs %d hexadecimal digits", least);
    return (int32_t)TD_MIN(code, INT32_MAX);
}

/* *at is after the backslash. */
static void add_escape(jinja_lexer *l, jinja_string *to, size_t *at)
{
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char c = l->source.data[*at];
    const char *name = c ? strchr(names, c) : NULL;
    int digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    l->r->at = (uint32_t)*at - 1;
    *at += name || digits || c == '\n';
    if (name)
        jinja_add_char(l->r, to, meanings[name - names], false);
    else if (digits)
        jinja_add_char(l->r, to, read_code(l, at, 16, digits, digits), false);
    else if (c >= '0' && c <= '7')
        jinja_add_char(l->r, to, read_code(l, at, 8, 1, 3), false);
    else if (c == 'N')
        jinja_fail(l->r, "\\N{...} is not supported; write the character itself");
    else if (c != '\n')
        jinja_add_text(l->r, to, "\\");
}

static jinja_token lex_string(jinja_lexer *l)
{
    const char *source = l->source.data;
    jinja_string text = {0};
    size_t at = l->at + 1;
    while (source[at] != source[l->at]) {
        if (at == l->source.size)
            fail_at(l, l->at, "the string is never closed");
        if (source[at++] == '\\')
            add_escape(l, &text, &at);
        else
            jinja_add_part(l->r, &text, &l->source, at - 1, at);
    }
    jinja_token token = take(l, JINJA_TOKEN_CONSTANT, at + 1 - l->at);
    token.value = jinja_text(l->r, text);
    return token;
}

static jinja_token lex_number(jinja_lexer *l)
{
    const char *text = l->source.data + l->at;
    int base = jinja_prefixed_base(text);
    size_t whole = base ? 2 + jinja_skip_digits(text + 2, base) : jinja_skip_digits(text, 10);
    size_t size = whole;
    if (!base && text[-1] != '.') { /* x.0.1 is two subscripts */
        if (text[size] == '.' && isdigit((unsigned char)text[size + 1]))
            size += 1 + jinja_skip_digits(text + size + 1, 10);
        size += jinja_skip_exponent(text + size);
    }
    l->r->at = (uint32_t)l->at;
    jinja_token token = take(l, JINJA_TOKEN_CONSTANT, size);
    token.value =
        size > whole ? jinja_read_float(l->r, &token.text) : jinja_read_int(l->r, &token.text, 0);
    if (token.value.kind == JINJA_ABSENT)
        jinja_fail(l->r, "\"%.*s\" is not a number", JINJA_QUOTE(&token.text));
    return token;
}

static jinja_token lex_symbol(jinja_lexer *l)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", ">=", "<="};
    for (size_t i = 0; i < TD_COUNT(pairs); i++) {
        if (has(l, l->at, pairs[i]))
            return take(l, JINJA_TOKEN_SYMBOL, 2);
    }
    /* The parser refuses a character that is no operator, and brackets that do not match. */
    size_t end = l->at;
    int32_t c = jinja_char_next(&l->source, &end);
    l->brackets += c == '(' || c == '[' || c == '{';
    l->brackets -= l->brackets && (c == ')' || c == ']' || c == '}');
    return take(l, JINJA_TOKEN_SYMBOL, end - l->at);
}

static jinja_token lex_inside(jinja_lexer *l)
{
    l->at = skip_space(l, l->at);
    if (l->at == l->source.size)
        return take(l, JINJA_TOKEN_END, 0);
    size_t end = l->brackets ? 0 : after_closer(l, l->at, l->closer);
    if (end) {
        jinja_token token = {JINJA_TOKEN_SYMBOL, (uint32_t)l->at, jinja_literal(l->closer), {0}};
        l->at = end;
        l->closer = NULL;
        return token;
    }
    char c = l->source.data[l->at];
    if (c == '"' || c == '\'')
        return lex_string(l);
    if (isdigit((unsigned char)c))
        return lex_number(l);
    for (size_t next = end = l->at;
         end < l->source.size && jinja_is_word(jinja_char_next(&l->source, &next));)
        end = next;
    return end > l->at ? take(l, JINJA_TOKEN_NAME, end - l->at) : lex_symbol(l);
}

jinja_token jinja_lex(jinja_lexer *lexer)
{
    return lexer->closer ? lex_inside(lexer) : lex_outside(lexer);
}
