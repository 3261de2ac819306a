/* Values from JSON, and to it. */
#ifndef TD_JINJA_JSON_H
#define TD_JINJA_JSON_H

#include "jinja/builtin.h"

/* Borrows the strings. NULL gives none. `own_words` is as in td_jinja_input. */
jinja_value jinja_from_json(jinja_run *r, const json_t *json, bool is_foreign,
                            const char *const *own_words);

/* The filter: Python's json.dumps(), with ensure_ascii, indent, separators and sort_keys. Jansson
 * writes numbers and separators differently, and would lose the marks. */
jinja_builtin_fn jinja_to_json;

#endif
