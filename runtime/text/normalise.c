#include "text/normalise.h"

#include <string.h>

#include "base/arith.h"
#include "text/utf8.h"

/* NFKC makes up to 11 bytes of one, and marking the spaces among those adds a few. */
#define MAX_GROWTH 16U

/* `tokenizers` looks a cluster up whole only if it is shorter than this. */
#define MAPPED_CLUSTER_BYTES 6U

static void destroy_edit(const td_edit *edit)
{
    td_pattern_destroy(edit->pattern);
    td_free(edit->map);
}

tandem_status td_normaliser_add(td_normaliser *normaliser, td_edit edit, tandem_error *err)
{
    if (normaliser->count == TD_MAX_EDITS) {
        destroy_edit(&edit);
        return td_fail(err, TANDEM_E_UNSUPPORTED, "over %u normalisers are not supported",
                       TD_MAX_EDITS);
    }
    normaliser->edits[normaliser->count++] = edit;
    return TANDEM_OK;
}

tandem_status td_normaliser_add_pattern(td_normaliser *normaliser, td_edit edit,
                                        const char *expression, tandem_error *err)
{
    TD_TRY(td_pattern_create(expression, false, &edit.pattern, err));
    return td_normaliser_add(normaliser, edit, err);
}

void td_normaliser_destroy(td_normaliser *normaliser)
{
    while (normaliser->count)
        destroy_edit(&normaliser->edits[--normaliser->count]);
}

void td_drafts_destroy(td_drafts *drafts)
{
    for (size_t i = 0; i < TD_COUNT(drafts->text); i++) {
        td_bytes_free(&drafts->text[i]);
        td_bytes_free(&drafts->plain[i]);
    }
    td_bytes_free(&drafts->converted);
}

/* Copies a passage, up to byte `done` so far, with replacements. */
typedef struct rewriter {
    td_passage in;
    size_t done, max_bytes;
    td_bytes *text, *plain;
    tandem_error *err;
} rewriter;

static tandem_status replace(rewriter *w, size_t begin, size_t end, const char *with, size_t length)
{
    size_t kept = begin - w->done;
    if (w->text->size + kept + length > w->max_bytes)
        return td_fail(w->err, TANDEM_E_INVALID,
                       "the tokenizer's normaliser makes this text too long");
    if (!td_bytes_reserve(w->text, kept + length) || !td_bytes_reserve(w->plain, kept + length))
        return td_fail_no_memory(w->err);
    td_bytes_append(w->text, w->in.text + w->done, kept);
    td_bytes_append(w->plain, w->in.plain + w->done, kept);
    td_bytes_append(w->text, with, length);
    memset(w->plain->data + w->plain->size, memchr(w->in.plain + begin, 1, end - begin) != NULL,
           length);
    w->plain->size += length;
    w->done = end;
    w->in.is_first &= end == 0 || w->text->size > 0;
    return TANDEM_OK;
}

/* Replaces only what differs, so that a control token beside a message is not made plain. */
static tandem_status replace_changes(rewriter *w, size_t begin, size_t end, const td_bytes *with)
{
    size_t front = 0, back = 0, most = TD_MIN(end - begin, with->size) - 1;
    while (front < most && w->in.text[begin + front] == with->data[front])
        front++;
    while (front + back < most && w->in.text[end - 1 - back] == with->data[with->size - 1 - back])
        back++;
    return replace(w, begin + front, end - back, with->data + front, with->size - front - back);
}

/* Nothing composes with an ASCII character that follows it, so text is converted in runs that
 * start at one. */
static tandem_status convert(rewriter *w, td_unicode_form form, td_bytes *converted)
{
    const unsigned char *text = (const unsigned char *)w->in.text;
    for (size_t begin = 0, end; begin < w->in.length; begin = end) {
        for (end = begin + 1; end < w->in.length && text[end] >= 0x80;)
            end++;
        if (end == begin + 1 && form != TD_FORM_LOWERCASE)
            continue;
        if (!td_unicode_convert(form, w->in.text + begin, end - begin, converted))
            return td_fail_no_memory(w->err);
        if (converted->size != end - begin ||
            memcmp(converted->data, text + begin, end - begin) != 0)
            TD_TRY(replace_changes(w, begin, end, converted));
    }
    return TANDEM_OK;
}

static tandem_status replace_matches(rewriter *w, const td_edit *edit, td_matcher *matcher)
{
    td_search search = {.text = w->in.text, .length = w->in.length};
    for (size_t length = strlen(edit->text);;) {
        TD_TRY(td_pattern_next(edit->pattern, matcher, &search, w->err));
        if (!search.found)
            return TANDEM_OK;
        if (edit->kind == TD_EDIT_REPLACE) {
            TD_TRY(replace(w, search.begin, search.end, edit->text, length));
            continue;
        }
        TD_TRY(replace(w, search.begin, search.begin, " ", 1));
        TD_TRY(replace(w, search.end, search.end, " ", 1));
    }
}

/* As in `tokenizers`, and not SentencePiece: a short grapheme cluster becomes what its shortest
 * entry does, even if that drops an accent. Any other is mapped character by character. */
static tandem_status map_cluster(rewriter *w, const td_charsmap *map, size_t begin, size_t end)
{
    const char *text = w->in.text;
    const char *with = end - begin < MAPPED_CLUSTER_BYTES
                           ? td_charsmap_find(map, text + begin, end - begin)
                           : NULL;
    if (with)
        return replace(w, begin, end, with, strlen(with));
    for (size_t at = begin, length; at < end; at += length) {
        length = (size_t)td_utf8_next(text + at, end - at);
        with = td_charsmap_find(map, text + at, length);
        if (with)
            TD_TRY(replace(w, at, at + length, with, strlen(with)));
    }
    return TANDEM_OK;
}

static tandem_status map_clusters(rewriter *w, const td_charsmap *map)
{
    for (size_t begin = 0, end; begin < w->in.length; begin = end) {
        end = begin + td_unicode_cluster_bytes(w->in.text + begin, w->in.length - begin);
        TD_TRY(map_cluster(w, map, begin, end));
    }
    return TANDEM_OK;
}

static tandem_status strip(rewriter *w, const td_edit *edit)
{
    size_t length = w->in.length;
    size_t begin = edit->left ? td_utf8_leading_space(w->in.text, length) : 0;
    size_t spare = edit->right ? td_utf8_trailing_space(w->in.text + begin, length - begin) : 0;
    TD_TRY(replace(w, 0, begin, "", 0));
    return replace(w, length - spare, length, "", 0);
}

static tandem_status apply(rewriter *w, const td_edit *edit, td_matcher *matcher,
                           td_bytes *converted)
{
    switch (edit->kind) {
    case TD_EDIT_CONVERT:
        return convert(w, edit->form, converted);
    case TD_EDIT_PREPEND:
        return replace(w, 0, 0, edit->text, strlen(edit->text));
    case TD_EDIT_REPLACE:
    case TD_EDIT_SET_APART:
        return replace_matches(w, edit, matcher);
    case TD_EDIT_MAP:
        return map_clusters(w, edit->map);
    default:
        return strip(w, edit);
    }
}

tandem_status td_normalise(const td_normaliser *normaliser, td_matcher *matcher, td_drafts *drafts,
                           td_passage *passage, tandem_error *err)
{
    size_t max_bytes = MAX_GROWTH * passage->length + TD_KIB;
    for (size_t i = 0; i < normaliser->count && passage->length; i++) {
        rewriter w = {*passage, 0, max_bytes, &drafts->text[i % 2], &drafts->plain[i % 2], err};
        w.text->size = w.plain->size = 0;
        TD_TRY(apply(&w, &normaliser->edits[i], matcher, &drafts->converted));
        bool is_first = w.in.is_first;
        TD_TRY(replace(&w, passage->length, passage->length, "", 0));
        *passage = (td_passage){w.text->data, w.plain->data, w.text->size, is_first};
    }
    return TANDEM_OK;
}
