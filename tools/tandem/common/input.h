/* Text files as people save them. */
#ifndef TD_COMMON_INPUT_H
#define TD_COMMON_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

typedef struct cli_text {
    char *data; /* for free() */
    size_t size;
} cli_text;

void cli_text_append(cli_text *text, const char *data, size_t size);

/* The length of the UTF-8 byte-order mark that the data start with, or 0. */
size_t cli_bom_bytes(const char *data, size_t size);

/* Whether a file with these first four bytes needs no cli_copy_as_utf8(). */
bool cli_may_be_utf8(const char *data, size_t size);

/* Copies the rest of a file, of up to 4 GiB, with UTF-16 as UTF-8. Gives what is wrong, or NULL. */
const char *cli_copy_as_utf8(FILE *from, FILE *to);

/* Reads a file, or stdin for "-". UTF-16 with a byte-order mark becomes UTF-8, the mark is dropped,
 * and CRLF becomes LF, as does CR in a file without LF. False after saying why. */
bool cli_read_text(const char *path, cli_text *out);

/* Drops the blank lines at both ends, and the last line end. Whether there were blank ones. */
bool cli_text_trim_lines(cli_text *text);

/* The next line from *at on that is not blank. *number counts all lines. False at the end. */
bool cli_next_line(const cli_text *text, size_t *at, size_t *number, cli_text *line);

/* Either may be NULL. */
bool cli_is_same_file(const char *a, const char *b);

#endif
