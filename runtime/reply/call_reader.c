/* Each function here serves one state, and gives the next. That is the same state if it needs more
 * input. */
#include "reply/call_reader.h"

#include "reply/members.h"

/* Counts the arguments that have been written since this was last called. */
static void note_arguments(td_call_reader *r)
{
    tandem_call_delta *deltas = (tandem_call_delta *)r->deltas.bytes.data;
    size_t count = r->deltas.bytes.size / sizeof(*deltas), fresh = r->arguments.bytes.size;
    for (size_t i = 0; i < count; i++)
        fresh -= deltas[i].arguments_len;
    if (count)
        deltas[count - 1].arguments_len += fresh;
    else if (fresh)
        td_sink_put(&r->deltas, &(tandem_call_delta){r->call_count - 1, .arguments_len = fresh},
                    sizeof(*deltas));
}

static td_call_state read_head(td_call_reader *r, td_input *in)
{
    const tandem_reply_rules *rules = r->rules;
    td_filling name = {.known = (const char *const *)rules->names,
                       .known_count = rules->tool_count};
    td_match match = td_match_patterns(in, &rules->syntax.calls.head, &name);
    if (match != TD_MATCH_WHOLLY)
        return td_after_match(r, match, TD_CALL_BROKEN);
    note_arguments(r);
    tandem_call_delta start = {.index = r->call_count++, .name = rules->names[name.index]};
    td_sink_put(&r->deltas, &start, sizeof(start));
    if (!rules->syntax.calls.has_members)
        return TD_CALL_OBJECT;
    td_members_start(r, rules->schemas[name.index]);
    return TD_CALL_MEMBER;
}

static td_call_state read_between(const td_call_reader *r, td_input *in)
{
    const td_call_syntax *calls = &r->rules->syntax.calls;
    td_match match = r->stops_at_close ? td_match_patterns(in, &calls->last, NULL) : TD_MATCH_NO;
    if (match == TD_MATCH_WHOLLY)
        return TD_CALL_CLOSED;
    if (match == TD_MATCH_PARTLY && !in->is_last)
        return TD_CALL_BETWEEN;
    if (r->rules->is_single_call)
        return TD_CALL_LAST;

    match = td_match_patterns(in, &calls->between, NULL);
    if (match == TD_MATCH_WHOLLY)
        return TD_CALL_HEAD;
    return match == TD_MATCH_PARTLY && !in->is_last ? TD_CALL_BETWEEN : TD_CALL_LAST;
}

static td_call_state advance(td_call_reader *r, td_input *in)
{
    const td_call_syntax *calls = &r->rules->syntax.calls;
    switch (r->state) {
    case TD_CALL_FIRST:
        return td_after_match(r, td_match_patterns(in, &calls->first, NULL), TD_CALL_HEAD);
    case TD_CALL_HEAD:
        return read_head(r, in);
    case TD_CALL_OBJECT:
        if (td_literal_read(&r->literal, calls->quote.text, in, &r->arguments))
            return TD_CALL_BETWEEN;
        return TD_CALL_OBJECT;
    case TD_CALL_BETWEEN:
        return read_between(r, in);
    case TD_CALL_LAST:
    case TD_CALL_CLOSED:
    case TD_CALL_BROKEN:
        return r->state;
    default:
        return td_members_advance(r, in);
    }
}

void td_call_reader_read(td_call_reader *reader, td_input *in)
{
    for (td_call_state next; (next = advance(reader, in)) != reader->state;)
        reader->state = next;
    note_arguments(reader);
}

bool td_call_reader_is_whole(const td_call_reader *reader, td_input rest)
{
    if (reader->state != TD_CALL_LAST)
        return false;
    td_match match = td_match_patterns(&rest, &reader->rules->syntax.calls.last, NULL);
    td_input_skip_space(&rest);
    return match == TD_MATCH_PARTLY || (match == TD_MATCH_WHOLLY && rest.at == rest.end);
}

bool td_call_reader_lacks_memory(const td_call_reader *reader)
{
    return reader->deltas.lacks_memory || reader->arguments.lacks_memory ||
           reader->keys.lacks_memory || reader->value.lacks_memory || reader->path.lacks_memory ||
           reader->closers.lacks_memory;
}

void td_call_reader_destroy(td_call_reader *reader)
{
    td_bytes_free(&reader->deltas.bytes);
    td_bytes_free(&reader->arguments.bytes);
    td_bytes_free(&reader->keys.bytes);
    td_bytes_free(&reader->value.bytes);
    td_bytes_free(&reader->path.bytes);
    td_bytes_free(&reader->closers.bytes);
    td_literal_destroy(&reader->literal);
    json_decref(reader->schema);
}
