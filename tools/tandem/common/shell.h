/* Commands that are printed for a user to paste. */
#ifndef TD_COMMON_SHELL_H
#define TD_COMMON_SHELL_H

#include "common/input.h"

/* Appends `before` as it is, and then `word` as one word of a POSIX shell, in quotes if it needs
 * them. If `word` is NULL, it appends nothing. */
void cli_shell_append(cli_text *command, const char *before, const char *word);

#endif
