/* Values as text: Python's str() and repr(), and HTML escaping. */
#ifndef TD_JINJA_PRINT_H
#define TD_JINJA_PRINT_H

#include "jinja/value.h"

void jinja_add_str(jinja_run *r, jinja_string *to, jinja_value value);
void jinja_add_repr(jinja_run *r, jinja_string *to, jinja_value value);

/* A string is returned as it is. */
jinja_value jinja_str(jinja_run *r, jinja_value value);

/* Markup, which is returned as it is. */
jinja_value jinja_escape(jinja_run *r, jinja_value value);

#endif
