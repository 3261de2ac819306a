#include "reply/parts.h"

#include <stdio.h>
#include <string.h>

/* White space that a model may add to the template's. It is bounded, or a weak one would go on. */
#define SLACK 3U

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
    return json_pack("{ss}", "pattern", blank == *TD_BLANK_ID ? "[\\w-]{1,12}" : "[^<>\\s]+");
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

static json_t *last_part(const td_call_syntax *calls)
{
    json_t *choices = json_array();
    for (size_t i = 0; i < calls->last.count; i++) {
        const char *last = calls->last.items[i].text;
        for (size_t end = needed_of_last(calls, last);; end += td_unit_length(last + end)) {
            choices = td_part_append(choices, spaced_part(td_delimiter_of(last, last + end).text));
            if (!last[end])
                break;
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

static json_t *members_part(const td_member_syntax *m, bool is_strict)
{
    const td_value_spelling *string = NULL;
    json_t *opens = json_array();
    for (const td_value_spelling *s = m->spellings; s < m->spellings + m->spelling_count; s++) {
        if (!string && (s->types & TD_TYPE_STRING))
            string = s;
        if (s->types != TD_TYPE_STRING)
            opens = td_part_append(opens, pattern_part(s->open.text, NULL));
    }
    json_t *end = json_pack("[so]", m->end.text, pattern_part(m->after_end.text, NULL));
    json_t *part = json_pack("{sososs}", "before", spaced_part(m->before.text), "between",
                             pattern_part(m->between.text, NULL), "without", m->end.text);
    json_t *value = json_pack("[[oo][oO]]", td_part_any_of(opens), td_part_gap(SLACK),
                              td_part_gap(*m->end.text ? SLACK : 0), end);
    bool is_made = json_object_set_new(part, "value", value) == 0;
    if (*m->end.text && string) {
        json_t *text = json_pack("[[oo][soO]]", pattern_part(string->open.text, NULL),
                                 padding(&m->pad_before, is_strict), string->close.text,
                                 padding(&m->pad_after, is_strict), end);
        is_made &= json_object_set_new(part, "text", text) == 0;
        if (*m->item.text)
            is_made &= json_object_set_new(part, "item", json_string(m->item.text)) == 0;
    } else {
        json_object_del(part, "without");
    }
    json_decref(end);
    if (is_made)
        return part;
    json_decref(part);
    return NULL;
}

static json_t *arguments_part(const td_call_syntax *calls, const tandem_tool *tool, json_t *schema)
{
    json_t *part = json_pack("{sOsssbsb}", "schema", schema, "name",
                             tool->parameters_path ? tool->parameters_path : tool->name, "loose",
                             !tool->is_strict, "any_order", true);
    bool is_made = true;
    if (calls->has_members)
        is_made = json_object_set_new(part, "notation", json_string("python")) == 0 &&
                  json_object_set_new(part, "members",
                                      members_part(&calls->members, tool->is_strict)) == 0;
    else if (*calls->quote.text)
        is_made = json_object_set_new(part, "notation",
                                      json_pack("{ss}", "quote", calls->quote.text)) == 0;
    if (is_made)
        return part;
    json_decref(part);
    return NULL;
}

json_t *td_part_calls(const td_call_syntax *calls, const tandem_reply_params *params,
                      const json_t *schemas)
{
    json_t *choices = json_array();
    for (size_t t = 0; t < params->tool_count; t++) {
        const tandem_tool *tool = &params->tools[t];
        json_t *heads = json_array();
        for (size_t i = 0; i < calls->head.count; i++)
            heads = td_part_append(heads, pattern_part(calls->head.items[i].text, tool->name));
        choices = td_part_append(
            choices, json_pack("[oo]", td_part_any_of(heads),
                               arguments_part(calls, tool, json_array_get(schemas, t))));
    }
    json_t *all = td_part_any_of(choices);
    if (calls->between.count && !params->is_single_call) {
        json_t *between = json_array();
        for (size_t i = 0; i < calls->between.count; i++)
            between = td_part_append(between, spaced_part(calls->between.items[i].text));
        all = json_pack("{soso}", "repeat", all, "between", td_part_any_of(between));
    }
    return json_pack("[oo]", all, last_part(calls));
}
