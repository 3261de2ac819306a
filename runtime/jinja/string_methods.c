/* The methods of Python's str. */
#include "jinja/access.h"
#include "jinja/format.h"
#include "jinja/iterate.h"
#include "jinja/print.h"
#include "jinja/unicode.h"

jinja_value jinja_string_case(jinja_run *r, const jinja_call *call)
{
    jinja_value text = jinja_str(r, call->self);
    return jinja_text_like(r, text, jinja_change_case(r, text.string, (jinja_case)call->variant));
}

jinja_value jinja_string_strip(jinja_run *r, const jinja_call *call)
{
    jinja_value text = jinja_str(r, call->self), chars = call->arg[0];
    return jinja_text_like(r, text,
                           jinja_strip(r, text.string,
                                       jinja_is_given(chars) ? jinja_need_string(r, chars) : NULL,
                                       call->variant));
}

/* The variant is the side that the text keeps to. */
jinja_value jinja_string_justify(jinja_run *r, const jinja_call *call)
{
    jinja_value text = jinja_str(r, call->self);
    jinja_string out = {0}, space = jinja_literal(" ");
    jinja_string *fill = call->arg[1].kind ? jinja_need_string(r, call->arg[1]) : &space;
    if (jinja_string_length(r, fill) != 1)
        jinja_fail(r, "the fill must be one character");
    int64_t width = jinja_int_or(r, call->arg[0], 80);
    int64_t gap = TD_MAX(width, 0) - (int64_t)jinja_string_length(r, text.string);
    int64_t before = call->variant == JINJA_LEFT || gap < 0 ? 0
                     : call->variant == JINJA_RIGHT         ? gap
                                                            : gap / 2 + (gap & width & 1);
    jinja_add_copies(r, &out, fill, before);
    jinja_add(r, &out, text.string);
    jinja_add_copies(r, &out, fill, gap - before);
    return jinja_text_like(r, text, out);
}

static jinja_value zfill(jinja_run *r, const jinja_call *call)
{
    jinja_string *s = call->self.string, out = {0}, zero = jinja_literal("0");
    size_t sign = s->size && (s->data[0] == '-' || s->data[0] == '+');
    int64_t width = jinja_need_int(r, call->arg[0]);
    jinja_add_part(r, &out, s, 0, sign);
    jinja_add_copies(r, &out, &zero, TD_MAX(width, 0) - (int64_t)jinja_string_length(r, s));
    jinja_add_part(r, &out, s, sign, s->size);
    return jinja_text_like(r, call->self, out);
}

static jinja_value expand_tabs(jinja_run *r, const jinja_call *call)
{
    jinja_string *s = call->self.string, out = {0}, space = jinja_literal(" ");
    int64_t size = jinja_int_or(r, call->arg[0], 8), column = 0;
    for (size_t at = 0, next = 0; at < s->size; at = next) {
        int32_t c = jinja_char_next(s, &next);
        jinja_spend(r, 1);
        if (c != '\t')
            jinja_add_part(r, &out, s, at, next);
        else if (size > 0)
            jinja_add_copies(r, &out, &space, size - column % size);
        column = c == '\t' || c == '\n' || c == '\r' ? 0 : column + 1;
    }
    return jinja_text_like(r, call->self, out);
}

/* What goes into markup is escaped. */
static const jinja_string *insertion(jinja_run *r, const jinja_call *call, jinja_value value)
{
    return jinja_need_string(r,
                             call->self.flavour == JINJA_MARKUP ? jinja_escape(r, value) : value);
}

/* Where to look after a match; an empty one must not be found again. */
static size_t after_match(const jinja_string *s, size_t at, const jinja_string *needle)
{
    if (needle->size || at == s->size)
        return at + TD_MAX(needle->size, 1);
    jinja_char_next(s, &at);
    return at;
}

jinja_value jinja_string_replace(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = call->self.string, *old = jinja_need_string(r, call->arg[0]),
                       *new = insertion(r, call, call->arg[1]);
    jinja_string out = {0};
    size_t written = 0, at = jinja_find(r, s, old, 0);
    for (int64_t most = jinja_int_or(r, call->arg[2], -1); most && at != JINJA_NOWHERE;
         most -= most > 0) {
        jinja_add_part(r, &out, s, written, at);
        jinja_add(r, &out, new);
        written = at + old->size;
        at = jinja_find(r, s, old, after_match(s, at, old));
    }
    jinja_add_part(r, &out, s, written, s->size);
    return jinja_text_like(r, call->self, out);
}

static jinja_value join(jinja_run *r, const jinja_call *call)
{
    jinja_list items = jinja_items(r, call->arg[0]);
    jinja_string out = {0};
    jinja_spend(r, items.count);
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            jinja_add(r, &out, call->self.string);
        jinja_add(r, &out, insertion(r, call, items.items[i]));
    }
    return jinja_text_like(r, call->self, out);
}

/* The part between the second and third arguments, and its first index. False if they cross. */
static bool window(jinja_run *r, const jinja_call *call, jinja_string *out, int64_t *start)
{
    jinja_string *s = call->self.string;
    size_t length = jinja_string_length(r, s);
    *start = jinja_bound(r, call->arg[1], 0, length, 0, INT64_MAX);
    int64_t end = jinja_bound(r, call->arg[2], (int64_t)length, length, 0, (int64_t)length);
    *out = jinja_part(s, jinja_string_offset(r, s, (size_t)*start),
                      jinja_string_offset(r, s, (size_t)end));
    return *start <= end;
}

static jinja_value find(jinja_run *r, const jinja_call *call)
{
    const jinja_string *needle = jinja_need_string(r, call->arg[0]);
    jinja_string part;
    int64_t start;
    size_t at = !window(r, call, &part, &start) ? JINJA_NOWHERE
                : call->variant == JINJA_LEFT   ? jinja_find(r, &part, needle, 0)
                                                : jinja_find_last(r, &part, needle, part.size);
    if (at == JINJA_NOWHERE)
        return jinja_int(-1);
    part = jinja_part(&part, 0, at);
    return jinja_int(start + (int64_t)jinja_string_length(r, &part));
}

static jinja_value index_of(jinja_run *r, const jinja_call *call)
{
    jinja_value index = find(r, call);
    if (index.integer < 0)
        jinja_fail(r, "the string has no \"%.*s\"", JINJA_QUOTE(call->arg[0].string));
    return index;
}

static jinja_value count(jinja_run *r, const jinja_call *call)
{
    const jinja_string *needle = jinja_need_string(r, call->arg[0]);
    jinja_string part;
    int64_t start, found = 0;
    size_t at = window(r, call, &part, &start) ? jinja_find(r, &part, needle, 0) : JINJA_NOWHERE;
    for (; at != JINJA_NOWHERE; found++) {
        jinja_spend(r, 1);
        at = jinja_find(r, &part, needle, after_match(&part, at, needle));
    }
    return jinja_int(found);
}

static bool has_at_side(jinja_run *r, const jinja_string *s, const jinja_string *affix, int side)
{
    jinja_spend_bytes(r, affix->size);
    if (affix->size > s->size)
        return false;
    size_t at = side == JINJA_LEFT ? 0 : s->size - affix->size;
    jinja_string part = jinja_part(s, at, at + affix->size);
    return jinja_string_compare(&part, affix) == 0;
}

static jinja_value has_affix(jinja_run *r, const jinja_call *call)
{
    jinja_value wanted = call->arg[0];
    jinja_list choices = wanted.kind == JINJA_TUPLE ? *wanted.list : (jinja_list){&wanted, 1, 0};
    jinja_string part;
    int64_t start;
    bool is_open = window(r, call, &part, &start), found = false;
    for (size_t i = 0; !found && i < choices.count; i++)
        found = has_at_side(r, &part, jinja_need_string(r, choices.items[i]), call->variant);
    return jinja_bool(found && is_open);
}

static jinja_value remove_affix(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = call->self.string, *affix = jinja_need_string(r, call->arg[0]);
    size_t size = has_at_side(r, s, affix, call->variant) ? affix->size : 0;
    return jinja_text_like(r, call->self,
                           call->variant == JINJA_LEFT ? jinja_part(s, size, s->size)
                                                       : jinja_part(s, 0, s->size - size));
}

jinja_value jinja_string_has_case(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = jinja_str(r, call->self).string;
    bool has_cased = false, is_inside_word = false;
    jinja_spend(r, s->size);
    for (size_t at = 0; at < s->size;) {
        int32_t c = jinja_char_next(s, &at);
        bool fits = call->variant == JINJA_TITLE   ? jinja_is_lower(c) == is_inside_word
                    : call->variant == JINJA_LOWER ? jinja_is_lower(c)
                                                   : jinja_is_upper(c);
        is_inside_word = jinja_is_cased(c);
        if (is_inside_word && !fits)
            return jinja_bool(false);
        has_cased |= is_inside_word;
    }
    return jinja_bool(has_cased);
}

static bool is_alnum(int32_t c)
{
    return c != '_' && jinja_is_word(c);
}

static bool is_ascii(int32_t c)
{
    return c < 0x80;
}

enum {
    SPACE,
    ALPHA,
    ALNUM,
    DECIMAL,
    DIGIT,
    NUMERIC,
    IDENTIFIER,
    ASCII, /* this and the next hold for the empty string */
    PRINTABLE
};

static jinja_value is_all(jinja_run *r, const jinja_call *call)
{
    static bool (*const classes[])(int32_t) = {
        jinja_is_space,   jinja_is_alpha, is_alnum, jinja_is_decimal,  jinja_is_digit,
        jinja_is_numeric, jinja_is_word,  is_ascii, jinja_is_printable};
    const jinja_string *s = call->self.string;
    bool holds = s->size || call->variant >= ASCII;
    for (size_t at = 0; holds && at < s->size;) {
        bool starts_name = at == 0 && call->variant == IDENTIFIER;
        int32_t c = jinja_char_next(s, &at);
        holds = classes[call->variant](c) && !(starts_name && jinja_is_numeric(c));
        jinja_spend(r, 1);
    }
    return jinja_bool(holds);
}

static jinja_value unsupported(jinja_run *r, const jinja_call *call)
{
    (void)call;
    jinja_fail(r, "encode, format_map, maketrans and translate are not supported");
}

const jinja_builtin jinja_string_methods[] = {
    {"strip", jinja_string_strip, "chars?", JINJA_BOTH},
    {"lstrip", jinja_string_strip, "chars?", JINJA_LEFT},
    {"rstrip", jinja_string_strip, "chars?", JINJA_RIGHT},
    {"split", jinja_string_split, "sep? maxsplit?", JINJA_LEFT},
    {"rsplit", jinja_string_split, "sep? maxsplit?", JINJA_RIGHT},
    {"splitlines", jinja_string_lines, "keepends?", 0},
    {"partition", jinja_string_partition, "sep", JINJA_LEFT},
    {"rpartition", jinja_string_partition, "sep", JINJA_RIGHT},
    {"startswith", has_affix, "prefix start? end?", JINJA_LEFT},
    {"endswith", has_affix, "suffix start? end?", JINJA_RIGHT},
    {"removeprefix", remove_affix, "prefix", JINJA_LEFT},
    {"removesuffix", remove_affix, "suffix", JINJA_RIGHT},
    {"replace", jinja_string_replace, "old new count?", 0},
    {"join", join, "iterable", 0},
    {"format", jinja_format_braces, "*", 0},
    {"find", find, "sub start? end?", JINJA_LEFT},
    {"rfind", find, "sub start? end?", JINJA_RIGHT},
    {"index", index_of, "sub start? end?", JINJA_LEFT},
    {"rindex", index_of, "sub start? end?", JINJA_RIGHT},
    {"count", count, "sub start? end?", 0},
    {"lower", jinja_string_case, "", JINJA_LOWER},
    {"upper", jinja_string_case, "", JINJA_UPPER},
    {"casefold", jinja_string_case, "", JINJA_FOLD},
    {"swapcase", jinja_string_case, "", JINJA_SWAP},
    {"capitalize", jinja_string_case, "", JINJA_CAPITALIZE},
    {"title", jinja_string_case, "", JINJA_TITLE},
    {"ljust", jinja_string_justify, "width fillchar?", JINJA_LEFT},
    {"rjust", jinja_string_justify, "width fillchar?", JINJA_RIGHT},
    {"center", jinja_string_justify, "width fillchar?", JINJA_BOTH},
    {"zfill", zfill, "width", 0},
    {"expandtabs", expand_tabs, "tabsize?", 0},
    {"islower", jinja_string_has_case, "", JINJA_LOWER},
    {"isupper", jinja_string_has_case, "", JINJA_UPPER},
    {"istitle", jinja_string_has_case, "", JINJA_TITLE},
    {"isspace", is_all, "", SPACE},
    {"isalpha", is_all, "", ALPHA},
    {"isalnum", is_all, "", ALNUM},
    {"isdecimal", is_all, "", DECIMAL},
    {"isdigit", is_all, "", DIGIT},
    {"isnumeric", is_all, "", NUMERIC},
    {"isidentifier", is_all, "", IDENTIFIER},
    {"isascii", is_all, "", ASCII},
    {"isprintable", is_all, "", PRINTABLE},
    {"encode", unsupported, "*", 0},
    {"format_map", unsupported, "*", 0},
    {"maketrans", unsupported, "*", 0},
    {"translate", unsupported, "*", 0},
    {0},
};
