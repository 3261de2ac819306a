#include "jinja/print.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jinja/unicode.h"

/* Below a power of two the floats lie closer, so there the digits that read back may be those
 * rounded up, and not the nearest. */
static bool reads_back(char *text, double real)
{
    char *last = strchr(text, 'e') - 1;
    if (fabs(strtod(text, NULL)) < fabs(real) && *last != '9')
        ++*last;
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as the same number. */
static void add_float(jinja_run *r, jinja_string *to, double real)
{
    if (!isfinite(real)) {
        jinja_add_text(r, to, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char text[32];
    int decimals = -1;
    do {
        jinja_spend(r, 32);
        snprintf(text, sizeof(text), "%.*e", ++decimals, real);
    } while (!reads_back(text, real));
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        jinja_add_text(r, to, text);
    else
        jinja_add_format(r, to, false, "%.*f", TD_MAX(decimals - exponent, 1), real);
}

static bool has_byte(const jinja_string *s, char byte)
{
    return s->size && memchr(s->data, byte, s->size);
}

static void add_quoted(jinja_run *r, jinja_string *to, const jinja_string *s)
{
    char quote = has_byte(s, '\'') && !has_byte(s, '"') ? '"' : '\'';
    jinja_add_char(r, to, quote, false);
    for (size_t at = 0, next = 0; at < s->size; at = next) {
        int32_t c = jinja_char_next(s, &next);
        bool is_foreign = jinja_is_foreign(s, at);
        if (c == quote || c == '\\')
            jinja_add_format(r, to, is_foreign, "\\%c", c);
        else if (c == '\n' || c == '\r' || c == '\t')
            jinja_add_format(r, to, is_foreign, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : 't');
        else if (jinja_is_printable(c))
            jinja_add_part(r, to, s, at, next);
        else if (c <= 0xffff)
            jinja_add_format(r, to, is_foreign, c <= 0xff ? "\\x%02x" : "\\u%04x", (unsigned)c);
        else
            jinja_add_format(r, to, is_foreign, "\\U%08x", (unsigned)c);
    }
    jinja_add_char(r, to, quote, false);
}

static void add_items(jinja_run *r, jinja_string *to, const char *open, const jinja_list *keys,
                      const jinja_list *values, const char *close)
{
    jinja_add_text(r, to, open);
    for (size_t i = 0; i < values->count; i++) {
        jinja_add_text(r, to, i ? ", " : "");
        if (keys) {
            jinja_add_repr(r, to, keys->items[i]);
            jinja_add_text(r, to, ": ");
        }
        jinja_add_repr(r, to, values->items[i]);
    }
    jinja_add_text(r, to, close);
}

static void add_container(jinja_run *r, jinja_string *to, jinja_value value)
{
    switch (value.kind) {
    case JINJA_LIST:
        add_items(r, to, "[", NULL, value.list, "]");
        break;
    case JINJA_TUPLE:
        add_items(r, to, "(", NULL, value.list, value.list->count == 1 ? ",)" : ")");
        break;
    case JINJA_VIEW:
        add_items(r, to,
                  value.flavour == JINJA_KEYS     ? "dict_keys(["
                  : value.flavour == JINJA_VALUES ? "dict_values(["
                                                  : "dict_items([",
                  NULL, value.list, "])");
        break;
    case JINJA_RANGE:
        jinja_add_format(r, to, false, "range(%" PRId64 ", %" PRId64, value.range->start,
                         value.range->stop);
        if (value.range->step != 1)
            jinja_add_format(r, to, false, ", %" PRId64, value.range->step);
        jinja_add_text(r, to, ")");
        break;
    case JINJA_DICT:
        add_items(r, to, "{", &value.dict->keys, &value.dict->values, "}");
        break;
    case JINJA_NAMESPACE:
        add_items(r, to, "<Namespace {", &value.dict->keys, &value.dict->values, "}>");
        break;
    default: /* Python prints most of these with their address */
        jinja_add_format(r, to, false, "<%s>", jinja_kind_name(value.kind));
    }
}

void jinja_add_repr(jinja_run *r, jinja_string *to, jinja_value value)
{
    switch (value.kind) {
    case JINJA_UNDEFINED:
        jinja_add_text(r, to, "Undefined");
        break;
    case JINJA_NONE:
        jinja_add_text(r, to, "None");
        break;
    case JINJA_BOOL:
        jinja_add_text(r, to, value.integer ? "True" : "False");
        break;
    case JINJA_INT:
        jinja_add_format(r, to, false, "%" PRId64, value.integer);
        break;
    case JINJA_FLOAT:
        add_float(r, to, value.real);
        break;
    case JINJA_STRING:
        jinja_add_text(r, to, value.flavour == JINJA_MARKUP ? "Markup(" : "");
        add_quoted(r, to, value.string);
        jinja_add_text(r, to, value.flavour == JINJA_MARKUP ? ")" : "");
        break;
    default:
        jinja_enter(r);
        add_container(r, to, value);
        jinja_leave(r);
    }
}

void jinja_add_str(jinja_run *r, jinja_string *to, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        jinja_add(r, to, value.string);
    else if (value.kind != JINJA_UNDEFINED && value.kind != JINJA_ABSENT)
        jinja_add_repr(r, to, value);
}

jinja_value jinja_str(jinja_run *r, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value;
    jinja_string text = {0};
    jinja_add_str(r, &text, value);
    return jinja_text(r, text);
}

jinja_value jinja_escape(jinja_run *r, jinja_value value)
{
    static const char specials[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.flavour == JINJA_MARKUP)
        return value;
    const jinja_string *s = jinja_str(r, value).string;
    jinja_string out = {0};
    for (size_t at = 0; at < s->size; at++) {
        const char *special = memchr(specials, s->data[at], TD_COUNT(entities));
        const char *text = special ? entities[special - specials] : s->data + at;
        jinja_add_bytes(r, &out, text, special ? strlen(text) : 1, jinja_is_foreign(s, at));
    }
    return jinja_text_like(r, (jinja_value){.flavour = JINJA_MARKUP}, out);
}
