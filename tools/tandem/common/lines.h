/* The lines of a text file of any size, one at a time and as often as need be. It reads the file as
 * cli_read_text() and cli_next_line() do, but holds only one line in memory. */
#ifndef TD_COMMON_LINES_H
#define TD_COMMON_LINES_H

#include <stdio.h>
#include <sys/types.h>

#include "common/input.h"

/* Zero is one that is not open. */
typedef struct cli_lines {
    const char *name; /* for messages */
    FILE *file;
    off_t start;
    char line_end; /* LF, or CR in a file without any */
    char *buffer;
    size_t capacity;
    size_t number; /* of the latest line, counted from 1 with the blank ones */
} cli_lines;

/* "-" is stdin. A pipe, or a file in UTF-16, is first copied to a scratch file. False after saying
 * why; close it then too. */
bool cli_lines_open(cli_lines *out, const char *path);
void cli_lines_close(cli_lines *lines);

/* The next line that is not blank, without its line end. It lasts until the next call. False at the
 * end, or after a failure. */
bool cli_lines_next(cli_lines *lines, cli_text *line);

/* Goes back to the first line. False, after saying why, if any reading has failed. */
bool cli_lines_rewind(cli_lines *lines);

/* A file without a name in $TMPDIR or /tmp, for reading and writing. NULL after saying why. */
FILE *cli_scratch_open(void);

#endif
