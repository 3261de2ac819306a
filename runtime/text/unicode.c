#include "text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/arith.h"

#define LONGEST_DECOMPOSITION 18 /* U+FDFA */
#define CAPITAL_I_WITH_DOT 0x130
#define COMBINING_DOT 0x307
#define JAMO_O_YAE 0x11a7

static int32_t read_point(const char *text, size_t length, size_t *at)
{
    int32_t point;
    *at += (size_t)utf8proc_iterate((const uint8_t *)text + *at, (ssize_t)(length - *at), &point);
    return point;
}

static size_t expand(td_unicode_form form, int32_t point, int32_t *out)
{
    if (form == TD_FORM_LOWERCASE) {
        out[0] = utf8proc_tolower(point);
        out[1] = COMBINING_DOT;
        return point == CAPITAL_I_WITH_DOT ? 2 : 1;
    }
    unsigned compatible = form == TD_FORM_NFKC || form == TD_FORM_NFKD ? UTF8PROC_COMPAT : 0;
    return (size_t)utf8proc_decompose_char(point, out, LONGEST_DECOMPOSITION,
                                           UTF8PROC_DECOMPOSE | compatible, &(int){0});
}

static uint8_t class_of(int32_t point)
{
    return (uint8_t)utf8proc_get_property(point)->combining_class;
}

/* A stable counting sort. utf8proc's own ordering takes quadratic time on a long run of marks. */
static bool sort_marks(int32_t *marks, size_t count)
{
    int32_t *sorted = td_calloc(count, sizeof(*sorted));
    if (!sorted)
        return false;
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[class_of(marks[i]) + 1]++;
    for (size_t i = 1; i < TD_COUNT(starts); i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[class_of(marks[i])]++] = marks[i];
    for (size_t i = 0; i < count; i++)
        marks[i] = sorted[i];
    td_free(sorted);
    return true;
}

static bool order_marks(int32_t *points, size_t count)
{
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        bool is_ordered = true;
        uint8_t last = 0, next;
        for (end = begin; end < count && (next = class_of(points[end])) != 0; end++, last = next)
            is_ordered &= last <= next;
        if (!is_ordered && !sort_marks(points + begin, end - begin))
            return false;
    }
    return true;
}

/* Returns the new count. utf8proc 2.8 takes U+11A7 for a final consonant and loses it, so the text
 * is composed in stretches that each start at one. */
static size_t compose(int32_t *points, size_t count)
{
    size_t kept = 0;
    for (size_t begin = 0, end; begin < count; begin = end) {
        for (end = begin + 1; end < count && points[end] != JAMO_O_YAE;)
            end++;
        ssize_t composed = utf8proc_normalize_utf32(points + begin, (ssize_t)(end - begin),
                                                    UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        for (ssize_t i = 0; i < composed; i++)
            points[kept++] = points[begin + (size_t)i];
    }
    return kept;
}

bool td_unicode_convert(td_unicode_form form, const char *text, size_t length, td_bytes *out)
{
    out->size = 0;
    for (size_t at = 0; at < length;) {
        if (!td_bytes_reserve(out, LONGEST_DECOMPOSITION * sizeof(int32_t)))
            return false;
        out->size += sizeof(int32_t) * expand(form, read_point(text, length, &at),
                                              (int32_t *)(out->data + out->size));
    }
    int32_t *points = (int32_t *)out->data;
    size_t count = out->size / sizeof(int32_t);
    if (form != TD_FORM_LOWERCASE && !order_marks(points, count))
        return false;
    if (form == TD_FORM_NFC || form == TD_FORM_NFKC)
        count = compose(points, count);

    out->size = 0; /* in place: no character is longer as UTF-8 */
    for (size_t i = 0; i < count; i++)
        out->size += (size_t)utf8proc_encode_char(points[i], (uint8_t *)out->data + out->size);
    return true;
}

size_t td_unicode_cluster_bytes(const char *text, size_t length)
{
    size_t end = 0;
    int32_t state = 0, last = read_point(text, length, &end);
    for (size_t after = end; end < length; end = after) {
        int32_t next = read_point(text, length, &after);
        if (utf8proc_grapheme_break_stateful(last, next, &state))
            break;
        last = next;
    }
    return end;
}

bool td_unicode_starts_with_word(const char *text, size_t length)
{
    if (length == 0)
        return false;
    int32_t c = read_point(text, length, &(size_t){0});
    utf8proc_category_t category = utf8proc_category(c);
    bool is_enclosed_letter =
        (c >= 0x24b6 && c <= 0x24e9) || (c >= 0x1f130 && c <= 0x1f189 && (c - 0x1f130) % 32 < 26);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || c == 0x200c || c == 0x200d || is_enclosed_letter;
}

bool td_unicode_ends_with_word(const char *text, size_t length)
{
    size_t at = length;
    while (at > 0 && ((unsigned char)text[--at] & 0xc0) == 0x80)
        continue;
    return td_unicode_starts_with_word(text + at, length - at);
}
