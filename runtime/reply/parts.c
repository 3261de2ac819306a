#include "reply/parts.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"

/* White space that a model may add to the template's. It is bounded, or a weak one would go on. */
#define SLACK 3U
#define MOST_GAP (2 + SLACK) /* with the blank line that a template may have between calls */

json_t *td_part_append(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *td_part_any_of(json_t *list)
{
    return json_pack("{so}", "any_of", list);
}

json_t *td_part_optional(json_t *part)
{
    return json_pack("{so}", "optional", part);
}

json_t *td_part_gap(size_t most)
{
    char pattern[32];
    snprintf(pattern, sizeof(pattern), "[ \\t\\n]{0,%zu}", most);
    return json_pack("{ss}", "pattern", pattern);
}

json_t *td_part_texts(json_t *list, const td_delimiters *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        list = td_part_append(list, json_string(texts->items[i].text));
    return list;
}

/* Whether models vary in the white space after that unit of a pattern. */
static bool has_gap_after(const char *unit, const char *next)
{
    bool is_among_tags = td_tag_length(unit) || td_tag_length(next);
    return is_among_tags || strchr("{[,", *unit) || (*unit == ':' && *next != *TD_BLANK_NAME) ||
           (*next && strchr("}]", *next));
}

static json_t *blank_part(char blank, const char *name)
{
    if (blank == *TD_BLANK_NAME && name)
        return json_string(name);
    if (blank == *TD_BLANK_ID)
        return json_pack("{ss}", "pattern", "[\\w-]{1,12}");
    return json_pack("{ss}", "pattern", "[^<>\\s/)][^<>\\s]*"); /* as td_match_pattern() takes it */
}

/* Of the units at the start that have no gap or blank among them. */
static size_t solid_length(const char *pattern, const char **last_unit)
{
    size_t length = 0;
    do {
        *last_unit = pattern + length;
        length += td_unit_length(*last_unit);
    } while (!strchr(TD_SPACE TD_BLANKS, pattern[length]) && !strchr(TD_BLANKS, **last_unit) &&
             !has_gap_after(*last_unit, pattern + length));
    return length;
}

/* It has no gap at either end but where the pattern has white space. `name` may be NULL. */
static json_t *pattern_part(const char *pattern, const char *name)
{
    json_t *parts = json_array();
    for (const char *previous = NULL; *pattern;) {
        size_t space = strspn(pattern, TD_SPACE);
        pattern += space;
        if (space || (previous && has_gap_after(previous, pattern)))
            parts = td_part_append(parts, td_part_gap(space + SLACK));
        if (!*pattern)
            break;
        size_t length = solid_length(pattern, &previous);
        parts = td_part_append(parts, strchr(TD_BLANKS, *pattern) ? blank_part(*pattern, name)
                                                                  : json_stringn(pattern, length));
        pattern += length;
    }
    return parts;
}

/* The same, after a gap unless it starts with one. */
static json_t *spaced_part(const char *pattern)
{
    if (!*pattern || td_is_space(*pattern))
        return pattern_part(pattern, NULL);
    return json_pack("[oo]", td_part_gap(SLACK), pattern_part(pattern, NULL));
}

json_t *td_part_marked_first(const td_call_syntax *calls)
{
    json_t *choices = json_array();
    for (size_t m = 0; m < calls->markers.count; m++) {
        const char *marker = calls->markers.items[m].text;
        for (size_t i = 0; i < calls->first.count; i++) {
            const char *first = calls->first.items[i].text;
            if (strncmp(first, marker, strlen(marker)) == 0)
                choices = td_part_append(
                    choices, json_pack("[so]", marker, spaced_part(first + strlen(marker))));
        }
    }
    return td_part_any_of(choices);
}

/* What must be there of a `last`: the brackets that it closes, and whatever shows that members have
 * ended. Models often end their text before the tags that follow. */
static size_t needed_of_last(const td_call_syntax *calls, const char *last)
{
    size_t length = calls->has_members ? td_unit_length(last) : 0;
    while (last[length] && !td_tag_length(last + length + strspn(last + length, TD_SPACE)))
        length += td_unit_length(last + length);
    while (length && td_is_space(last[length - 1]))
        length--;
    return length;
}

static json_t *any_spelling(const td_delimiters *patterns)
{
    json_t *choices = json_array();
    for (size_t i = 0; i < patterns->count; i++)
        choices = td_part_append(choices, spaced_part(patterns->items[i].text));
    return td_part_any_of(choices);
}

json_t *td_part_whole_last(const td_call_syntax *calls)
{
    return any_spelling(&calls->last);
}

/* White space that could lead to another call must also let the reply end, or a model that has
 * written it would have to make one. */
json_t *td_part_final_last(const td_call_syntax *calls, bool is_single_call)
{
    size_t gap = is_single_call ? 0 : MOST_GAP;
    json_t *choices =
        json_pack("[[oo]]", td_part_whole_last(calls), td_part_gap(calls->is_enclosed ? gap : 0));
    for (size_t i = 0; i < calls->last.count; i++) {
        const char *last = calls->last.items[i].text;
        for (size_t end = needed_of_last(calls, last); last[end];
             end += td_unit_length(last + end)) {
            json_t *start = spaced_part(td_delimiter_of(last, last + end).text);
            choices =
                td_part_append(choices, json_pack("[oo]", start, td_part_gap(TD_MAX(gap, 1))));
        }
    }
    return td_part_any_of(choices);
}

/* Where a string has bounds that are promised, its padding must not pass for a part of it. */
static json_t *padding(const td_delimiter *pad, bool is_strict)
{
    json_t *text = json_string(pad->text);
    return is_strict || !*pad->text ? text : td_part_optional(text);
}

/* What each tool would repeat is given a name among the rules. */
static json_t *shared(json_t *rules, json_t *part)
{
    char name[24];
    snprintf(name, sizeof(name), "%zu", json_object_size(rules));
    return json_object_set_new(rules, name, part) == 0 ? json_pack("{ss}", "rule", name) : NULL;
}

/* Gives the object. */
static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *end_part(const td_member_syntax *m)
{
    return json_pack("[so]", m->end.text, pattern_part(m->after_end.text, NULL));
}

/* What stands before and after a string. The first spelling that strings have is the plain one. */
static json_t *around_string(const td_member_syntax *m, bool is_strict, json_t *rules)
{
    const td_value_spelling *s = m->spellings;
    while (s + 1 < m->spellings + m->spelling_count && !(s->types & TD_TYPE_STRING))
        s++;
    json_t *open =
        json_pack("[oo]", pattern_part(s->open.text, NULL), padding(&m->pad_before, is_strict));
    json_t *close =
        json_pack("[soo]", s->close.text, padding(&m->pad_after, is_strict), end_part(m));
    json_t *pair = td_part_append(json_array(), shared(rules, open));
    return td_part_append(pair, shared(rules, close));
}

static json_t *around_value(const td_member_syntax *m, json_t *rules)
{
    json_t *opens = json_array();
    for (const td_value_spelling *s = m->spellings; s < m->spellings + m->spelling_count; s++) {
        if (s->types != TD_TYPE_STRING)
            opens = td_part_append(opens, pattern_part(s->open.text, NULL));
    }
    json_t *open = json_pack("[oo]", td_part_any_of(opens), td_part_gap(SLACK));
    json_t *close = json_pack("[oo]", td_part_gap(*m->end.text ? SLACK : 0), end_part(m));
    json_t *pair = td_part_append(json_array(), shared(rules, open));
    return td_part_append(pair, shared(rules, close));
}

static json_t *members_part(const td_member_syntax *m, bool is_strict, json_t *rules)
{
    json_t *part = with(json_object(), "before", shared(rules, spaced_part(m->before.text)));
    part = with(part, "between", shared(rules, pattern_part(m->between.text, NULL)));
    part = with(part, "value", around_value(m, rules));
    if (*m->end.text) {
        part = with(part, "text", around_string(m, is_strict, rules));
        part = with(part, "without", json_string(m->end.text));
    }
    return *m->item.text ? with(part, "item", json_string(m->item.text)) : part;
}

/* A tool's arguments, but for its schema. */
static json_t *notation_part(const td_call_syntax *calls, bool is_strict, json_t *rules)
{
    json_t *part = json_pack("{sbsbsb}", "loose", !is_strict, "any_order", true, "indented", true);
    if (calls->has_members) {
        part = with(part, "notation", json_string("python"));
        return with(part, "members", members_part(&calls->members, is_strict, rules));
    }
    if (*calls->quote.text)
        return with(part, "notation", json_pack("{ss}", "quote", calls->quote.text));
    return part;
}

/* What follows the name in a head. `name` is needed only if a head repeats it. */
static json_t *head_rest_part(const td_call_syntax *calls, const char *name)
{
    json_t *choices = json_array();
    for (size_t i = 0; i < calls->head.count; i++) {
        const char *rest = calls->head.items[i].text + strlen(TD_BLANK_NAME);
        choices =
            td_part_append(choices, json_pack("[oo]", td_part_gap(td_tag_length(rest) ? SLACK : 0),
                                              pattern_part(rest, name)));
    }
    return td_part_any_of(choices);
}

static json_t *one_call_part(const td_call_syntax *calls, const tandem_reply_params *params,
                             const json_t *schemas, json_t *rules)
{
    bool repeats_name = strstr(calls->head.items[0].text + 1, TD_BLANK_NAME) != NULL;
    json_t *rest = shared(rules, head_rest_part(calls, NULL));
    json_t *loose = notation_part(calls, false, rules), *strict = notation_part(calls, true, rules);
    json_t *choices = rest && loose && strict ? json_array() : NULL;
    for (size_t i = 0; choices && i < params->tool_count; i++) {
        const tandem_tool *tool = &params->tools[i];
        json_t *arguments = json_pack("{sOss}", "schema", json_array_get(schemas, i), "name",
                                      tool->parameters_path ? tool->parameters_path : tool->name);
        if (json_object_update(arguments, tool->is_strict ? strict : loose) != 0) {
            json_decref(arguments);
            arguments = NULL;
        }
        json_t *own_rest = repeats_name ? head_rest_part(calls, tool->name) : json_incref(rest);
        choices = td_part_append(choices, json_pack("[soo]", tool->name, own_rest, arguments));
    }
    json_decref(rest);
    json_decref(loose);
    json_decref(strict);
    return td_part_any_of(choices);
}

json_t *td_part_calls(const td_call_syntax *calls, const tandem_reply_params *params,
                      const json_t *schemas)
{
    json_t *rules = json_object();
    json_t *all = one_call_part(calls, params, schemas, rules);
    if (calls->between.count && !params->is_single_call)
        all = json_pack("{soso}", "repeat", all, "between", any_spelling(&calls->between));
    return json_pack("{soso}", "rules", rules, "in", all);
}
