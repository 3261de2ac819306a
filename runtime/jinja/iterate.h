/* Going through the items of a value. */
#ifndef TD_JINJA_ITERATE_H
#define TD_JINJA_ITERATE_H

#include "jinja/value.h"

typedef struct jinja_iterator jinja_iterator;

/* Absent at the end. */
typedef jinja_value jinja_next_fn(jinja_run *r, jinja_iterator *it);

struct jinja_iterator {
    jinja_next_fn *next;
    jinja_value source;
    size_t at;
    jinja_iterator *inner; /* over the source, for a generator that has started */
    void *state;
};

bool jinja_is_iterable(jinja_value value);
jinja_iterator *jinja_iterate(jinja_run *r, jinja_value value);

/* False at the end. */
bool jinja_next(jinja_run *r, jinja_iterator *it, jinja_value *out);

jinja_value jinja_generator(jinja_run *r, jinja_next_fn *next, jinja_value source, void *state);
jinja_value jinja_generator_over(jinja_run *r, jinja_list list);

/* For a generator's `next`: the next item of its source. */
bool jinja_next_inner(jinja_run *r, jinja_iterator *it, jinja_value *out);

/* All the items, with no spare room. */
jinja_list jinja_items(jinja_run *r, jinja_value value);

/* A dict's keys and values, or the two sides of any pairs, whose keys may repeat. Only to read. */
jinja_dict jinja_pairs(jinja_run *r, jinja_value value);

jinja_value jinja_range_item(const jinja_range *range, size_t index);

#endif
