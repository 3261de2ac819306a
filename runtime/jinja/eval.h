/* Running a parsed template: expressions in eval.c, statements in execute.c, macros in macro.c. */
#ifndef TD_JINJA_EVAL_H
#define TD_JINJA_EVAL_H

#include "jinja/loop.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"

jinja_value jinja_eval(jinja_run *r, jinja_scope *scope, const jinja_node *node);

/* `caller` is the macro of a call block, or NULL. */
jinja_value jinja_eval_call(jinja_run *r, jinja_scope *scope, const jinja_node *node,
                            const jinja_node *caller);

/* What a list of statements writes. */
jinja_value jinja_capture(jinja_run *r, jinja_scope *scope, const jinja_node *body);

/* What a recursive loop writes for other items. */
jinja_value jinja_loop_call(jinja_run *r, const jinja_loop *loop, const jinja_args *args);

typedef struct jinja_macro {
    const jinja_node *node;
    jinja_scope *scope; /* where it was defined */
} jinja_macro;

jinja_value jinja_macro_define(jinja_run *r, jinja_scope *scope, const jinja_node *node);
jinja_value jinja_macro_call(jinja_run *r, const jinja_macro *macro, const jinja_args *args);

#endif
