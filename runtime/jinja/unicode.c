#include "jinja/unicode.h"

#include <utf8proc.h>

#define CAPITAL_SIGMA 0x3a3
#define FINAL_SIGMA 0x3c2
#define DOTTED_CAPITAL_I 0x130

static bool is_among(int32_t c, utf8proc_category_t first, utf8proc_category_t last)
{
    return utf8proc_category(c) >= first && utf8proc_category(c) <= last;
}

bool jinja_is_line_break(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

bool jinja_is_space(int32_t c)
{
    return c == ' ' || c == '\t' || c == 0x1f || jinja_is_line_break(c) ||
           (c > 0x7f && utf8proc_category(c) == UTF8PROC_CATEGORY_ZS);
}

bool jinja_is_alpha(int32_t c)
{
    return is_among(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool jinja_is_decimal(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_ND;
}

/* Also forms such as a superscript, which decompose into one digit and perhaps punctuation. */
bool jinja_is_digit(int32_t c)
{
    if (utf8proc_category(c) != UTF8PROC_CATEGORY_NO)
        return jinja_is_decimal(c);
    int32_t parts[8];
    ptrdiff_t count = utf8proc_decompose_char(c, parts, TD_COUNT(parts),
                                              UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
    int digits = 0;
    for (ptrdiff_t i = 0; i < count && i < (ptrdiff_t)TD_COUNT(parts); i++)
        digits += parts[i] == 0x2044 ? 2 : jinja_is_decimal(parts[i]); /* a fraction's slash */
    return digits == 1;
}

bool jinja_is_numeric(int32_t c)
{
    return is_among(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool jinja_is_word(int32_t c)
{
    return c == '_' || jinja_is_alpha(c) || jinja_is_numeric(c);
}

bool jinja_is_printable(int32_t c)
{
    return c == ' ' || is_among(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

/* Besides letters, Roman numerals and circled letters have a case. */
bool jinja_is_lower(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_LL ||
           (!jinja_is_alpha(c) && utf8proc_toupper(c) != c);
}

bool jinja_is_upper(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_LU ||
           (!jinja_is_alpha(c) && utf8proc_tolower(c) != c);
}

bool jinja_is_cased(int32_t c)
{
    return jinja_is_lower(c) || jinja_is_upper(c) || utf8proc_category(c) == UTF8PROC_CATEGORY_LT;
}

static void add_lower(jinja_run *r, jinja_string *to, const jinja_string *s, size_t at)
{
    size_t before = at, after = at;
    int32_t c = jinja_char_next(s, &after);
    bool ends_word = c == CAPITAL_SIGMA && at > 0 &&
                     jinja_is_cased(jinja_char_previous(s, &before)) &&
                     (after == s->size || !jinja_is_cased(jinja_char_next(s, &after)));
    jinja_add_char(r, to, ends_word ? FINAL_SIGMA : utf8proc_tolower(c), jinja_is_foreign(s, at));
    if (c == DOTTED_CAPITAL_I)
        jinja_add_char(r, to, 0x307, jinja_is_foreign(s, at));
}

/* A letter whose capital is several letters, such as U+00DF, folds into their small forms. */
static void add_through_fold(jinja_run *r, jinja_string *to, int32_t c, jinja_case form,
                             bool is_foreign)
{
    int32_t parts[4];
    ptrdiff_t count = utf8proc_decompose_char(c, parts, TD_COUNT(parts), UTF8PROC_CASEFOLD, NULL);
    if (count < 1 || (form != JINJA_FOLD && (count == 1 || jinja_is_upper(c)))) {
        count = 1;
        parts[0] = c;
    }
    for (ptrdiff_t i = 0; i < count; i++) {
        int32_t part = form == JINJA_UPPER             ? utf8proc_toupper(parts[i])
                       : form == JINJA_TITLE && i == 0 ? utf8proc_totitle(parts[i])
                                                       : parts[i];
        jinja_add_char(r, to, part, is_foreign);
    }
}

jinja_string jinja_change_case(jinja_run *r, const jinja_string *s, jinja_case to)
{
    jinja_string out = {0};
    bool is_inside_word = false;
    for (size_t at = 0, next = 0; at < s->size; at = next) {
        int32_t c = jinja_char_next(s, &next);
        jinja_case form = to;
        if (to == JINJA_SWAP)
            form = jinja_is_upper(c) ? JINJA_LOWER : JINJA_UPPER;
        else if (to == JINJA_CAPITALIZE || to == JINJA_TITLE)
            form = (to == JINJA_TITLE ? is_inside_word : at > 0) ? JINJA_LOWER : JINJA_TITLE;
        is_inside_word = jinja_is_cased(c);
        jinja_spend(r, 2);
        if (form == JINJA_LOWER)
            add_lower(r, &out, s, at);
        else if (to == JINJA_SWAP && !jinja_is_lower(c))
            jinja_add_part(r, &out, s, at, next);
        else
            add_through_fold(r, &out, c, form, jinja_is_foreign(s, at));
    }
    return out;
}

static bool strips(jinja_run *r, jinja_string one, const jinja_string *chars)
{
    size_t at = 0;
    jinja_spend(r, 1);
    return chars ? jinja_find(r, chars, &one, 0) != JINJA_NOWHERE
                 : jinja_is_space(jinja_char_next(&one, &at));
}

jinja_string jinja_strip(jinja_run *r, const jinja_string *s, const jinja_string *chars, int sides)
{
    size_t begin = 0, end = s->size;
    for (size_t at = begin; (sides & JINJA_LEFT) && begin < end; begin = at) {
        jinja_char_next(s, &at);
        if (!strips(r, jinja_part(s, begin, at), chars))
            break;
    }
    for (size_t at = end; (sides & JINJA_RIGHT) && begin < end; end = at) {
        jinja_char_previous(s, &at);
        if (!strips(r, jinja_part(s, at, end), chars))
            break;
    }
    return jinja_part(s, begin, end);
}
