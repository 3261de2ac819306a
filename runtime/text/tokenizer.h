/* Text to tokens and back: BPE, WordPiece and Unigram. Immutable once loaded. */
#ifndef TD_TEXT_TOKENIZER_H
#define TD_TEXT_TOKENIZER_H

#include "formats/checkpoint.h"
#include "text/added.h"
#include "text/merge.h"
#include "text/normalise.h"
#include "text/pieces.h"
#include "text/split.h"

/* How a word becomes tokens. */
typedef enum td_word_method {
    TD_WORDS_BPE,
    TD_WORDS_WORDPIECE,
    TD_WORDS_UNIGRAM,
} td_word_method;

/* A *pair* of texts is `first`, one text, the joint, the other text and `last`. */
typedef struct td_pair_form {
    int32_t joint[2];
    uint32_t joint_count; /* 0: the tokenizer has no such form */
    uint32_t second_type; /* the token type of all after the joint; the rest have 0 */
} td_pair_form;

static inline td_pair_form td_usual_pair_form(int32_t separator, bool is_roberta)
{
    if (is_roberta)
        return (td_pair_form){{separator, separator}, .joint_count = 2};
    return (td_pair_form){{separator}, .joint_count = 1, .second_type = 1};
}

typedef struct td_tokenizer {
    td_vocab vocab;
    td_added_tokens added_raw, added_normalised;
    td_normaliser normaliser;
    td_splitter splitter;
    td_word_method method;
    td_merge_options merging; /* of BPE */
    td_piece_options cutting; /* of the other two */
    td_pair_form pair;

    /* Any of these tokens may be TD_NO_TOKEN. */
    int32_t first, last;            /* put around a prompt */
    int32_t bos, eos, unknown, pad; /* as a GGUF names them for its chat template */
    td_bytes ends;                  /* int32_t: tokens that end a text */
} td_tokenizer;

tandem_status td_tokenizer_load(const td_checkpoint *checkpoint, td_tokenizer **out,
                                tandem_error *err);
void td_tokenizer_destroy(td_tokenizer *tokenizer);

/* Bytes [begin, end) of a text. */
typedef struct td_range {
    size_t begin, end;
} td_range;

/* Appends int32_t ids, without `first` and `last`. A control token's spelling stays text if
 * any of it lies in a `plain` range. */
tandem_status td_tokenizer_encode(const td_tokenizer *tokenizer, const char *text, size_t length,
                                  const td_range *plain, size_t plain_count, td_bytes *ids,
                                  tandem_error *err);

/* The bytes that a generated token adds to the text; none for a control token or a spare id. */
const char *td_tokenizer_text(const td_tokenizer *tokenizer, int32_t id, size_t *length);
bool td_tokenizer_ends_text(const td_tokenizer *tokenizer, int32_t id);

/* Whether it puts a space before a text, as SentencePiece does. */
bool td_tokenizer_adds_space(const td_tokenizer *tokenizer);

/* How a token is written in a prompt, without a NUL; empty for TD_NO_TOKEN. */
const char *td_tokenizer_spelling(const td_tokenizer *tokenizer, int32_t id, size_t *length);

/* For td_tokenizer_load(). */
tandem_status td_tokenizer_read_gguf(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                     tandem_error *err);
tandem_status td_tokenizer_read_json(td_tokenizer *tokenizer, const char *path, tandem_error *err);
tandem_status td_tokenizer_read_folder(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                       tandem_error *err);

/* Reads the added tokens that tokenizer_config.json lists and tokenizer.json lacks. */
tandem_status td_tokenizer_read_added(td_tokenizer *tokenizer, td_settings config);

/* Ignores TD_NO_TOKEN. False if memory runs out. */
bool td_tokenizer_add_end(td_tokenizer *tokenizer, int32_t id);

#endif
