/* A reply is any reasoning, and then either an answer or calls, which may have text around them.
 *
 * Free text must hold nothing that the reader would take for a call: a model that starts one is
 * then held to finishing it. So text never has a marker in it, and never starts with a bare opening
 * and a tool's name. */
#include "reply/reply_grammar.h"

#include <string.h>

#include "base/alloc.h"
#include "formats/json.h"
#include "reply/parts.h"

#define SECTION_GAP 2U /* bytes of white space */

typedef struct shaping {
    const tandem_syntax *syntax;
    td_reply_start start;
    bool has_text_after_calls;
    const tandem_reply_params *params;
    json_t *answer, *schemas;
} shaping;

static json_t *gap(void)
{
    return td_part_gap(SECTION_GAP);
}

static json_t *one_of_texts(const td_delimiters *texts)
{
    return td_part_any_of(td_part_texts(json_array(), texts));
}

static bool may_open_reasoning(const shaping *s)
{
    return s->start == TD_START_FREE && *s->syntax->reasoning_close.text;
}

static json_t *unclosed_reasoning(const shaping *s, bool needs_opening)
{
    json_t *thought = json_pack("{ss}", "without", s->syntax->reasoning_close.text);
    if (!needs_opening)
        return thought;
    return json_pack("[oso]", gap(), s->syntax->reasoning_open.text, thought);
}

static json_t *closed_reasoning(const shaping *s, bool needs_opening)
{
    return json_pack("[oso]", unclosed_reasoning(s, needs_opening), s->syntax->reasoning_close.text,
                     gap());
}

static json_t *first_reasoning(const shaping *s)
{
    if (s->start == TD_START_IN_REASONING)
        return closed_reasoning(s, false);
    return may_open_reasoning(s) ? td_part_optional(closed_reasoning(s, true)) : json_array();
}

/* Up to a marker or a close. */
static json_t *running_text(const shaping *s)
{
    json_t *ends = td_part_texts(json_array(), &s->syntax->calls.markers);
    ends = td_part_texts(ends, &s->syntax->text_close);
    if (ends && json_array_size(ends) == 0)
        return json_pack("{so}", "not_starting", ends);
    return json_pack("{so}", "without", ends);
}

static json_t *opened_text(const shaping *s)
{
    return json_pack("[ooo]", gap(), one_of_texts(&s->syntax->text_open), running_text(s));
}

static json_t *names(const shaping *s, json_t *list)
{
    for (size_t i = 0; i < s->params->tool_count; i++)
        list = td_part_append(
            list, json_pack("s+", s->params->tools[i].name, td_bare_name_end(&s->syntax->calls)));
    return list;
}

/* The reader takes the longest close, so no text starts with what a close has beyond another. */
static json_t *rests_of_closes(const td_delimiters *closes, json_t *list)
{
    for (size_t i = 0; i < closes->count; i++) {
        size_t length = strlen(closes->items[i].text);
        for (size_t j = 0; j < closes->count; j++) {
            const char *longer = closes->items[j].text;
            if (j != i && strncmp(longer, closes->items[i].text, length) == 0)
                list = td_part_append(
                    list, json_string(longer + length + strspn(longer + length, TD_SPACE)));
        }
    }
    return list;
}

/* Text with no opening, in a syntax that has bare calls. Only its start is looked at. */
static json_t *text_unlike_calls(const shaping *s)
{
    const tandem_syntax *syntax = s->syntax;
    json_t *starts = json_pack("[ssss]", " ", "\t", "\r", "\n"), *choices = json_array();
    starts = td_part_texts(td_part_texts(starts, &syntax->calls.markers), &syntax->text_open);
    starts = rests_of_closes(&syntax->text_close, starts);
    if (*syntax->reasoning_open.text)
        starts = td_part_append(starts, json_string(syntax->reasoning_open.text));

    json_t *openings = json_array();
    for (size_t i = 0; i < syntax->calls.bare.count; i++) {
        const char *bare = syntax->calls.bare.items[i].text;
        starts = *bare ? td_part_append(starts, json_string(bare)) : names(s, starts);
        if (*bare && !td_has_text_sections(syntax))
            openings = td_part_append(openings, json_string(bare));
    }
    choices = td_part_append(choices, json_pack("{so}", "not_starting", starts));
    choices = td_part_append(choices, json_pack("[o{so}]", td_part_any_of(openings), "not_starting",
                                                names(s, json_array())));
    return json_pack("[{ss}o]", "pattern", "[ \\t\\r\\n]*", td_part_any_of(choices));
}

/* All the sections that have been closed. */
static json_t *closed_sections(const shaping *s)
{
    const tandem_syntax *syntax = s->syntax;
    json_t *first = first_reasoning(s);
    if (!td_has_text_sections(syntax))
        return first;
    json_t *close = one_of_texts(&syntax->text_close);
    if (s->start == TD_START_IN_TEXT) {
        json_decref(first);
        first = td_part_optional(json_pack("[oO]", running_text(s), close));
    }
    json_t *kinds = json_pack("[[oo]]", opened_text(s), close);
    if (*syntax->reasoning_close.text)
        kinds = td_part_append(kinds, closed_reasoning(s, true));
    return json_pack("[o{so}]", first, "repeat", td_part_any_of(kinds));
}

/* The reader looks for markers and closes in the first kind of text, and for none in the second. */
static json_t *watched_text(const shaping *s)
{
    json_t *kinds = json_pack("[o]", opened_text(s));
    if (s->start == TD_START_IN_TEXT || s->syntax->calls.bare.count == 0)
        kinds = td_part_append(kinds, running_text(s));
    return td_part_any_of(kinds);
}

static json_t *free_answer(const shaping *s)
{
    json_t *kinds = json_pack("[[oo]]", watched_text(s),
                              td_part_optional(one_of_texts(&s->syntax->text_close)));
    if (s->start != TD_START_IN_TEXT && s->syntax->calls.bare.count)
        kinds = td_part_append(kinds, text_unlike_calls(s));
    return json_pack("[oo]", closed_sections(s), td_part_any_of(kinds));
}

static json_t *shaped_answer(const shaping *s)
{
    json_t *open = json_array();
    if (s->start != TD_START_IN_TEXT)
        open =
            td_part_append(open, td_part_optional(json_pack(
                                     "[ooo]", gap(), one_of_texts(&s->syntax->text_open), gap())));
    return json_pack("[ooO]", first_reasoning(s), open, s->answer);
}

/* Some templates write an empty text before calls. */
static json_t *sections_without_text(const shaping *s)
{
    if (s->answer)
        return first_reasoning(s);
    json_t *empty = json_pack("[oo]", one_of_texts(&s->syntax->text_open),
                              one_of_texts(&s->syntax->text_close));
    return json_pack("[oo]", first_reasoning(s), td_part_optional(empty));
}

/* Up to the name in the first call, where that is not made in reasoning. */
static json_t *before_calls(const shaping *s)
{
    const td_call_syntax *syntax = &s->syntax->calls;
    bool has_text = !s->answer && s->params->calling == TANDEM_MAY_CALL;
    json_t *sections = has_text ? closed_sections(s) : sections_without_text(s);

    json_t *before_marker = json_pack("[[Oo]]", sections, gap());
    if (has_text)
        before_marker = td_part_append(before_marker, json_pack("[Oo]", sections, watched_text(s)));

    json_t *firsts =
        json_pack("[[oo]]", td_part_any_of(before_marker), td_part_marked_first(syntax));
    if (s->start != TD_START_IN_TEXT || td_has_text_sections(s->syntax))
        firsts = td_part_append(firsts,
                                json_pack("[Ooo]", sections, gap(), one_of_texts(&syntax->bare)));
    json_decref(sections);
    return td_part_any_of(firsts);
}

static json_t *run_of_calls(void)
{
    return json_pack("{ss}", "rule", "calls");
}

static json_t *closed_and_text(const shaping *s)
{
    return json_pack("[oo]", td_part_whole_last(&s->syntax->calls), running_text(s));
}

/* From the end of the first run of calls. Where only one may be made, it is the reader that ends
 * the reply at the next: a model that was refused its marker would misspell it as text. */
static json_t *after_calls(const shaping *s)
{
    const td_call_syntax *syntax = &s->syntax->calls;
    json_t *end = td_part_final_last(syntax, s->params->is_single_call);
    if (!s->has_text_after_calls)
        return end;
    end = td_part_any_of(json_pack("[oo]", end, closed_and_text(s)));
    return json_pack("[{s[ooo]}o]", "repeat", closed_and_text(s), td_part_marked_first(syntax),
                     run_of_calls(), end);
}

/* Calls in reasoning that the model never closes must end the reply. */
static json_t *calls(const shaping *s)
{
    const td_call_syntax *syntax = &s->syntax->calls;
    json_t *kinds = json_pack("[[ooo]]", before_calls(s), run_of_calls(), after_calls(s));
    if (s->start == TD_START_IN_REASONING || may_open_reasoning(s))
        kinds =
            td_part_append(kinds, json_pack("[oooo]", unclosed_reasoning(s, may_open_reasoning(s)),
                                            td_part_marked_first(syntax), run_of_calls(),
                                            td_part_final_last(syntax, s->params->is_single_call)));
    return json_pack("{s{so}so}", "rules", "calls", td_part_calls(syntax, s->params, s->schemas),
                     "in", td_part_any_of(kinds));
}

static json_t *reply(const shaping *s)
{
    if (s->params->calling == TANDEM_MUST_CALL)
        return calls(s);
    json_t *answer = s->answer ? shaped_answer(s) : free_answer(s);
    if (s->params->calling == TANDEM_MAY_NOT_CALL || s->params->tool_count == 0)
        return answer;
    return td_part_any_of(json_pack("[oo]", answer, calls(s)));
}

static tandem_status parse(const char *text, const char *what, json_t **out, tandem_error *err)
{
    json_error_t fault;
    tandem_status status = td_json_from_text(text, strlen(text), JSON_ALLOW_NUL, out, &fault);
    if (status == TANDEM_E_NO_MEMORY)
        return td_fail_no_memory(err);
    if (status)
        return td_fail(err, TANDEM_E_INVALID, "%s is not JSON at line %d, column %d (%s)", what,
                       fault.line, fault.column, fault.text);
    return TANDEM_OK;
}

/* Arguments are an object, whatever the schema leaves open. */
static tandem_status add_schema(json_t *schemas, const tandem_tool *tool, tandem_error *err)
{
    const char *path = tool->parameters_path ? tool->parameters_path : tool->name;
    const char *none = "{\"properties\": {}, \"additionalProperties\": false}";
    json_t *schema;
    TD_TRY(parse(tool->parameters ? tool->parameters : none, path, &schema, err));
    if (json_array_append_new(schemas, schema) != 0)
        return td_fail_no_memory(err);
    if (!json_is_object(schema))
        return td_fail(err, TANDEM_E_INVALID, "%s must be the schema of an object", path);
    if (json_object_set_new(schema, "type", json_string("object")) != 0)
        return td_fail_no_memory(err);
    return TANDEM_OK;
}

static tandem_status write_grammar(shaping *s, td_bytes *text, tandem_error *err)
{
    const tandem_reply_params *p = s->params;
    if (p->answer)
        TD_TRY(parse(p->answer, "the answer's grammar", &s->answer, err));
    for (size_t i = 0; p->calling != TANDEM_MAY_NOT_CALL && i < p->tool_count; i++)
        TD_TRY(add_schema(s->schemas, &p->tools[i], err));
    json_t *grammar = reply(s);
    bool is_written = grammar && td_json_write(grammar, JSON_COMPACT, text);
    json_decref(grammar);
    return is_written ? TANDEM_OK : td_fail_no_memory(err);
}

tandem_status td_reply_grammar(const tandem_reply_rules *rules, const tandem_reply_params *params,
                               char **out, tandem_error *err)
{
    *out = NULL;
    if (!params->answer && !(params->tool_count && (rules->syntax.features & TANDEM_SYNTAX_CALLS)))
        return TANDEM_OK;
    shaping s = {&rules->syntax, rules->start, rules->has_text_after_calls, params,
                 .schemas = json_array()};
    td_bytes text = {0};
    tandem_status status = write_grammar(&s, &text, err);
    json_decref(s.answer);
    json_decref(s.schemas);
    if (status)
        td_bytes_free(&text);
    td_bytes_trim(&text);
    *out = text.data;
    return status;
}
