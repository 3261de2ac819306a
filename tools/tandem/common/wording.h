/* The library's messages name the fields and calls of its API. The command's users know flags. */
#ifndef TD_COMMON_WORDING_H
#define TD_COMMON_WORDING_H

#include "tandem/status.h"

/* Rewrites the message in place; it only gets shorter. */
void cli_name_flags(char *message);

typedef struct cli_wording {
    char text[sizeof(tandem_error)];
} cli_wording;

/* The same, on a copy. */
cli_wording cli_with_flags(const char *message);

#endif
