/* SentencePiece's compiled table of replacements, which is close to NFKC in most models. */
#ifndef TD_TEXT_CHARSMAP_H
#define TD_TEXT_CHARSMAP_H

#include <stddef.h>

#include "base/error.h"

typedef struct td_charsmap td_charsmap;

/* From the table's bytes, as a GGUF has them, or from their base64. Free it with td_free(). */
tandem_status td_charsmap_create(const char *bytes, size_t size, td_charsmap **out,
                                 tandem_error *err);
tandem_status td_charsmap_from_base64(const char *text, td_charsmap **out, tandem_error *err);

/* What replaces the shortest entry that a text starts with, as UTF-8; NULL if there is none. */
const char *td_charsmap_find(const td_charsmap *map, const char *text, size_t length);

#endif
