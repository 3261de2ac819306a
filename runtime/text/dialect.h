/* From Oniguruma's regular expressions, which tokenizers are written in, to PCRE2's. */
#ifndef TD_TEXT_DIALECT_H
#define TD_TEXT_DIALECT_H

#include "base/alloc.h"

/* The first construct that means something else to PCRE2 and is not translated, or NULL. */
const char *td_dialect_foreign_construct(const char *source);

/* Appends an expression without such a construct, and a NUL. False if memory runs out. */
bool td_dialect_translate(const char *source, td_bytes *out);

#endif
