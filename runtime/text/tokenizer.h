/* Text to tokens and back: SentencePiece BPE and byte-level BPE. Immutable once loaded. */
#ifndef TD_TEXT_TOKENIZER_H
#define TD_TEXT_TOKENIZER_H

#include "formats/checkpoint.h"
#include "text/added.h"
#include "text/merge.h"
#include "text/normalise.h"
#include "text/split.h"

typedef struct td_tokenizer {
    td_vocab vocab;
    td_added_tokens added_raw, added_normalised;
    td_normaliser normaliser;
    td_splitter splitter;
    td_merge_options merging;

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
