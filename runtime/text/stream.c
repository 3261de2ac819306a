#include "text/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "text/utf8.h"

static int compare_stops(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool keep_stops(td_stream *stream, const char *const *stops, size_t count)
{
    char **kept = stream->stops = td_calloc(count, sizeof(char *));
    if (!kept)
        return false;
    for (size_t i = 0; i < count; i++)
        kept[i] = (char *)stops[i];
    qsort(kept, count, sizeof(char *), compare_stops);
    for (size_t i = 0; i < count; i++) {
        const char *previous = stream->stop_count ? kept[stream->stop_count - 1] : NULL;
        if (previous && strncmp(kept[i], previous, strlen(previous)) == 0)
            continue;
        kept[stream->stop_count] = td_strdup(kept[i]);
        if (!kept[stream->stop_count++])
            return false;
    }
    return true;
}

bool td_stream_init(td_stream *stream, const char *const *stops, size_t stop_count,
                    size_t longest_piece)
{
    *stream = (td_stream){0};
    size_t longest_stop = 0, most_raw = longest_piece + 3;
    for (size_t i = 0; i < stop_count; i++)
        longest_stop = TD_MAX(longest_stop, strlen(stops[i]));
    return keep_stops(stream, stops, stop_count) && td_bytes_reserve(&stream->raw, most_raw) &&
           td_bytes_reserve(&stream->text, longest_stop + strlen(TD_REPLACEMENT) * most_raw);
}

bool td_stream_reserve(td_stream *stream, size_t length)
{
    return td_bytes_reserve(&stream->raw, length) && td_bytes_reserve(&stream->text, length);
}

void td_stream_destroy(td_stream *stream)
{
    for (size_t i = 0; i < stream->stop_count; i++)
        td_free(stream->stops[i]);
    td_free(stream->stops);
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

/* Equal if either starts with the other. */
static int compare_with_stop(const void *key, const void *item)
{
    const td_bytes *text = key;
    const char *stop = *(char *const *)item;
    return memcmp(text->data, stop, strnlen(stop, text->size));
}

/* Where the first whole stop text starts; or else the first that the text ends inside. */
static size_t find_stop(td_stream *stream, bool is_last)
{
    size_t size = stream->text.size, partly = size;
    for (size_t at = 0; at < size && stream->stop_count && !stream->ignores_stops; at++) {
        td_bytes rest = {stream->text.data + at, size - at, 0};
        char *const *stop =
            bsearch(&rest, stream->stops, stream->stop_count, sizeof(char *), compare_with_stop);
        if (stop && strlen(*stop) <= rest.size) {
            stream->stopped = *stop;
            return at;
        }
        if (stop && !is_last)
            partly = TD_MIN(partly, at);
    }
    return partly;
}

void td_stream_push(td_stream *stream, const char *token_text, size_t length, bool is_last)
{
    drop_front(&stream->text, stream->released);
    td_bytes_append(&stream->raw, token_text, length);
    decode(stream, is_last);
    stream->stopped = NULL;
    stream->released = find_stop(stream, is_last);
}
