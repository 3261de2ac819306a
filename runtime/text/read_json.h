/* What the two halves of the reader of tokenizer.json share. */
#ifndef TD_TEXT_READ_JSON_H
#define TD_TEXT_READ_JSON_H

#include "text/tokenizer.h"

typedef struct td_json_reader {
    td_settings s; /* pointed at each object in turn */
    td_tokenizer *tokenizer;
    bool byte_level, marks_spaces;
} td_json_reader;

/* Records that the `what` called `name` is not implemented. */
void td_json_reader_refuse(td_json_reader *r, const char *what, const char *name);

/* The normaliser and the pre-tokenizer, which tell how the vocabulary is spelt. */
void td_json_read_steps_before(td_json_reader *r, const json_t *root);

/* The post-processor, which names tokens of the vocabulary. */
void td_json_read_steps_after(td_json_reader *r, const json_t *root);

#endif
