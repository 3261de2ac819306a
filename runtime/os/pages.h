/* Large zeroed regions from the kernel, committed as they are touched. */
#ifndef TD_OS_PAGES_H
#define TD_OS_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* NULL on failure. Ask for `huge` pages only for memory that is filled from a few fronts: they
 * commit 2 MiB at a touch. */
void *td_pages_map(size_t bytes, bool huge);
void td_pages_unmap(void *memory, size_t bytes);

/* Changes that choice for the whole system pages in a range. */
void td_pages_advise_huge(void *memory, size_t bytes, bool huge);

/* Gives back the memory of the whole system pages in the range, which then read as zero. */
void td_pages_discard(void *memory, size_t bytes);

#endif
