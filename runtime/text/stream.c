#include "text/stream.h"

#include <string.h>

#include "base/arith.h"
#include "text/utf8.h"

bool td_stream_init(td_stream *stream, const char *const *stops, size_t stop_count,
                    size_t longest_piece)
{
    *stream = (td_stream){0};
    size_t longest_stop = 0, most_raw = longest_piece + 3;
    for (size_t i = 0; i < stop_count; i++) {
        size_t length = strlen(stops[i]);
        longest_stop = TD_MAX(longest_stop, length);
        if (!td_bytes_append(&stream->stops, stops[i], length + 1))
            return false;
    }
    return td_bytes_reserve(&stream->raw, most_raw) &&
           td_bytes_reserve(&stream->text, longest_stop + strlen(TD_REPLACEMENT) * most_raw);
}

void td_stream_destroy(td_stream *stream)
{
    td_bytes_free(&stream->stops);
    td_bytes_free(&stream->raw);
    td_bytes_free(&stream->text);
}

static void drop_front(td_bytes *bytes, size_t count)
{
    bytes->size -= count;
    memmove(bytes->data, bytes->data + count, bytes->size);
}

static void decode(td_stream *stream, bool is_last)
{
    size_t at = 0;
    while (at < stream->raw.size) {
        int length = td_utf8_next(stream->raw.data + at, stream->raw.size - at);
        if (length == 0 && !is_last)
            break;
        if (length > 0)
            td_bytes_append(&stream->text, stream->raw.data + at, (size_t)length);
        else
            td_bytes_append_text(&stream->text, TD_REPLACEMENT);
        at = length == 0 ? stream->raw.size : at + (size_t)(length < 0 ? -length : length);
    }
    drop_front(&stream->raw, at);
}

/* Where the first stop text starts: a whole one, or with `partly` one that the text ends inside. */
static size_t find_stop(const td_stream *stream, bool partly)
{
    for (size_t at = 0; at < stream->text.size && !stream->ignores_stops; at++) {
        size_t rest = stream->text.size - at;
        for (size_t i = 0, length; i < stream->stops.size; i += length + 1) {
            const char *stop = stream->stops.data + i;
            length = strlen(stop);
            if ((partly || length <= rest) &&
                memcmp(stream->text.data + at, stop, TD_MIN(length, rest)) == 0)
                return at;
        }
    }
    return stream->text.size;
}

void td_stream_push(td_stream *stream, const char *token_text, size_t length, bool is_last)
{
    drop_front(&stream->text, stream->released);
    td_bytes_append(&stream->raw, token_text, length);
    decode(stream, is_last);

    stream->released = find_stop(stream, false);
    stream->stopped = stream->released < stream->text.size;
    if (!stream->stopped && !is_last)
        stream->released = find_stop(stream, true);
}
