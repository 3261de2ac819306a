#include "grammar/chars.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Splits the range until each byte of its encodings varies by itself. */
static td_node_id utf8_range(td_net *net, uint32_t low, uint32_t high, td_node_id next)
{
    static const uint32_t edges[] = {0x7F, 0x7FF, 0xD7FF, 0xDFFF, 0xFFFF};
    if (low > high || (low >= 0xD800 && high <= 0xDFFF))
        return TD_DEAD;
    uint32_t cut = high;
    for (size_t i = 0; i < TD_COUNT(edges) && cut == high; i++)
        cut = low <= edges[i] && edges[i] < high ? edges[i] : cut;
    for (uint32_t tail = 0x3F; high > 0x7F && tail <= 0x3FFFF && cut == high;
         tail = tail << 6 | 0x3F) {
        if ((low & ~tail) != (high & ~tail) && (low & tail) != 0)
            cut = low | tail;
        else if ((low & ~tail) != (high & ~tail) && (high & tail) != tail)
            cut = (high & ~tail) - 1;
    }
    if (cut != high) {
        td_node_id lower = utf8_range(net, low, cut, next);
        return td_net_either(net, lower, utf8_range(net, cut + 1, high, next));
    }
    uint8_t first[4], last[4];
    utf8proc_encode_char((int32_t)low, first);
    for (utf8proc_ssize_t i = utf8proc_encode_char((int32_t)high, last); i-- > 0;)
        next = td_net_range(net, first[i], last[i], next);
    return next;
}

static td_node_id escape(td_net *net, uint32_t code, td_node_id next)
{
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *known = code ? strchr(plain, (int)code) : NULL;
    char text[12] = {0};
    if (known)
        text[0] = letters[known - plain];
    else
        snprintf(text, sizeof(text), "u%04x", code);
    return td_net_text(net, text, next);
}

static const td_char_range unescaped[] = {{' ', '!'}, {'#', '['}, {']', TD_LAST_CHAR}};

static td_node_id unescaped_chars(td_net *net, td_char_range range, td_node_id next)
{
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < TD_COUNT(unescaped); i++)
        any = td_net_either(net, any,
                            utf8_range(net, TD_MAX(range.low, unescaped[i].low),
                                       TD_MIN(range.high, unescaped[i].high), next));
    return any;
}

td_node_id td_net_chars(td_net *net, td_char_range range, bool is_quoted, td_node_id next)
{
    if (!is_quoted)
        return utf8_range(net, range.low, range.high, next);
    td_node_id escapes = TD_DEAD;
    for (uint32_t code = range.low; code <= TD_MIN(range.high, '\\'); code++) {
        if (code < ' ' || code == '"' || code == '\\')
            escapes = td_net_either(net, escapes, escape(net, code, next));
    }
    escapes = td_net_text(net, "\\", escapes);
    return td_net_either(net, escapes, unescaped_chars(net, range, next));
}

/* `ranges` has the first and the last byte of each. */
static td_node_id among(td_net *net, const char *ranges, td_node_id next)
{
    td_node_id any = TD_DEAD;
    for (; *ranges; ranges += 2)
        any = td_net_either(net, any,
                            td_net_range(net, (uint8_t)ranges[0], (uint8_t)ranges[1], next));
    return any;
}

/* Four hexadecimal digits, of which the first two are restricted. */
static td_node_id code_unit(td_net *net, const char *first, const char *second, td_node_id next)
{
    next = among(net, "09afAF", among(net, "09afAF", next));
    return td_net_text(net, "u", among(net, first, among(net, second, next)));
}

td_node_id td_net_json_char(td_net *net, td_node_id next)
{
    td_node_id low_half = td_net_text(net, "\\", code_unit(net, "ddDD", "cfCF", next));
    td_node_id any = code_unit(net, "ddDD", "89abAB", low_half);
    any = td_net_either(net, any, code_unit(net, "ddDD", "07", next));
    any = td_net_either(net, any, code_unit(net, "09acefACEF", "09afAF", next));
    any = td_net_either(net, any, among(net, "\"\"\\\\//bbffnnrrtt", next));
    any = td_net_text(net, "\\", any);
    return td_net_either(net, any, unescaped_chars(net, (td_char_range){0, TD_LAST_CHAR}, next));
}

/* Takes a byte, and goes where the table says. */
static td_node_id branch(td_net *net, const td_node_id targets[256])
{
    td_node_id any = TD_DEAD;
    for (unsigned low = 0, end = 1; low < 256; low = end++) {
        while (end < 256 && targets[end] == targets[low])
            end++;
        any = td_net_either(net, any, td_net_range(net, low, end - 1, targets[low]));
    }
    return any;
}

/* How much of the marker a text ends in, if it ended in `matched` bytes of it before `byte`. */
static size_t overlap(const char *marker, size_t matched, unsigned byte)
{
    size_t kept = matched + 1;
    while (kept > 0 && ((uint8_t)marker[kept - 1] != byte ||
                        memcmp(marker, marker + matched + 1 - kept, kept - 1) != 0))
        kept--;
    return kept;
}

td_node_id td_net_without(td_net *net, const char *marker, td_node_id next)
{
    size_t length = strlen(marker);
    td_node_id states[TD_MAX_MARKER_BYTES + 1] = {TD_DEAD}, targets[256];
    for (size_t matched = 0; matched < length; matched++)
        states[matched] = td_net_hole(net);
    for (size_t matched = 0; matched < length && !net->status; matched++) {
        for (unsigned byte = 0; byte < 256; byte++)
            targets[byte] = states[overlap(marker, matched, byte)];
        td_net_fill(net, states[matched], branch(net, targets), next);
    }
    return states[0];
}

typedef struct avoiding {
    td_net *net;
    bool is_name;
    td_node_id rest, next; /* once the text has left them all behind; and after it */
} avoiding;

static bool is_allowed(const avoiding *a, unsigned byte)
{
    return !a->is_name || (byte >= ' ' && byte < 0x7F && byte != '"' && byte != '\\');
}

/* The texts are sorted, and share their first `depth` bytes with what has been taken. */
static td_node_id avoid(const avoiding *a, const char **texts, size_t count, size_t depth)
{
    size_t at = 0;
    while (at < count && !texts[at][depth])
        at++;
    bool is_whole = at > 0;
    if ((is_whole && !a->is_name) || depth > TD_MAX_MARKER_BYTES || a->net->status)
        return TD_DEAD;
    td_node_id targets[256];
    for (unsigned byte = 0; byte < 256; byte++) {
        size_t first = at;
        while (at < count && (uint8_t)texts[at][depth] == byte)
            at++;
        targets[byte] = !is_allowed(a, byte) ? TD_DEAD
                        : at > first         ? avoid(a, texts + first, at - first, depth + 1)
                                             : a->rest;
    }
    return td_net_either(a->net, branch(a->net, targets), is_whole ? TD_DEAD : a->next);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static td_node_id avoid_all(avoiding a, const char **texts, size_t count)
{
    a.rest = td_net_hole(a.net);
    td_net_fill(a.net, a.rest, avoid(&a, texts, 0, 0), TD_DEAD);
    qsort(texts, count, sizeof(*texts), compare_texts);
    return avoid(&a, texts, count, 0);
}

td_node_id td_net_not_starting(td_net *net, const char **texts, size_t count, td_node_id next)
{
    return avoid_all((avoiding){.net = net, .next = next}, texts, count);
}

td_node_id td_net_other_name(td_net *net, const char **texts, size_t count, td_node_id next)
{
    return avoid_all((avoiding){.net = net, .is_name = true, .next = next}, texts, count);
}
