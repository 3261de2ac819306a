#include "jinja/string.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

jinja_string jinja_string_of(const char *data, size_t size)
{
    return (jinja_string){.data = (char *)data, .size = size};
}

jinja_string jinja_literal(const char *text)
{
    return jinja_string_of(text, strlen(text));
}

jinja_string jinja_part(const jinja_string *s, size_t begin, size_t end)
{
    if (begin >= end)
        return (jinja_string){0};
    return (jinja_string){s->data + begin, s->marks ? s->marks + begin : NULL, end - begin, 0, 0};
}

/* Adds `size` bytes, at least one, for the caller to fill. Returns where they start. */
static size_t grow(jinja_run *r, jinja_string *s, size_t size)
{
    if (s->size > r->limits.text_bytes || size > r->limits.text_bytes - s->size)
        jinja_stop(r, TANDEM_E_UNSUPPORTED, "the template writes more than its limit of %s",
                   td_size(r->limits.text_bytes).text);
    jinja_spend_bytes(r, size);
    if (size > s->spare) {
        size_t capacity = (s->size + size) / 2 * 3 + 16;
        char *data = jinja_alloc(r, 2 * capacity);
        if (s->size)
            memcpy(data, s->data, s->size);
        if (s->marks)
            memcpy(data + capacity, s->marks, s->size);
        *s = (jinja_string){data, (uint8_t *)data + capacity, s->size, capacity - s->size, 0};
    }
    s->size += size;
    s->spare -= size;
    s->length = 0;
    return s->size - size;
}

void jinja_add(jinja_run *r, jinja_string *to, const jinja_string *s)
{
    if (!s->size)
        return;
    size_t at = grow(r, to, s->size);
    memcpy(to->data + at, s->data, s->size);
    if (s->marks)
        memcpy(to->marks + at, s->marks, s->size);
}

void jinja_add_part(jinja_run *r, jinja_string *to, const jinja_string *s, size_t begin, size_t end)
{
    jinja_string part = jinja_part(s, begin, end);
    jinja_add(r, to, &part);
}

void jinja_add_bytes(jinja_run *r, jinja_string *to, const char *data, size_t size, bool is_foreign)
{
    if (!size)
        return;
    size_t at = grow(r, to, size);
    memcpy(to->data + at, data, size);
    memset(to->marks + at, is_foreign, size);
}

void jinja_add_text(jinja_run *r, jinja_string *to, const char *text)
{
    jinja_add_bytes(r, to, text, strlen(text), false);
}

void jinja_add_char(jinja_run *r, jinja_string *to, int32_t c, bool is_foreign)
{
    if (!utf8proc_codepoint_valid(c))
        jinja_fail(r, "U+%04" PRIX32 " is not a character", (uint32_t)c);
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(c, bytes);
    jinja_add_bytes(r, to, (const char *)bytes, size, is_foreign);
}

void jinja_add_copies(jinja_run *r, jinja_string *to, const jinja_string *s, int64_t count)
{
    for (int64_t i = 0; s->size && i < count; i++)
        jinja_add(r, to, s);
}

void jinja_add_format(jinja_run *r, jinja_string *to, bool is_foreign, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    jinja_spend(r, 4 + strlen(text));
    jinja_add_bytes(r, to, text, strlen(text), is_foreign);
}

jinja_string jinja_extend(jinja_string *s)
{
    jinja_string copy = *s;
    if (s->spare) /* a template's constants have none, and other threads read them */
        s->spare = 0;
    return copy;
}

const char *jinja_c_string(jinja_run *r, const jinja_string *s)
{
    char *copy = jinja_alloc(r, s->size + 1);
    return s->size ? memcpy(copy, s->data, s->size) : copy;
}

bool jinja_is_foreign(const jinja_string *s, size_t at)
{
    return s->marks && s->marks[at];
}

bool jinja_string_is(const jinja_string *s, const char *text)
{
    if (!s->size || s->data[0] != text[0])
        return !s->size && !text[0];
    return strlen(text) == s->size && memcmp(s->data, text, s->size) == 0;
}

int jinja_string_compare(const jinja_string *a, const jinja_string *b)
{
    size_t common = TD_MIN(a->size, b->size);
    int order = common ? memcmp(a->data, b->data, common) : 0;
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static bool continues(char byte)
{
    return (byte & 0xc0) == 0x80;
}

int32_t jinja_char_next(const jinja_string *s, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)s->data + *at;
    int32_t c = bytes[0];
    ptrdiff_t size = c < 0x80 ? 1 : utf8proc_iterate(bytes, (ptrdiff_t)(s->size - *at), &c);
    *at += (size_t)TD_MAX(size, 1);
    return c;
}

int32_t jinja_char_previous(const jinja_string *s, size_t *at)
{
    do
        --*at;
    while (*at > 0 && continues(s->data[*at]));
    size_t start = *at;
    return jinja_char_next(s, &start);
}

size_t jinja_string_length(jinja_run *r, jinja_string *s)
{
    if (!s->length && s->size) {
        jinja_spend_bytes(r, s->size);
        size_t length = 0;
        for (size_t at = 0; at < s->size; at++)
            length += !continues(s->data[at]);
        s->length = length;
    }
    return s->length;
}

size_t jinja_string_offset(jinja_run *r, jinja_string *s, size_t index)
{
    size_t length = jinja_string_length(r, s), at = 0;
    if (index >= length || length == s->size)
        return index >= length ? s->size : index;
    for (; continues(s->data[at]) || index > 0; at++)
        index -= !continues(s->data[at]);
    jinja_spend_bytes(r, at);
    return at;
}

size_t jinja_prefix_bytes(const jinja_string *s, size_t most)
{
    while (most > 0 && most < s->size && continues(s->data[most]))
        most--;
    return TD_MIN(most, s->size);
}

size_t jinja_find(jinja_run *r, const jinja_string *s, const jinja_string *needle, size_t from)
{
    if (from > s->size || needle->size > s->size - from)
        return JINJA_NOWHERE;
    if (!needle->size)
        return from;
    const char *found = memmem(s->data + from, s->size - from, needle->data, needle->size);
    jinja_spend_bytes(r, (found ? (size_t)(found - s->data) + needle->size : s->size) - from);
    return found ? (size_t)(found - s->data) : JINJA_NOWHERE;
}

size_t jinja_find_last(jinja_run *r, const jinja_string *s, const jinja_string *needle, size_t end)
{
    for (; end >= needle->size; end--) {
        jinja_spend_bytes(r, needle->size);
        if (!needle->size || memcmp(s->data + end - needle->size, needle->data, needle->size) == 0)
            return end - needle->size;
    }
    return JINJA_NOWHERE;
}
