/* A reply, for a person to read while it arrives. */
#ifndef TD_CLI_SHOW_H
#define TD_CLI_SHOW_H

#include <stdio.h>

#include "tandem/tandem.h"

/* A terminal would obey the control characters in a reply, so it is not given them. */
void cli_show_text(FILE *to, const char *text, size_t size);

/* The same to stderr, dimmed unless NO_COLOR is set. */
void cli_show_dimmed(const char *text, size_t size);

/* Writes the event's reasoning to stderr, dimmed, and ends it with a blank line once the answer
 * starts or the reply ends. *is_open, false at first, says whether that line is still due. */
void cli_show_reasoning(const tandem_event *event, bool *is_open);

#endif
