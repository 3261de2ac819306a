/* The kept prefixes in the order of their keys. The text that has most in common with a wanted one
 * is then its neighbour, so a look-up bisects, and the index can be as large as memory allows. */
#ifndef TD_KV_SORTED_H
#define TD_KV_SORTED_H

#include "kv/prefix.h"

/* False without memory. A prefix's length may change only while it is out, and putting it back
 * cannot fail. */
bool td_sorted_add(td_prefix_index *index, td_prefix *prefix);
void td_sorted_remove(td_prefix_index *index, const td_prefix *prefix);

/* Each is NULL if there is none. */
typedef struct td_neighbours {
    td_prefix *before; /* or equal */
    td_prefix *after;
} td_neighbours;

td_neighbours td_sorted_around(const td_prefix_index *index, td_text text);

#endif
