/* Text to tokens: added tokens, the normaliser, added tokens again, the pre-tokenizer, and then
 * each word by the tokenizer's method. */
#include "base/arith.h"
#include "text/memo.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

#define MAX_TEXT_BYTES TD_GIB

typedef struct encoder {
    const td_tokenizer *tokenizer;
    td_drafts drafts;
    td_splitting splitting;
    td_merger merger;
    td_bytes spare; /* for the other methods */
    td_memo memo;
    bool cuts_at_marks;
    td_bytes *ids;
    tandem_error *err;
} encoder;

static bool cut_word(encoder *e, const char *word, size_t length)
{
    const td_tokenizer *t = e->tokenizer;
    if (t->method == TD_WORDS_WORDPIECE)
        return td_cut_greedily(&t->vocab, &t->cutting, word, length, &e->spare, e->ids);
    if (t->method == TD_WORDS_UNIGRAM)
        return td_cut_by_score(&t->vocab, &t->cutting, word, length, &e->spare, e->ids);
    return td_merge_word(&e->merger, &t->vocab, &t->merging, word, length, e->ids);
}

static bool append_word(encoder *e, const char *word, size_t length)
{
    td_memo_entry *entry = td_memo_entry_for(&e->memo, word, length);
    if (entry && td_memo_holds(entry, word, length))
        return td_bytes_reserve(e->ids, entry->ids_size) &&
               td_bytes_append(e->ids, e->ids->data + entry->ids_at, entry->ids_size);
    size_t ids_at = e->ids->size;
    if (!cut_word(e, word, length))
        return false;
    if (entry)
        td_memo_store(entry, word, length, ids_at, e->ids->size);
    return true;
}

/* SentencePiece hands over a whole text as one word. Cutting it before a space changes nothing,
 * unless a token could reach across, or the unknown characters on either side are fused
 * or dropped. */
static bool can_cut_at_marks(const td_tokenizer *tokenizer)
{
    return tokenizer->method == TD_WORDS_BPE && !tokenizer->vocab.byte_level &&
           !tokenizer->merging.whole_words && tokenizer->merging.unknown != TD_NO_TOKEN &&
           td_vocab_find(&tokenizer->vocab, TD_SPACE_MARK, strlen(TD_SPACE_MARK)) != TD_NO_TOKEN;
}

static size_t first_cut(const td_vocab *vocab, const char *text, size_t length)
{
    size_t width = strlen(TD_SPACE_MARK);
    for (size_t at = 1; at + width <= length; at++) {
        if (memcmp(text + at, TD_SPACE_MARK, width) == 0 &&
            !vocab->precedes_mark[(unsigned char)text[at - 1]])
            return at;
    }
    return length;
}

static tandem_status encode_word(void *context, const char *word, size_t length)
{
    encoder *e = context;
    for (size_t part; length; word += part, length -= part) {
        part = e->cuts_at_marks ? first_cut(&e->tokenizer->vocab, word, length) : length;
        if (part > INT32_MAX)
            return td_fail(e->err, TANDEM_E_INVALID,
                           "the text has a word of over 2 GiB; shorten it");
        if (!append_word(e, word, part))
            return td_fail_no_memory(e->err);
    }
    return TANDEM_OK;
}

static tandem_status encode_around(encoder *e, const td_added_tokens *added, td_passage passage,
                                   tandem_status (*encode_between)(encoder *, td_passage))
{
    td_added_search search = {.passage = passage};
    td_passage before;
    for (int32_t id; td_added_next(added, &e->tokenizer->vocab, &search, &before, &id);) {
        if (before.length)
            TD_TRY(encode_between(e, before));
        if (id != TD_NO_TOKEN && !td_bytes_append(e->ids, &id, sizeof(id)))
            return td_fail_no_memory(e->err);
    }
    return TANDEM_OK;
}

static tandem_status encode_normalised(encoder *e, td_passage passage)
{
    return td_split(&e->splitting, passage.text, passage.length, passage.is_first);
}

static tandem_status encode_raw(encoder *e, td_passage passage)
{
    TD_TRY(td_normalise(&e->tokenizer->normaliser, e->splitting.matcher, &e->drafts, &passage,
                        e->err));
    return encode_around(e, &e->tokenizer->added_normalised, passage, encode_normalised);
}

static char *mask_of(const td_range *ranges, size_t count, size_t length)
{
    char *mask = td_calloc(length, 1);
    for (size_t i = 0; mask && i < count; i++) {
        size_t end = TD_MIN(ranges[i].end, length);
        if (ranges[i].begin < end)
            memset(mask + ranges[i].begin, 1, end - ranges[i].begin);
    }
    return mask;
}

tandem_status td_tokenizer_encode(const td_tokenizer *tokenizer, const char *text, size_t length,
                                  const td_range *plain, size_t plain_count, td_bytes *ids,
                                  tandem_error *err)
{
    if (length == 0)
        return TANDEM_OK;
    if (length > MAX_TEXT_BYTES)
        return td_fail(err, TANDEM_E_INVALID, "the text is over 1 GiB; shorten it");
    size_t valid = td_utf8_valid_prefix(text, length);
    if (valid < length)
        return td_fail(err, TANDEM_E_INVALID,
                       "the text is not UTF-8 (byte 0x%02x at offset %zu); convert it to UTF-8",
                       (unsigned char)text[valid], valid);

    char *mask = mask_of(plain, plain_count, length);
    td_matcher *matcher = td_matcher_create(length);
    encoder e = {.tokenizer = tokenizer,
                 .cuts_at_marks = can_cut_at_marks(tokenizer),
                 .ids = ids,
                 .err = err};
    e.splitting = (td_splitting){.splitter = &tokenizer->splitter,
                                 .matcher = matcher,
                                 .take = encode_word,
                                 .context = &e,
                                 .err = err};
    tandem_status status = mask && matcher && td_memo_init(&e.memo, length)
                               ? encode_around(&e, &tokenizer->added_raw,
                                               (td_passage){text, mask, length, true}, encode_raw)
                               : td_fail_no_memory(err);
    td_memo_destroy(&e.memo);
    td_merger_destroy(&e.merger);
    td_bytes_free(&e.spare);
    td_splitting_destroy(&e.splitting);
    td_drafts_destroy(&e.drafts);
    td_matcher_destroy(matcher);
    td_free(mask);
    return status;
}
