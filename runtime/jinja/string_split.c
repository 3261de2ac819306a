/* The methods that cut a string into several. */
#include "jinja/builtin.h"
#include "jinja/unicode.h"

/* Takes the text before the first separator off `rest`, or that after the last. Without a
 * separator, any white space is one. False, changing nothing, if there is none. */
static bool cut(jinja_run *r, jinja_string *rest, const jinja_string *separator, int side,
                jinja_string *out)
{
    size_t begin = JINJA_NOWHERE, end = 0;
    if (separator) {
        if (!separator->size)
            jinja_fail(r, "the separator is empty");
        begin = side == JINJA_LEFT ? jinja_find(r, rest, separator, 0)
                                   : jinja_find_last(r, rest, separator, rest->size);
        end = begin + separator->size;
    }
    for (size_t at = side == JINJA_LEFT ? 0 : rest->size;
         !separator && begin == JINJA_NOWHERE && (side == JINJA_LEFT ? at < rest->size : at > 0);) {
        size_t from = at;
        jinja_spend(r, 1);
        if (jinja_is_space(
                (side == JINJA_LEFT ? jinja_char_next : jinja_char_previous)(rest, &at))) {
            begin = TD_MIN(from, at);
            end = TD_MAX(from, at);
        }
    }
    if (begin == JINJA_NOWHERE)
        return false;
    jinja_string before = jinja_part(rest, 0, begin), after = jinja_part(rest, end, rest->size);
    *out = side == JINJA_LEFT ? before : after;
    *rest = side == JINJA_LEFT ? after : before;
    return true;
}

jinja_value jinja_string_split(jinja_run *r, const jinja_call *call)
{
    const jinja_string *separator =
        jinja_is_given(call->arg[0]) ? jinja_need_string(r, call->arg[0]) : NULL;
    jinja_string rest = jinja_part(call->self.string, 0, call->self.string->size), part;
    jinja_list parts = {0};
    for (int64_t most = jinja_int_or(r, call->arg[1], -1);; most -= most > 0) {
        if (!separator)
            rest = jinja_strip(r, &rest, NULL, call->variant);
        if (most == 0 || !cut(r, &rest, separator, call->variant, &part))
            break;
        jinja_push(r, &parts, jinja_text_like(r, call->self, part));
    }
    if (separator || rest.size)
        jinja_push(r, &parts, jinja_text_like(r, call->self, rest));
    for (size_t i = 0; call->variant == JINJA_RIGHT && i < parts.count / 2; i++) {
        jinja_value first = parts.items[i];
        parts.items[i] = parts.items[parts.count - 1 - i];
        parts.items[parts.count - 1 - i] = first;
    }
    return jinja_sequence(r, JINJA_LIST, parts);
}

jinja_value jinja_string_partition(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = call->self.string;
    jinja_string whole = jinja_part(s, 0, s->size), rest = whole, near = whole;
    if (!cut(r, &rest, jinja_need_string(r, call->arg[0]), call->variant, &near))
        rest = (jinja_string){0};
    jinja_string left = call->variant == JINJA_LEFT ? near : rest;
    jinja_string right = call->variant == JINJA_LEFT ? rest : near;
    jinja_list parts = {0};
    jinja_push(r, &parts, jinja_text_like(r, call->self, left));
    jinja_push(r, &parts,
               jinja_text_like(r, call->self, jinja_part(s, left.size, s->size - right.size)));
    jinja_push(r, &parts, jinja_text_like(r, call->self, right));
    return jinja_sequence(r, JINJA_TUPLE, parts);
}

jinja_value jinja_string_lines(jinja_run *r, const jinja_call *call)
{
    const jinja_string *s = call->self.string;
    jinja_list lines = {0};
    jinja_spend(r, s->size / 4);
    for (size_t begin = 0, at = 0, next = 0; at < s->size; at = next) {
        int32_t c = jinja_char_next(s, &next);
        next += c == '\r' && next < s->size && s->data[next] == '\n';
        if (!jinja_is_line_break(c) && next < s->size)
            continue;
        size_t end = jinja_is_line_break(c) && !jinja_truth(call->arg[0]) ? at : next;
        jinja_push(r, &lines, jinja_text_like(r, call->self, jinja_part(s, begin, end)));
        begin = next;
    }
    return jinja_sequence(r, JINJA_LIST, lines);
}
