/* The public structs that start with their size. */
#ifndef TD_BASE_SIZED_H
#define TD_BASE_SIZED_H

#include <stddef.h>

#include "base/error.h"

/* Copies one from a caller, who may have been built against an older or a newer header. A NULL
 * `from` gives zeros. `name` is the struct's, for messages. */
tandem_status td_copy_sized(void *to, size_t size, const void *from, const char *name,
                            tandem_error *err);

#endif
