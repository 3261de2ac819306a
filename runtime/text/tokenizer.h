/* Text to tokens and back: SentencePiece BPE and byte-level BPE. Immutable once loaded. */
#ifndef TD_TEXT_TOKENIZER_H
#define TD_TEXT_TOKENIZER_H

#include "formats/checkpoint.h"
#include "text/merge.h"
#include "text/split.h"

/* When a space is put before a stretch of text between special tokens. */
typedef enum td_space_prefix {
    TD_PREFIX_NEVER,
    TD_PREFIX_ALWAYS,
    TD_PREFIX_IF_MISSING,
    TD_PREFIX_IF_MISSING_AT_START,
} td_space_prefix;

typedef struct td_tokenizer {
    td_vocab vocab;
    td_merge_options merging;
    td_splitter splitter;
    td_space_prefix prefix;
    int32_t first, last; /* put around a prompt; TD_NO_TOKEN: none */
    int32_t bos;         /* whether or not it is `first` */
    td_bytes ends;       /* int32_t: tokens that end a text */
    char *chat_template; /* the model's own, or NULL */

    /* Added and control tokens: those that start with byte b are specials[starts[b]..starts[b+1]).
     */
    int32_t *specials;
    uint32_t special_starts[257];
} td_tokenizer;

tandem_status td_tokenizer_load(const td_checkpoint *checkpoint, td_tokenizer **out,
                                tandem_error *err);
void td_tokenizer_destroy(td_tokenizer *tokenizer);

/* Bytes [begin, end) of a text. */
typedef struct td_range {
    size_t begin, end;
} td_range;

/* Appends int32_t ids, without `first` and `last`. Inside the `plain` ranges, which are in order,
 * a control token's spelling stays text. */
tandem_status td_tokenizer_encode(const td_tokenizer *tokenizer, const char *text, size_t length,
                                  const td_range *plain, size_t plain_count, td_bytes *ids,
                                  tandem_error *err);

/* The bytes that a generated token adds to the text; none for a control token or a spare id. */
const char *td_tokenizer_piece(const td_tokenizer *tokenizer, int32_t id, size_t *length);
bool td_tokenizer_ends_text(const td_tokenizer *tokenizer, int32_t id);

/* For td_tokenizer_load(). */
tandem_status td_tokenizer_read_gguf(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                     tandem_error *err);
tandem_status td_tokenizer_read_json(td_tokenizer *tokenizer, const char *path, tandem_error *err);
tandem_status td_tokenizer_read_folder(td_tokenizer *tokenizer, const td_checkpoint *checkpoint,
                                       tandem_error *err);

/* Ignores TD_NO_TOKEN. False if memory runs out. */
bool td_tokenizer_add_end(td_tokenizer *tokenizer, int32_t id);

#endif
