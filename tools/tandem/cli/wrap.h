/* Breaking a reply's lines between words while it arrives. Fenced code is left as it is, so that it
 * can be copied. Widths are those of the locale, which must be UTF-8. */
#ifndef TD_CLI_WRAP_H
#define TD_CLI_WRAP_H

#include "common/input.h"

/* Zero is the start of a text. */
typedef struct cli_wrap {
    cli_text gap, word; /* held back until it is known on which line the word goes */
    size_t column, gap_columns, word_columns;
    bool has_word; /* the line has, so far */
    bool is_in_code;
    bool is_in_long_word; /* whose start has been placed */
    cli_text out;
} cli_wrap;

/* Takes whole characters, and gives what can be shown now, which lasts until the next call. With
 * `is_last` it holds nothing back. With 0 `columns` it breaks no line. */
cli_text cli_wrap_push(cli_wrap *wrap, const char *text, size_t size, size_t columns, bool is_last);
void cli_wrap_free(cli_wrap *wrap);

/* 0 unless it is a terminal that knows its width. */
size_t cli_terminal_columns(FILE *stream);

#endif
