/* Variables. Each pass of a loop and each call of a macro has a scope of its own; `if` has none. */
#ifndef TD_JINJA_SCOPE_H
#define TD_JINJA_SCOPE_H

#include "jinja/value.h"

typedef struct jinja_scope jinja_scope;

struct jinja_scope {
    jinja_scope *outer;
    jinja_dict variables;
    bool is_kept;
};

/* Closed scopes are used again, so that a pass of a loop costs no memory. */
jinja_scope *jinja_scope_open(jinja_run *r, jinja_scope *outer);
void jinja_scope_close(jinja_run *r, jinja_scope *scope);

/* For a scope that a value refers to: closing it, or those around it, then does nothing. */
jinja_scope *jinja_scope_keep(jinja_scope *scope);

/* A variable, a global function, or undefined. */
jinja_value jinja_scope_get(jinja_run *r, const jinja_scope *scope, jinja_value name);
void jinja_scope_set(jinja_run *r, jinja_scope *scope, jinja_value name, jinja_value value);

#endif
