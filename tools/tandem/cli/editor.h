/* Reading messages from the terminal on stdin, with libedit. It writes to stderr. */
#ifndef TD_CLI_EDITOR_H
#define TD_CLI_EDITOR_H

#include "common/input.h"

typedef struct cli_editor cli_editor;

/* Signals must be caught while it is open; see signals.h. */
cli_editor *cli_editor_open(void);
void cli_editor_close(cli_editor *editor);

typedef enum cli_typed {
    CLI_TYPED_MESSAGE,
    CLI_TYPED_INTERRUPT, /* Ctrl-C */
    CLI_TYPED_END,       /* Ctrl-D, a closed terminal or a signal to quit */
} cli_typed;

/* A message is a line, or several if they are pasted or end with a backslash. It is UTF-8 without
 * its last newline, and the caller frees it whatever the result. */
cli_typed cli_editor_read(cli_editor *editor, cli_text *out);

#endif
