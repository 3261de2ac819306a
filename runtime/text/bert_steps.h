/* BERT's normaliser and pre-tokenizer, as edits and steps. A GGUF implies them, and tokenizer.json
 * names them. */
#ifndef TD_TEXT_BERT_STEPS_H
#define TD_TEXT_BERT_STEPS_H

#include "text/normalise.h"
#include "text/split.h"

typedef struct td_bert_edits {
    bool cleans;          /* drops control characters, and writes all white space as spaces */
    bool parts_ideograms; /* each Chinese character is a word */
    bool strips_accents, lowercases;
} td_bert_edits;

tandem_status td_add_bert_edits(td_normaliser *normaliser, td_bert_edits edits, tandem_error *err);

/* Words end at white space, and each mark of punctuation is one. */
tandem_status td_add_bert_splits(td_splitter *splitter, tandem_error *err);

#endif
