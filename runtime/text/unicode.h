/* What tokenizers need of Unicode's tables, through utf8proc. All text is UTF-8. */
#ifndef TD_TEXT_UNICODE_H
#define TD_TEXT_UNICODE_H

#include "base/alloc.h"

typedef enum td_unicode_form {
    TD_FORM_NFC,
    TD_FORM_NFD,
    TD_FORM_NFKC,
    TD_FORM_NFKD,
    TD_FORM_LOWERCASE,
} td_unicode_form;

/* Replaces the contents of `out`. False if memory runs out. */
bool td_unicode_convert(td_unicode_form form, const char *text, size_t length, td_bytes *out);

/* The length of the grapheme cluster that starts a text of at least one character. */
size_t td_unicode_cluster_bytes(const char *text, size_t length);

/* Whether the first or the last character is one of a word, as in UTS #18. False for no text. */
bool td_unicode_starts_with_word(const char *text, size_t length);
bool td_unicode_ends_with_word(const char *text, size_t length);

#endif
