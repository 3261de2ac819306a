/* The file that a flag such as --stats names. It replaces only an earlier one of its own kind. */
#ifndef TD_COMMON_OUTPUT_H
#define TD_COMMON_OUTPUT_H

#include <stdbool.h>
#include <stdio.h>

/* How to know a file of one kind by what it holds. */
typedef struct cli_output_kind {
    const char *flag;
    const char *noun;    /* for "which is not ..." */
    const char *opening; /* the file starts with this */
    const char *mark;    /* and has this in its first 64 KiB */
    bool is_one_line;
} cli_output_kind;

/* Opens the file without emptying it, so that a wrong path is found before the work and costs
 * nothing. "-" is stdout. NULL after saying why. */
FILE *cli_output_open(const cli_output_kind *kind, const char *path);

/* Call it before writing. It empties the file, unless stdout or stderr goes there too: then what
 * is written follows what they wrote. False after saying why and closing the file. */
bool cli_output_begin(FILE *file, const char *path);

/* False, after saying why, unless everything was written. */
bool cli_output_close(FILE *file, const char *path);

/* For a flag whose file is written by name: false, after saying why, if stdout or stderr is
 * redirected to it. `path` may be NULL. */
bool cli_output_check_unshared(const char *flag, const char *path);

/* False, after saying why, if two flags name one regular file that exists. Paths may be NULL. */
bool cli_output_check_apart(const char *flag, const char *path, const char *other_flag,
                            const char *other_path);

#endif
