/* Filters that give text. Most take any value, as its str(). */
#include <ctype.h>
#include <string.h>

#include "jinja/format.h"
#include "jinja/iterate.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/unicode.h"

static jinja_value plain_str(jinja_run *r, jinja_value value)
{
    value = jinja_str(r, value);
    value.flavour = JINJA_PLAIN;
    return value;
}

static jinja_value string(jinja_run *r, const jinja_call *call)
{
    jinja_value text = jinja_str(r, call->self);
    text.flavour = call->variant ? (uint8_t)call->variant : text.flavour;
    return text;
}

/* With the variant set, markup too. */
static jinja_value escape(jinja_run *r, const jinja_call *call)
{
    return jinja_escape(r, call->variant ? plain_str(r, call->self) : call->self);
}

static jinja_value replace(jinja_run *r, const jinja_call *call)
{
    jinja_call method = {.self = plain_str(r, call->self),
                         .arg = {jinja_str(r, call->arg[0]), jinja_str(r, call->arg[1]),
                                 jinja_is_given(call->arg[2]) ? call->arg[2] : jinja_int(-1)}};
    return jinja_string_replace(r, &method);
}

static jinja_value format(jinja_run *r, const jinja_call *call)
{
    const jinja_args *args = call->all;
    if (args->positional.count && args->named.keys.count)
        jinja_fail(r, "format takes arguments with names or without, not both");
    return jinja_format_percent(r, jinja_str(r, call->self),
                                args->named.keys.count
                                    ? jinja_mapping(r, JINJA_DICT, args->named)
                                    : jinja_sequence(r, JINJA_TUPLE, args->positional));
}

/* Unlike str.title(), it starts a word only after white space, a hyphen or an opening bracket. */
static jinja_value title(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = jinja_str(r, call->self).string;
    jinja_string out = {0};
    for (size_t at = 0; at < s->size;) {
        size_t begin = at, second = at;
        jinja_char_next(s, &second);
        for (int32_t c = 'a';
             at < s->size && !jinja_is_space(c) && !(c > 0 && c < 0x80 && strchr("-({[<", c));)
            c = jinja_char_next(s, &at);
        jinja_string first = jinja_part(s, begin, second), rest = jinja_part(s, second, at);
        first = jinja_change_case(r, &first, JINJA_UPPER);
        rest = jinja_change_case(r, &rest, JINJA_LOWER);
        jinja_add(r, &out, &first);
        jinja_add(r, &out, &rest);
    }
    return jinja_text(r, out);
}

static jinja_value indent(jinja_run *r, const jinja_call *call)
{
    jinja_string margin = {0}, space = jinja_literal(" "), out = {0}, text = {0};
    if (call->arg[0].kind == JINJA_STRING)
        jinja_add(r, &margin, call->arg[0].string);
    else
        jinja_add_copies(r, &margin, &space, jinja_int_or(r, call->arg[0], 4));
    jinja_add(r, &text, jinja_need_string(r, call->self));
    jinja_add_text(r, &text, "\n"); /* so that a last, empty line counts */

    const jinja_list *lines =
        jinja_string_lines(r, &(jinja_call){.self = jinja_text(r, text)}).list;
    for (size_t i = 0; i < lines->count; i++) {
        const jinja_string *line = lines->items[i].string;
        jinja_add_text(r, &out, i ? "\n" : "");
        if (i ? line->size || jinja_truth(call->arg[2]) : jinja_truth(call->arg[1]))
            jinja_add(r, &out, &margin);
        jinja_add(r, &out, line);
    }
    return jinja_text_like(r, call->self, out);
}

static jinja_value truncate_text(jinja_run *r, const jinja_call *call)
{
    jinja_value end = call->arg[2].kind ? call->arg[2] : jinja_text(r, jinja_literal("..."));
    int64_t most = jinja_int_or(r, call->arg[0], 255);
    int64_t leeway = jinja_is_given(call->arg[3]) ? jinja_need_int(r, call->arg[3]) : 5;
    size_t length, end_length = jinja_string_length(r, jinja_need_string(r, end));
    if (most < (int64_t)end_length || leeway < 0)
        jinja_fail(r, "truncate needs room for its ending, and no negative leeway");
    if (jinja_length(r, call->self, &length) && length <= (uint64_t)most + (uint64_t)leeway)
        return call->self;

    jinja_string *s = jinja_need_string(r, call->self), space = jinja_literal(" ");
    size_t size = jinja_string_offset(r, s, (size_t)most - end_length);
    size_t gap = jinja_truth(call->arg[1]) ? JINJA_NOWHERE : jinja_find_last(r, s, &space, size);
    return jinja_operate(r, JINJA_ADD,
                         jinja_text_like(r, call->self, jinja_part(s, 0, TD_MIN(size, gap))), end);
}

static jinja_value word_count(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = jinja_str(r, call->self).string;
    int64_t count = 0;
    bool was_word = false;
    jinja_spend(r, s->size);
    for (size_t at = 0; at < s->size;) {
        bool is_word = jinja_is_word(jinja_char_next(s, &at));
        count += is_word && !was_word;
        was_word = is_word;
    }
    return jinja_int(count);
}

static void add_url_part(jinja_run *r, jinja_string *to, jinja_value value, bool is_query)
{
    const jinja_string *s = jinja_str(r, value).string;
    for (size_t at = 0; at < s->size; at++) {
        unsigned char c = (unsigned char)s->data[at];
        if (isalnum(c) || (c && strchr(is_query ? "_.-~" : "_.-~/", c)))
            jinja_add_part(r, to, s, at, at + 1);
        else if (c == ' ' && is_query)
            jinja_add_char(r, to, '+', jinja_is_foreign(s, at));
        else
            jinja_add_format(r, to, jinja_is_foreign(s, at), "%%%02X", c);
    }
}

static jinja_value url_encode(jinja_run *r, const jinja_call *call)
{
    jinja_value value = call->self;
    jinja_string out = {0};
    jinja_dict pairs = {0};
    if (value.kind == JINJA_STRING || !jinja_is_iterable(value))
        add_url_part(r, &out, value, false);
    else
        pairs = jinja_pairs(r, value);
    for (size_t i = 0; i < pairs.keys.count; i++) {
        jinja_add_text(r, &out, i ? "&" : "");
        add_url_part(r, &out, pairs.keys.items[i], true);
        jinja_add_text(r, &out, "=");
        add_url_part(r, &out, pairs.values.items[i], true);
    }
    return jinja_text(r, out);
}

const jinja_builtin jinja_text_filters[] = {
    {"string", string, "", JINJA_PLAIN},
    {"safe", string, "", JINJA_MARKUP},
    {"escape", escape, "", false},
    {"e", escape, "", false},
    {"forceescape", escape, "", true},
    {"trim", jinja_string_strip, "chars?", JINJA_BOTH},
    {"lower", jinja_string_case, "", JINJA_LOWER},
    {"upper", jinja_string_case, "", JINJA_UPPER},
    {"capitalize", jinja_string_case, "", JINJA_CAPITALIZE},
    {"title", title, "", 0},
    {"center", jinja_string_justify, "width?", JINJA_BOTH},
    {"replace", replace, "old new count?", 0},
    {"format", format, "*", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"wordcount", word_count, "", 0},
    {"urlencode", url_encode, "", 0},
    {0},
};
