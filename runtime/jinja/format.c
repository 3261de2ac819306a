#include "jinja/format.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "jinja/access.h"
#include "jinja/number.h"
#include "jinja/print.h"

#define MAX_DECIMALS 100

/* How one value is written. */
typedef struct field {
    jinja_string fill;
    int align, sign, grouping, type; /* characters as in str.format(), or 0 */
    bool is_alternate;
    int64_t width, precision; /* the second is -1 if not given */
} field;

typedef struct formatter {
    jinja_run *r;
    const jinja_string *format;
    size_t at;
    bool escapes;
    const jinja_list *values;
    size_t used;
    jinja_string out;
} formatter;

static bool is_one_of(int c, const char *set)
{
    return c && strchr(set, c);
}

static int peek(const formatter *f, size_t at)
{
    return at < f->format->size ? (unsigned char)f->format->data[at] : 0;
}

/* Passes and returns the next character if it is in `set`; otherwise 0. */
static int accept(formatter *f, const char *set)
{
    return is_one_of(peek(f, f->at), set) ? peek(f, f->at++) : 0;
}

static jinja_string read_until(formatter *f, const char *set)
{
    size_t begin = f->at;
    while (f->at < f->format->size && !is_one_of(peek(f, f->at), set))
        f->at++;
    return jinja_part(f->format, begin, f->at);
}

static int64_t read_count(formatter *f)
{
    int64_t count = 0;
    for (int digit; (digit = accept(f, "0123456789")) != 0;)
        count = TD_MIN(count * 10 + digit - '0', INT32_MAX);
    return count;
}

static jinja_value value_at(formatter *f, size_t index)
{
    if (index >= f->values->count)
        jinja_fail(f->r, "the format needs more values");
    return f->values->items[index];
}

static void add_aligned(formatter *f, const field *spec, jinja_string lead, jinja_string body)
{
    int64_t gap = spec->width - (int64_t)(lead.size + jinja_string_length(f->r, &body));
    int64_t before = spec->align == '>' ? gap : spec->align == '^' ? gap / 2 : 0;
    int64_t between = spec->align == '=' ? gap : 0;
    jinja_add_copies(f->r, &f->out, &spec->fill, before);
    jinja_add(f->r, &f->out, &lead);
    jinja_add_copies(f->r, &f->out, &spec->fill, between);
    jinja_add(f->r, &f->out, &body);
    jinja_add_copies(f->r, &f->out, &spec->fill, gap - before - between);
}

static void add_string(formatter *f, const field *spec, jinja_value value)
{
    jinja_string *s = (f->escapes ? jinja_escape(f->r, value) : jinja_str(f->r, value)).string;
    size_t end =
        spec->precision < 0 ? s->size : jinja_string_offset(f->r, s, (size_t)spec->precision);
    add_aligned(f, spec, (jinja_string){0}, jinja_part(s, 0, end));
}

static jinja_string integer_digits(jinja_run *r, const field *spec, int64_t value)
{
    const char *digits = spec->type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    unsigned base = is_one_of(spec->type, "xX") ? 16
                    : spec->type == 'o'         ? 8
                    : spec->type == 'b'         ? 2
                                                : 10;
    char text[64];
    size_t at = sizeof(text);
    for (uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value; rest || at == sizeof(text);
         rest /= base)
        text[--at] = digits[rest % base];
    jinja_string out = {0}, zero = jinja_literal("0");
    jinja_add_copies(r, &out, &zero, spec->precision - (int64_t)(sizeof(text) - at));
    jinja_add_bytes(r, &out, text + at, sizeof(text) - at, false);
    return out;
}

static jinja_string float_digits(jinja_run *r, const field *spec, double size)
{
    jinja_string out = {0};
    if (spec->precision > MAX_DECIMALS)
        jinja_stop(r, TANDEM_E_UNSUPPORTED, "a format's limit is %d decimals", MAX_DECIMALS);
    int precision = spec->precision < 0 ? 6 : (int)spec->precision, type = tolower(spec->type);
    if (type == 'f')
        jinja_add_format(r, &out, false, spec->type == 'f' ? "%.*f" : "%.*F", precision, size);
    else if (type == 'e')
        jinja_add_format(r, &out, false, spec->type == 'e' ? "%.*e" : "%.*E", precision, size);
    else if (type == 'g')
        jinja_add_format(r, &out, false, spec->type == 'g' ? "%.*g" : "%.*G", precision, size);
    else if (type == '%')
        jinja_add_format(r, &out, false, "%.*f%%", precision, size * 100);
    else if (!type && spec->precision < 0)
        jinja_add_repr(r, &out, jinja_float(size));
    else
        jinja_fail(r, "a float cannot have that format; give a type of e, f, g or %%");
    return out;
}

static jinja_string group_digits(jinja_run *r, jinja_string digits, int separator)
{
    size_t count = 0;
    while (count < digits.size && isdigit((unsigned char)digits.data[count]))
        count++;
    jinja_string out = {0};
    for (size_t i = 0; i < digits.size; i++) {
        if (i > 0 && i < count && (count - i) % 3 == 0)
            jinja_add_char(r, &out, separator, false);
        jinja_add_part(r, &out, &digits, i, i + 1);
    }
    return out;
}

static void add_number(formatter *f, const field *spec, jinja_value value)
{
    jinja_run *r = f->r;
    double real = jinja_need_number(r, value);
    bool is_integer = is_one_of(spec->type, "dxXob") || (!spec->type && jinja_is_whole(value));
    jinja_string lead = {0}, digits = is_integer ? integer_digits(r, spec, jinja_need_int(r, value))
                                                 : float_digits(r, spec, fabs(real));
    if (signbit(real) && !isnan(real))
        jinja_add_text(r, &lead, "-");
    else if (spec->sign == '+' || spec->sign == ' ')
        jinja_add_char(r, &lead, spec->sign, false);
    if (spec->is_alternate && is_one_of(spec->type, "xXob"))
        jinja_add_format(r, &lead, false, "0%c", spec->type);
    add_aligned(f, spec, lead, spec->grouping ? group_digits(r, digits, spec->grouping) : digits);
}

static jinja_value repr_of(jinja_run *r, jinja_value value)
{
    jinja_string text = {0};
    jinja_add_repr(r, &text, value);
    return jinja_text(r, text);
}

static jinja_value character_of(jinja_run *r, jinja_value value)
{
    if (value.kind == JINJA_STRING && jinja_string_length(r, value.string) == 1)
        return value;
    jinja_string text = {0};
    int64_t code = jinja_need_int(r, value);
    jinja_add_char(r, &text, (int32_t)TD_MAX(-1, TD_MIN(code, INT32_MAX)), true);
    return jinja_text(r, text);
}

static field read_percent_field(formatter *f)
{
    field spec = {.fill = jinja_literal(" "), .align = '>'};
    for (int flag; (flag = accept(f, "-+ #0")) != 0;) {
        if (flag == '-' || (flag == '0' && spec.align == '>'))
            spec.align = flag == '-' ? '<' : '=';
        if (flag == '+' || (flag == ' ' && !spec.sign))
            spec.sign = flag;
        spec.is_alternate |= flag == '#';
    }
    spec.width = read_count(f);
    spec.precision = accept(f, ".") ? read_count(f) : -1;
    spec.type = accept(f, "srcdiuxXoeEfFgG");
    if (!spec.type)
        jinja_fail(f->r, "the format has a %% without a supported type");
    if (spec.align == '=' && is_one_of(spec.type, "src"))
        spec.align = '>';
    if (spec.align == '=')
        spec.fill = jinja_literal("0");
    return spec;
}

/* After the percent sign. */
static void add_percent_field(formatter *f, jinja_value mapping)
{
    jinja_run *r = f->r;
    jinja_value value;
    if (accept(f, "(")) {
        jinja_value key = jinja_text(r, read_until(f, ")"));
        accept(f, ")");
        if (mapping.kind != JINJA_DICT)
            jinja_fail_kind(r, mapping, "a dict");
        value = jinja_dict_get(r, mapping.dict, key);
        if (value.kind == JINJA_ABSENT)
            jinja_fail(r, "the format needs a value for \"%.*s\"", JINJA_QUOTE(key.string));
    } else {
        value = value_at(f, f->used++);
    }
    field spec = read_percent_field(f);
    if (is_one_of(spec.type, "diu")) {
        spec.type = 'd';
        value = value.kind == JINJA_FLOAT ? jinja_int(jinja_truncate(r, value.real)) : value;
    }
    if (spec.type == 'r' || spec.type == 'c')
        add_string(f, &spec, spec.type == 'r' ? repr_of(r, value) : character_of(r, value));
    else if (spec.type == 's')
        add_string(f, &spec, value);
    else
        add_number(f, &spec, value);
}

static formatter start(jinja_run *r, jinja_value format, const jinja_list *values)
{
    jinja_spend(r, format.string->size);
    return (formatter){.r = r,
                       .format = format.string,
                       .escapes = format.flavour == JINJA_MARKUP,
                       .values = values};
}

jinja_value jinja_format_percent(jinja_run *r, jinja_value format, jinja_value values)
{
    jinja_list one = {&values, 1, 0};
    formatter f = start(r, format, values.kind == JINJA_TUPLE ? values.list : &one);
    while (f.at < f.format->size) {
        jinja_string text = read_until(&f, "%");
        jinja_add(r, &f.out, &text);
        if (accept(&f, "%") && !accept(&f, "%"))
            add_percent_field(&f, values);
        else if (peek(&f, f.at - 1) == '%')
            jinja_add_part(r, &f.out, f.format, f.at - 1, f.at);
    }
    /* Python takes whatever has items for a mapping, which need not be used. */
    bool is_mapping = values.kind == JINJA_DICT || values.kind == JINJA_LIST ||
                      values.kind == JINJA_RANGE || values.kind == JINJA_UNDEFINED;
    if (f.used < f.values->count && !is_mapping)
        jinja_fail(r, "there are more values than the format needs");
    return jinja_text_like(r, format, f.out);
}

/* Digits make an index, and anything else a name. */
static jinja_value read_key(formatter *f, const char *ends)
{
    jinja_string text = read_until(f, ends);
    jinja_value index = jinja_read_int(f->r, &text, 10);
    return index.kind && isdigit((unsigned char)text.data[0]) ? index : jinja_text(f->r, text);
}

static jinja_value read_brace_value(formatter *f, const jinja_dict *named)
{
    jinja_run *r = f->r;
    jinja_value key = read_key(f, ".[!:}"), value;
    if (key.kind == JINJA_INT || !key.string->size)
        value = value_at(f, key.kind == JINJA_INT ? (size_t)key.integer : f->used++);
    else if ((value = jinja_dict_get(r, named, key)).kind == JINJA_ABSENT)
        jinja_fail(r, "the format needs a value for \"%.*s\"", JINJA_QUOTE(key.string));
    for (int mark; (mark = accept(f, ".[")) != 0; accept(f, "]"))
        value = mark == '.' ? jinja_dot(r, value, jinja_text(r, read_until(f, ".[!:}")))
                            : jinja_subscript(r, value, read_key(f, "]"));
    if (!accept(f, "!"))
        return value;
    int conversion = accept(f, "rs");
    if (!conversion)
        jinja_fail(r, "only !r and !s are supported in a format");
    return conversion == 'r' ? repr_of(r, value) : jinja_str(r, value);
}

static field read_brace_field(formatter *f, bool is_number)
{
    field spec = {0};
    size_t after = f->at;
    if (after < f->format->size && jinja_char_next(f->format, &after) != '}' &&
        is_one_of(peek(f, after), "<>=^")) {
        spec.fill = jinja_part(f->format, f->at, after);
        f->at = after;
    }
    spec.align = accept(f, "<>=^");
    spec.sign = accept(f, "+- ");
    spec.is_alternate = accept(f, "#");
    bool has_zero = accept(f, "0");
    spec.fill = spec.fill.size ? spec.fill : jinja_literal(has_zero ? "0" : " ");
    spec.align = spec.align ? spec.align : !is_number ? '<' : has_zero ? '=' : '>';
    spec.width = read_count(f);
    spec.grouping = accept(f, ",_");
    spec.precision = accept(f, ".") ? read_count(f) : -1;
    spec.type = accept(f, "sdxXobeEfFgG%");
    return spec;
}

/* After the opening brace. */
static void add_brace_field(formatter *f, const jinja_dict *named)
{
    jinja_value value = read_brace_value(f, named);
    field spec = {.precision = -1};
    bool has_spec = accept(f, ":") && peek(f, f->at) != '}';
    if (has_spec)
        spec = read_brace_field(f, jinja_is_number(value));
    if (!accept(f, "}"))
        jinja_fail(f->r, "a field of the format is not closed, or is not supported");
    if (!has_spec || (value.kind == JINJA_STRING && (!spec.type || spec.type == 's')))
        add_string(f, &spec, value);
    else
        add_number(f, &spec, value);
}

jinja_value jinja_format_braces(jinja_run *r, const jinja_call *call)
{
    formatter f = start(r, call->self, &call->all->positional);
    while (f.at < f.format->size) {
        jinja_string text = read_until(&f, "{}");
        jinja_add(r, &f.out, &text);
        int brace = accept(&f, "{}");
        if (brace && accept(&f, brace == '{' ? "{" : "}"))
            jinja_add_part(r, &f.out, f.format, f.at - 1, f.at);
        else if (brace == '{')
            add_brace_field(&f, &call->all->named);
        else if (brace)
            jinja_fail(r, "the format has a single \"}\"");
    }
    return jinja_text_like(r, call->self, f.out);
}
