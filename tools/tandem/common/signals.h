/* Ctrl-C, SIGTERM and SIGHUP, for a command that has work to finish first. */
#ifndef TD_COMMON_SIGNALS_H
#define TD_COMMON_SIGNALS_H

#include <stdbool.h>

/* Until it is called with false, they only leave a note. */
void cli_catch_signals(bool catches);

/* Whether there was a Ctrl-C since the last call. */
bool cli_take_interrupt(void);

/* Whether there was a SIGTERM or a SIGHUP. */
bool cli_must_quit(void);

#endif
