/* Python's two ways to fill a format: the % operator and str.format(). */
#ifndef TD_JINJA_FORMAT_H
#define TD_JINJA_FORMAT_H

#include "jinja/builtin.h"

jinja_value jinja_format_percent(jinja_run *r, jinja_value format, jinja_value values);
jinja_builtin_fn jinja_format_braces;

#endif
