#include "text/pieces.h"

#include <math.h>
#include <string.h>

#include "base/arith.h"

#define UNKNOWN_PENALTY 10

static bool is_boundary(const char *word, size_t length, size_t at)
{
    return at == length || ((unsigned char)word[at] & 0xc0) != 0x80;
}

static bool append_id(td_bytes *ids, int32_t id)
{
    return td_bytes_append(ids, &id, sizeof(id));
}

static bool copy_with_space(td_bytes *out, bool has_space, const char *text, size_t length)
{
    out->size = 0;
    return td_bytes_append_text(out, has_space ? " " : "") && td_bytes_append(out, text, length);
}

bool td_vocab_set_piece(td_vocab *vocab, uint32_t id, bool starts_word, const char *spelling,
                        size_t length)
{
    return copy_with_space(&vocab->spare, starts_word, spelling, length) &&
           td_vocab_set(vocab, id, TD_TOKEN_NORMAL, vocab->spare.data, vocab->spare.size);
}

/* The longest token of at least `least` bytes that a text starts with, and its length. */
static int32_t longest_token(const td_vocab *vocab, const char *text, size_t length, size_t least,
                             size_t *taken)
{
    for (*taken = TD_MIN(length, vocab->longest); *taken >= least; --*taken) {
        int32_t id =
            is_boundary(text, length, *taken) ? td_vocab_find(vocab, text, *taken) : TD_NO_TOKEN;
        if (id != TD_NO_TOKEN)
            return id;
    }
    return TD_NO_TOKEN;
}

bool td_cut_greedily(const td_vocab *vocab, const td_piece_options *options, const char *word,
                     size_t length, td_bytes *spare, td_bytes *ids)
{
    size_t characters = 0, ids_at = ids->size;
    for (size_t at = 0; at < length; at++)
        characters += is_boundary(word, length, at);
    if (characters > options->longest_word)
        return append_id(ids, options->unknown);
    if (!copy_with_space(spare, true, word, length))
        return false;

    for (size_t at = 0, taken; at < spare->size; at += taken) {
        size_t least = at == 0 ? 2 : 1; /* the space alone is no token */
        int32_t id = longest_token(vocab, spare->data + at, spare->size - at, least, &taken);
        if (id == TD_NO_TOKEN) {
            ids->size = ids_at;
            return append_id(ids, options->unknown);
        }
        if (!append_id(ids, id))
            return false;
    }
    return true;
}

double td_unknown_score(const td_vocab *vocab)
{
    float lowest = INFINITY;
    for (uint32_t id = 0; id < vocab->count; id++) {
        if (vocab->tokens[id].kind == TD_TOKEN_NORMAL && vocab->tokens[id].score < lowest)
            lowest = vocab->tokens[id].score;
    }
    return (double)lowest - UNKNOWN_PENALTY;
}

/* The best way so far to spell a word up to some byte: its sum, and its last token. */
typedef struct path {
    double score;
    int32_t id;
    uint32_t length; /* of that token; 0: there is no way yet */
} path;

/* Of equal ways the first stays, which is the one with the longer last token. */
static void extend(path *paths, size_t from, size_t to, int32_t id, double score)
{
    score += paths[from].score;
    if (!paths[to].length || score > paths[to].score)
        paths[to] = (path){score, id, (uint32_t)(to - from)};
}

static void find_paths(const td_vocab *vocab, const td_piece_options *options, const char *word,
                       size_t length, path *paths)
{
    for (size_t from = 0, next; from < length; from = next) {
        next = from + (size_t)td_utf8_next(word + from, length - from);
        if (td_vocab_find(vocab, word + from, next - from) == TD_NO_TOKEN)
            extend(paths, from, next, options->unknown, options->unknown_score);
        for (size_t to = next; to <= TD_MIN(length, from + vocab->longest); to++) {
            int32_t id = is_boundary(word, length, to)
                             ? td_vocab_find(vocab, word + from, to - from)
                             : TD_NO_TOKEN;
            if (id != TD_NO_TOKEN)
                extend(paths, from, to, id, vocab->tokens[id].score);
        }
    }
}

/* A run of unknown characters is one token. */
static bool continues_unknown(const td_piece_options *options, const path *paths, size_t end)
{
    size_t start = end - paths[end].length;
    return paths[end].id == options->unknown && start > 0 && paths[start].id == options->unknown;
}

bool td_cut_by_score(const td_vocab *vocab, const td_piece_options *options, const char *word,
                     size_t length, td_bytes *spare, td_bytes *ids)
{
    spare->size = 0;
    if (!td_bytes_reserve(spare, (length + 1) * sizeof(path)))
        return false;
    path *paths = memset(spare->data, 0, (length + 1) * sizeof(path));
    find_paths(vocab, options, word, length, paths);

    size_t count = 0;
    for (size_t end = length; end > 0; end -= paths[end].length)
        count += !continues_unknown(options, paths, end);
    if (!td_bytes_reserve(ids, count * sizeof(int32_t)))
        return false;
    ids->size += count * sizeof(int32_t);
    int32_t *last = (int32_t *)(ids->data + ids->size);
    for (size_t end = length; end > 0; end -= paths[end].length) {
        if (!continues_unknown(options, paths, end))
            *--last = paths[end].id;
    }
    return true;
}
