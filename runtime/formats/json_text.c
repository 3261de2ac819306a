#include "formats/json_text.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"

#define MAX_DEPTH 2048U /* as Jansson's */

typedef struct parser {
    const char *at, *end;
    size_t flags;
    unsigned depth;
    td_bytes texts; /* the keys that lead here, and then the latest token; each with a NUL */
    locale_t plain;
    bool lacks_memory;
} parser;

static bool take(parser *p, const char *word)
{
    size_t length = strlen(word);
    bool is_there = (size_t)(p->end - p->at) >= length && memcmp(p->at, word, length) == 0;
    p->at += is_there ? length : 0;
    return is_there;
}

static void skip_space(parser *p)
{
    while (p->at < p->end && (*p->at == ' ' || *p->at == '\n' || *p->at == '\r' || *p->at == '\t'))
        p->at++;
}

static bool take_mark(parser *p, const char *mark)
{
    skip_space(p);
    return take(p, mark);
}

static bool keep(parser *p, const void *bytes, size_t size)
{
    p->lacks_memory |= !td_bytes_append(&p->texts, bytes, size);
    return !p->lacks_memory;
}

static json_t *made(parser *p, json_t *value)
{
    p->lacks_memory |= !value;
    return value;
}

/* -1 unless there are four digits. */
static int32_t take_code_unit(parser *p)
{
    char digits[5] = {0};
    for (size_t i = 0; i < 4; i++) {
        if (p->at == p->end || !isxdigit((unsigned char)*p->at))
            return -1;
        digits[i] = *p->at++;
    }
    return (int32_t)strtol(digits, NULL, 16);
}

static bool take_escape(parser *p, bool allows_nul)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!take(p, "u")) {
        const char *letter = p->at < p->end ? memchr(letters, *p->at++, sizeof(letters) - 1) : NULL;
        return letter && keep(p, meanings + (letter - letters), 1);
    }
    int32_t code = take_code_unit(p);
    if (code >= 0xD800 && code < 0xDC00) {
        int32_t low = take(p, "\\u") ? take_code_unit(p) : -1;
        code =
            low >= 0xDC00 && low < 0xE000 ? 0x10000 + (code - 0xD800) * 0x400 + (low - 0xDC00) : -1;
    }
    uint8_t bytes[4];
    return utf8proc_codepoint_valid(code) && (code || allows_nul) &&
           keep(p, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

/* From after its opening quote. */
static bool take_string(parser *p, bool allows_nul)
{
    for (;;) {
        const char *first = p->at;
        for (int32_t code; p->at < p->end && *p->at != '"' && *p->at != '\\';) {
            utf8proc_ssize_t length =
                utf8proc_iterate((const uint8_t *)p->at, p->end - p->at, &code);
            if (length <= 0 || code < ' ')
                return false;
            p->at += length;
        }
        if (!keep(p, first, (size_t)(p->at - first)))
            return false;
        if (take(p, "\""))
            return keep(p, "", 1);
        if (!take(p, "\\") || !take_escape(p, allows_nul))
            return false;
    }
}

static bool take_digits(parser *p)
{
    const char *first = p->at;
    while (p->at < p->end && *p->at >= '0' && *p->at <= '9')
        p->at++;
    return p->at > first;
}

static json_t *number(parser *p)
{
    const char *first = p->at;
    take(p, "-");
    if (!take(p, "0") && !take_digits(p))
        return NULL;
    const char *point = p->at;
    if (take(p, ".") && !take_digits(p))
        return NULL;
    if (take(p, "e") || take(p, "E")) {
        p->at += p->at < p->end && (*p->at == '+' || *p->at == '-');
        if (!take_digits(p))
            return NULL;
    }
    size_t start = p->texts.size;
    if (!keep(p, first, (size_t)(p->at - first)) || !keep(p, "", 1))
        return NULL;
    if (p->at == point && !(p->flags & JSON_DECODE_INT_AS_REAL)) {
        errno = 0;
        long long whole = strtoll(p->texts.data + start, NULL, 10);
        return errno ? NULL : made(p, json_integer(whole));
    }
    double real = strtod_l(p->texts.data + start, NULL, p->plain);
    return isinf(real) ? NULL : made(p, json_real(real));
}

static json_t *value(parser *p);

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it */
static bool take_member(parser *p, json_t *into)
{
    size_t key = p->texts.size;
    if (json_is_object(into) && !(take_mark(p, "\"") && take_string(p, false) && take_mark(p, ":")))
        return false;
    json_t *member = value(p);
    if (member)
        p->lacks_memory = json_is_object(into)
                              ? json_object_set_new_nocheck(into, p->texts.data + key, member)
                              : json_array_append_new(into, member);
    p->texts.size = key;
    return member && !p->lacks_memory;
}

static json_t *members(parser *p, json_t *into, const char *close)
{
    if (!into || take_mark(p, close))
        return into;
    bool is_sound;
    do
        is_sound = take_member(p, into);
    while (is_sound && take_mark(p, ","));
    if (is_sound && take(p, close))
        return into;
    json_decref(into);
    return NULL;
}

static json_t *value(parser *p)
{
    size_t start = p->texts.size;
    json_t *result = NULL;
    if (++p->depth > MAX_DEPTH)
        return NULL;
    if (take_mark(p, "{"))
        result = members(p, made(p, json_object()), "}");
    else if (take(p, "["))
        result = members(p, made(p, json_array()), "]");
    else if (!take(p, "\""))
        result = take(p, "true")    ? json_true()
                 : take(p, "false") ? json_false()
                 : take(p, "null")  ? json_null()
                                    : number(p);
    else if (take_string(p, p->flags & JSON_ALLOW_NUL))
        result = made(p, json_stringn_nocheck(p->texts.data + start, p->texts.size - start - 1));
    p->depth--;
    return result;
}
/* NOLINTEND(misc-no-recursion) */

tandem_status td_json_from_text(const char *text, size_t size, size_t flags, json_t **out,
                                json_error_t *fault)
{
    parser p = {
        .at = text, .end = text + size, .flags = flags, .plain = newlocale(LC_ALL_MASK, "C", NULL)};
    *out = NULL;
    if (!p.plain)
        return TANDEM_E_NO_MEMORY;
    json_t *root = value(&p);
    skip_space(&p);
    freelocale(p.plain);
    td_bytes_free(&p.texts);
    if (root && p.at == p.end) {
        *out = root;
        return TANDEM_OK;
    }
    json_decref(root);
    if (fault && !p.lacks_memory)
        json_decref(json_loadb(text, size, flags | JSON_DECODE_ANY, fault));
    return p.lacks_memory ? TANDEM_E_NO_MEMORY : TANDEM_E_FORMAT;
}
