/* UTF-8, as the Unicode standard defines its well-formed sequences. */
#ifndef TD_TEXT_UTF8_H
#define TD_TEXT_UTF8_H

#include <stddef.h>

#define TD_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */
#define TD_SPACE_MARK "\xe2\x96\x81"  /* U+2581, SentencePiece's space */

/* The length of the character that starts a text of at least one byte. 0 if the text ends inside
 * it; -n if it is ill-formed and one U+FFFD should replace n bytes. */
int td_utf8_next(const char *text, size_t size);

/* How many leading bytes are whole characters. */
size_t td_utf8_valid_prefix(const char *text, size_t size);

/* The bytes of white space, as Unicode defines it, at either end of a UTF-8 text. */
size_t td_utf8_leading_space(const char *text, size_t size);
size_t td_utf8_trailing_space(const char *text, size_t size);

#endif
