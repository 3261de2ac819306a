/* Text is held back while it may be the start of a delimiter, or white space before one. Each
 * function that serves a section gives the next, which is the same one if it needs more input.
 *
 * A model sometimes makes its call before it has closed its reasoning, and sometimes only thinks of
 * one there. So what follows a marker in reasoning is *tentative*. It is released as reasoning
 * once the reply goes on after it, and read as calls if the reply ends. */
#include "reply/reader.h"

#include <string.h>

#include "base/arith.h"
#include "formats/json.h"

/* Delimiters to look for. The markers come first. */
typedef struct watched {
    const char *texts[2 * TD_MAX_SPELLINGS + 1];
    size_t count, marker_count;
} watched;

static void watch(watched *w, const td_delimiter *delimiters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        w->texts[w->count++] = delimiters[i].text;
}

static watched markers_if(const td_reader *r, bool may_call)
{
    const td_delimiters *markers = &r->rules->syntax.calls.markers;
    watched w = {0};
    watch(&w, markers->items, may_call && r->rules->tool_count ? markers->count : 0);
    w.marker_count = w.count;
    return w;
}

static void release_tentative(td_reader *r)
{
    td_bytes *tentative = &r->tentative.bytes;
    td_sink_put(&r->reasoning, tentative->data, tentative->size);
    tentative->size = 0;
}

/* Finds the next delimiter, and releases what precedes it but for the white space just before. */
static td_found release_until(td_reader *r, td_input *in, const watched *w, td_sink *to)
{
    if (r->drops_space) {
        td_input_skip_space(in);
        r->drops_space = in->at == in->end;
    }
    td_input unseen = {in->at + r->scanned, in->end, in->is_last};
    td_found found = td_find_any(unseen, w->texts, w->count);

    /* What the end of the reply cuts short is text, unless it has a whole tag. */
    while (found.match == TD_MATCH_PARTLY && in->is_last &&
           !td_tag_length(td_delimiter_of(found.at, in->end).text))
        found = td_find_any((td_input){found.at + 1, in->end, true}, w->texts, w->count);

    const char *end = found.at;
    if (w->count && (found.match != TD_MATCH_NO || !in->is_last)) {
        while (end > unseen.at && td_is_space(end[-1]))
            end--;
        if (end == unseen.at)
            end = in->at;
    }
    td_sink_put(to, in->at, (size_t)(end - in->at));
    in->at = end;
    r->scanned = found.match == TD_MATCH_WHOLLY ? 0 : (size_t)(found.at - end);
    return found;
}

static td_section pass(td_reader *r, td_input *in, const char *after, td_section next)
{
    in->at = after;
    r->scanned = 0;
    r->drops_space = true;
    return next;
}

static td_section read_reasoning(td_reader *r, td_input *in)
{
    watched w = markers_if(r, true);
    watch(&w, &r->rules->syntax.reasoning_close, 1);
    for (;;) {
        td_found found =
            release_until(r, in, &w, r->tentative.bytes.size ? &r->tentative : &r->reasoning);
        if (found.match != TD_MATCH_WHOLLY)
            return TD_SECTION_REASONING;
        const char *after = found.at + strlen(w.texts[found.index]);

        /* The grammar vouches only for a call that the reply ends in. */
        if (r->rules->has_strict_tool)
            release_tentative(r);
        if (found.index >= w.marker_count)
            return pass(r, in, after, TD_SECTION_START);
        td_sink_put(&r->tentative, in->at, (size_t)(after - in->at));
        in->at = after;
    }
}

static td_section read_text(td_reader *r, td_input *in)
{
    const tandem_syntax *syntax = &r->rules->syntax;
    watched w = markers_if(r, r->section == TD_SECTION_TEXT);
    if (r->section == TD_SECTION_TEXT)
        watch(&w, syntax->text_close.items, syntax->text_close.count);
    td_found found = release_until(r, in, &w, &r->text);
    if (found.match != TD_MATCH_WHOLLY)
        return r->section;
    if (found.index < w.marker_count)
        return pass(r, in, found.at, TD_SECTION_CALLS);
    return pass(r, in, found.at + strlen(w.texts[found.index]), TD_SECTION_START);
}

static td_match match_bare_call(const tandem_reply_rules *rules, td_input in)
{
    const td_call_syntax *calls = &rules->syntax.calls;
    td_match best = TD_MATCH_NO;
    for (size_t b = 0; rules->tool_count && b < calls->bare.count; b++) {
        const char *bare = calls->bare.items[b].text;
        td_match opened = td_match_text(in, bare);
        if (opened != TD_MATCH_WHOLLY)
            best = TD_MAX(best, opened);
        for (size_t i = 0; opened == TD_MATCH_WHOLLY && i < rules->tool_count; i++) {
            td_input rest = {in.at + strlen(bare), in.end, in.is_last};
            td_match match = td_match_text(rest, rules->names[i]);
            if (match == TD_MATCH_WHOLLY) {
                rest.at += strlen(rules->names[i]);
                match = td_match_text(rest, td_bare_name_end(calls));
            }
            best = TD_MAX(best, match);
        }
    }
    return best;
}

/* The kind of text that has no opening. */
static td_section plain_text(const td_reader *r)
{
    const tandem_reply_rules *rules = r->rules;
    bool has_bare_calls = rules->grammar && rules->syntax.calls.bare.count;
    return rules->has_free_text && !has_bare_calls ? TD_SECTION_TEXT : TD_SECTION_FINAL_TEXT;
}

static td_section choose_section(td_reader *r, td_input *in)
{
    const tandem_syntax *syntax = &r->rules->syntax;
    td_input first = {in->at + r->scanned, in->end, in->is_last};
    td_input_skip_space(&first);
    r->scanned = (size_t)(first.at - in->at);
    if (first.at == first.end && (!in->is_last || r->drops_space))
        return TD_SECTION_START;
    release_tentative(r);

    watched w = markers_if(r, true);
    watch(&w, &syntax->reasoning_open, r->may_reason);
    size_t text_opens = w.count;
    watch(&w, syntax->text_open.items, syntax->text_open.count);
    td_found found = td_match_any(first, w.texts, w.count);
    td_match bare = match_bare_call(r->rules, first);
    if (!in->is_last &&
        (found.match == TD_MATCH_PARTLY || (found.match == TD_MATCH_NO && bare == TD_MATCH_PARTLY)))
        return TD_SECTION_START;

    bool is_found = found.match == TD_MATCH_WHOLLY;
    if (is_found ? found.index < w.marker_count : bare == TD_MATCH_WHOLLY)
        return pass(r, in, first.at, TD_SECTION_CALLS);
    r->may_reason = td_has_text_sections(syntax);
    if (is_found) {
        td_section text = r->rules->has_free_text ? TD_SECTION_TEXT : TD_SECTION_FINAL_TEXT;
        return pass(r, in, first.at + strlen(w.texts[found.index]),
                    found.index < text_opens ? TD_SECTION_REASONING : text);
    }
    if (found.match == TD_MATCH_PARTLY && td_tag_length(td_delimiter_of(first.at, in->end).text))
        return pass(r, in, in->end, TD_SECTION_FINAL_TEXT);
    r->scanned = 0;
    return plain_text(r);
}

/* What a limit has cut short is not closed for the model. */
static td_section read_calls(td_reader *r, td_input *in, td_reply_end end)
{
    if (r->rules->is_single_call && r->calls.call_count && r->calls.state == TD_CALL_FIRST) {
        r->is_over = true;
        r->calls.state = TD_CALL_LAST;
    }
    td_input rest = {in->at, in->end, end == TD_REPLY_ENDS};
    r->calls.stops_at_close = r->rules->has_text_after_calls;
    td_call_reader_read(&r->calls, &rest);
    if (r->calls.state == TD_CALL_CLOSED) {
        r->calls.state = TD_CALL_FIRST;
        return pass(r, in, rest.at, TD_SECTION_TEXT);
    }
    bool has_ended = r->calls.state == TD_CALL_LAST || r->calls.state == TD_CALL_BROKEN;
    in->at = has_ended ? in->end : rest.at;
    return TD_SECTION_CALLS;
}

static td_section advance(td_reader *r, td_input *in, td_reply_end end)
{
    switch (r->section) {
    case TD_SECTION_START:
        return choose_section(r, in);
    case TD_SECTION_REASONING:
        return read_reasoning(r, in);
    case TD_SECTION_CALLS:
        return read_calls(r, in, end);
    default:
        return read_text(r, in);
    }
}

/* No grammar has held tentative calls to anything. */
static bool has_only_objects(td_call_reader *calls)
{
    const tandem_call_delta *deltas = (const tandem_call_delta *)calls->deltas.bytes.data;
    const char *arguments = calls->arguments.bytes.data;
    bool are_objects = true;
    for (size_t i = 0; are_objects && i < calls->deltas.bytes.size / sizeof(*deltas); i++) {
        json_t *value;
        if (td_json_from_text(arguments, deltas[i].arguments_len,
                              JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &value,
                              NULL) == TANDEM_E_NO_MEMORY)
            calls->arguments.lacks_memory = true;
        are_objects = json_is_object(value);
        json_decref(value);
        arguments += deltas[i].arguments_len;
    }
    return are_objects;
}

/* Takes the calls that the tentative text ends in, if it does, and leaves the rest in it. */
static void take_tentative_calls(td_reader *r)
{
    td_bytes *tentative = &r->tentative.bytes;
    watched w = markers_if(r, true);
    td_input in = {tentative->data, tentative->data + tentative->size, true};
    for (td_found found; (found = td_find_any(in, w.texts, w.count)).match == TD_MATCH_WHOLLY;) {
        in.at = found.at;
        td_call_reader_read(&r->calls, &in);
        if (td_call_reader_lacks_memory(&r->calls))
            return;
        if (td_call_reader_is_whole(&r->calls, in) && has_only_objects(&r->calls)) {
            tentative->size = (size_t)(found.at - tentative->data);
            while (tentative->size && td_is_space(tentative->data[tentative->size - 1]))
                tentative->size--;
            return;
        }
        r->tentative.lacks_memory |= td_call_reader_lacks_memory(&r->calls);
        td_call_reader_destroy(&r->calls);
        r->calls = (td_call_reader){.rules = r->rules};
        in.at = TD_MAX(in.at, found.at + 1);
    }
}

void td_reader_init(td_reader *reader, const tandem_reply_rules *rules)
{
    *reader = (td_reader){.rules = rules, .calls = {.rules = rules}};
    reader->may_reason = rules->start == TD_START_FREE || td_has_text_sections(&rules->syntax);
    reader->drops_space = rules->start != TD_START_FREE && !rules->is_continued;
    if (rules->start == TD_START_IN_REASONING)
        reader->section = TD_SECTION_REASONING;
    else if (rules->start == TD_START_IN_TEXT && rules->has_free_text)
        reader->section = TD_SECTION_TEXT;
}

void td_reader_destroy(td_reader *reader)
{
    td_bytes_free(&reader->held.bytes);
    td_bytes_free(&reader->tentative.bytes);
    td_bytes_free(&reader->reasoning.bytes);
    td_bytes_free(&reader->text.bytes);
    td_call_reader_destroy(&reader->calls);
}

static td_reading reading_of(td_reader *r)
{
    tandem_call_delta *deltas = (tandem_call_delta *)r->calls.deltas.bytes.data;
    size_t count = r->calls.deltas.bytes.size / sizeof(*deltas);
    const char *arguments = r->calls.arguments.bytes.size ? r->calls.arguments.bytes.data : "";
    for (size_t i = 0; i < count; i++) {
        deltas[i].arguments = arguments;
        arguments += deltas[i].arguments_len;
    }
    const td_bytes *reasoning = &r->reasoning.bytes, *text = &r->text.bytes;
    return (td_reading){
        .reasoning = reasoning->size ? reasoning->data : "",
        .reasoning_len = reasoning->size,
        .text = text->size ? text->data : "",
        .text_len = text->size,
        .calls = deltas,
        .call_count = count,
    };
}

bool td_reader_push(td_reader *reader, const char *text, size_t length, td_reply_end end,
                    td_reading *out)
{
    td_reader *r = reader;
    r->reasoning.bytes.size = r->text.bytes.size = 0;
    r->calls.deltas.bytes.size = r->calls.arguments.bytes.size = 0;
    td_bytes *held = &r->held.bytes;
    if (!td_bytes_reserve(held, length + 1))
        return false;
    td_sink_put(&r->held, text, length);

    td_input in = {held->data, held->data + held->size, end != TD_REPLY_GOES_ON};
    for (td_section next; (next = advance(r, &in, end)) != r->section;)
        r->section = next;
    held->size = (size_t)(in.end - in.at);
    if (in.at != held->data)
        memmove(held->data, in.at, held->size);

    if (end == TD_REPLY_ENDS && r->tentative.bytes.size)
        take_tentative_calls(r);
    if (end != TD_REPLY_GOES_ON)
        release_tentative(r);
    if (r->tentative.lacks_memory || r->reasoning.lacks_memory || r->text.lacks_memory ||
        td_call_reader_lacks_memory(&r->calls))
        return false;
    *out = reading_of(r);
    return true;
}
