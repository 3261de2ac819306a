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
    static const char plain[] = "\"'\\\b\f\n\r\t", letters[] = "\"'\\bfnrt";
    const char *known = code ? strchr(plain, (int)code) : NULL;
    char text[12] = {0};
    if (known)
        text[0] = letters[known - plain];
    else
        snprintf(text, sizeof(text), "u%04x", code);
    return td_net_text(net, text, next);
}

static td_node_id unescaped_chars(td_net *net, td_char_range range, char quote, td_node_id next)
{
    const td_char_range unescaped[] = {
        {' ', (uint32_t)quote - 1}, {(uint32_t)quote + 1, '['}, {']', TD_LAST_CHAR}};
    td_node_id any = TD_DEAD;
    for (size_t i = 0; i < TD_COUNT(unescaped); i++)
        any = td_net_either(net, any,
                            utf8_range(net, TD_MAX(range.low, unescaped[i].low),
                                       TD_MIN(range.high, unescaped[i].high), next));
    return any;
}

td_node_id td_net_chars(td_net *net, td_char_range range, char quote, td_node_id next)
{
    if (!quote)
        return utf8_range(net, range.low, range.high, next);
    td_node_id escapes = TD_DEAD;
    for (uint32_t code = range.low; code <= TD_MIN(range.high, '\\'); code++) {
        if (code < ' ' || code == (uint32_t)quote || code == '\\')
            escapes = td_net_either(net, escapes, escape(net, code, next));
    }
    escapes = td_net_text(net, "\\", escapes);
    return td_net_either(net, escapes, unescaped_chars(net, range, quote, next));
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

td_node_id td_net_quoted_char(td_net *net, char quote, bool is_python)
{
    uint64_t key = td_key_with_bytes(2U * (uint8_t)quote + is_python, "any char", 8);
    td_node_id any = td_net_recall(net, key), next = TD_RETURN;
    if (any)
        return any;
    if (!is_python) {
        td_node_id low_half = td_net_text(net, "\\", code_unit(net, "ddDD", "cfCF", next));
        any = code_unit(net, "ddDD", "89abAB", low_half);
    }
    any = td_net_either(net, any, code_unit(net, "ddDD", "07", next));
    any = td_net_either(net, any, code_unit(net, "09acefACEF", "09afAF", next));
    any = td_net_either(net, any, among(net, "\"\"\\\\bbffnnrrtt", next));
    any = td_net_either(net, any, among(net, is_python ? "''" : "//", next));
    any = td_net_text(net, "\\", any);
    if (is_python)
        any = td_net_either(net, any, among(net, "\t\n", next));
    next = unescaped_chars(net, (td_char_range){0, TD_LAST_CHAR}, quote, next);
    return td_net_remember(net, key, td_net_either(net, any, next));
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

/* Where each byte leads after a text that ends in `length` bytes of `start`: to the longest start
 * of a marker that it then ends in, or nowhere if that is a whole one. From `first` on, there is a
 * node for each start of each marker, the empty one too. */
static void find_targets(const char *const *markers, size_t count, td_node_id first,
                         const char *start, size_t length, td_node_id targets[256])
{
    for (size_t byte = 0; byte < 256; byte++)
        targets[byte] = first;
    for (size_t kept = 0; kept <= length; kept++) {
        td_node_id own = first;
        for (size_t i = 0; i < count; own += (td_node_id)strlen(markers[i++])) {
            if (strncmp(markers[i], start + length - kept, kept) != 0 || !markers[i][kept])
                continue;
            td_node_id *target = &targets[(uint8_t)markers[i][kept]];
            if (*target != TD_DEAD)
                *target = markers[i][kept + 1] ? own + (td_node_id)kept + 1 : TD_DEAD;
        }
    }
}

td_node_id td_net_without(td_net *net, const char *const *markers, size_t count, td_node_id next)
{
    td_node_id first = (td_node_id)td_net_count(net), at = first, targets[256];
    for (size_t i = 0; i < count; i++) {
        for (const char *byte = markers[i]; *byte; byte++)
            td_net_hole(net);
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t length = 0; markers[i][length] && td_net_spend(net, 16 + length * count);
             length++) {
            find_targets(markers, count, first, markers[i], length, targets);
            td_net_fill(net, at++, branch(net, targets), next);
        }
    }
    return net->status ? TD_DEAD : first;
}

typedef struct avoiding {
    td_net *net;
    td_node_id rest, next; /* once the text has left them all behind; and after it */
} avoiding;

/* The texts are sorted, and share their first `depth` bytes with what has been taken. */
static td_node_id avoid(const avoiding *a, const char **texts, size_t count, size_t depth)
{
    if ((count > 0 && !texts[0][depth]) || a->net->status)
        return TD_DEAD;
    td_node_id targets[256];
    size_t at = 0;
    for (unsigned byte = 0; byte < 256; byte++) {
        size_t first = at;
        while (at < count && (uint8_t)texts[at][depth] == byte)
            at++;
        targets[byte] = at > first ? avoid(a, texts + first, at - first, depth + 1) : a->rest;
    }
    return td_net_either(a->net, branch(a->net, targets), a->next);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

td_node_id td_net_not_starting(td_net *net, const char **texts, size_t count, td_node_id next)
{
    avoiding a = {.net = net, .rest = td_net_hole(net), .next = next};
    td_net_fill(net, a.rest, avoid(&a, texts, 0, 0), TD_DEAD);
    qsort(texts, count, sizeof(*texts), compare_texts);
    return avoid(&a, texts, count, 0);
}
