/* Python's sorted(). qsort() is not stable, and a comparison that fails could not jump out
 * of it. */
#ifndef TD_JINJA_SORT_H
#define TD_JINJA_SORT_H

#include "jinja/value.h"

/* The items in the order of their keys. Equal ones keep their order, also when descending. */
jinja_list jinja_sort(jinja_run *r, jinja_list items, jinja_list keys, bool descends);

#endif
