/* Attributes, items and slices. What is not there is undefined; asking an undefined value fails. */
#ifndef TD_JINJA_ACCESS_H
#define TD_JINJA_ACCESS_H

#include "jinja/value.h"

/* value.name: an attribute, or else an item. */
jinja_value jinja_dot(jinja_run *r, jinja_value value, jinja_value name);

/* value[key]: an item, or else an attribute. */
jinja_value jinja_subscript(jinja_run *r, jinja_value value, jinja_value key);

/* Only an attribute. */
jinja_value jinja_attribute(jinja_run *r, jinja_value value, jinja_value name);

/* value[start:stop:step], of which any may be none. */
jinja_value jinja_slice(jinja_run *r, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step);

/* A slice's bound, counted from the end if it is negative, and kept from `low` to `high`. */
int64_t jinja_bound(jinja_run *r, jinja_value bound, int64_t fallback, size_t length, int64_t low,
                    int64_t high);

#endif
