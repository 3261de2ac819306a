#include "text/utf8.h"

#include <stdbool.h>

int td_utf8_next(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return -1;

    /* The second byte's range rules out overlong forms, surrogates and values over U+10FFFF. */
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    for (int i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if ((size_t)i == size)
            return 0;
        if (bytes[i] < low || bytes[i] > high)
            return -i;
    }
    return length;
}

size_t td_utf8_valid_prefix(const char *text, size_t size)
{
    size_t at = 0;
    for (int length; at < size && (length = td_utf8_next(text + at, size - at)) > 0;)
        at += (size_t)length;
    return at;
}

static bool is_space(const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned c = length == 1 ? bytes[0] : bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        c = c << 6 | (bytes[i] & 0x3fU);
    return (c >= 9 && c <= 13) || c == ' ' || c == 0x85 || c == 0xa0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f ||
           c == 0x205f || c == 0x3000;
}

size_t td_utf8_leading_space(const char *text, size_t size)
{
    size_t at = 0;
    for (size_t length; at < size; at += length) {
        length = (size_t)td_utf8_next(text + at, size - at);
        if (!is_space(text + at, length))
            break;
    }
    return at;
}

size_t td_utf8_trailing_space(const char *text, size_t size)
{
    size_t end = size;
    for (size_t start = size; start-- > 0;) {
        if (((unsigned char)text[start] & 0xc0) == 0x80)
            continue;
        if (!is_space(text + start, end - start))
            break;
        end = start;
    }
    return size - end;
}
