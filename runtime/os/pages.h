/* Large zeroed regions from the kernel, committed as they are touched. */
#ifndef TD_OS_PAGES_H
#define TD_OS_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* NULL on failure. Ask for `huge` pages only for memory that is filled from a few fronts: they
 * commit 2 MiB at a touch. */
void *td_pages_map(size_t bytes, bool huge);
void td_pages_unmap(void *memory, size_t bytes);

#endif
