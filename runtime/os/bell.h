/* A descriptor that is readable while a flag is set. Not thread-safe. */
#ifndef TD_OS_BELL_H
#define TD_OS_BELL_H

#include <stdbool.h>

#include "base/error.h"

/* Zero is one without a descriptor, which costs no system calls. */
typedef struct td_bell {
    int descriptor;
    bool is_open, is_set;
} td_bell;

/* Does nothing if it is open. */
tandem_status td_bell_open(td_bell *bell, tandem_error *err);
void td_bell_set(td_bell *bell, bool is_set);
void td_bell_close(td_bell *bell);

#endif
