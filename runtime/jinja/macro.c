#include "jinja/eval.h"

jinja_value jinja_macro_define(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_macro *macro = JINJA_NEW(r, jinja_macro);
    *macro = (jinja_macro){node, jinja_scope_keep(scope)};
    return (jinja_value){.kind = JINJA_MACRO, .macro = macro};
}

static void set_special(jinja_run *r, jinja_scope *scope, const char *name, jinja_value value)
{
    jinja_scope_set(r, scope, jinja_text(r, jinja_literal(name)), value);
}

/* Whether one of the parameters from `first` on has that name. */
static bool is_parameter(jinja_run *r, const jinja_node *first, jinja_value name)
{
    while (first && !jinja_equal(r, first->value, name))
        first = first->next;
    return first != NULL;
}

/* `unfilled` is the first parameter that no positional argument took. */
static void take_named(jinja_run *r, jinja_scope *scope, const jinja_node *macro,
                       const jinja_node *unfilled, const jinja_dict *named)
{
    jinja_dict rest = {0};
    for (size_t i = 0; i < named->keys.count; i++) {
        jinja_value name = named->keys.items[i];
        if (is_parameter(r, unfilled, name) ||
            ((macro->takes & JINJA_TAKES_CALLER) && jinja_string_is(name.string, "caller")))
            jinja_scope_set(r, scope, name, named->values.items[i]);
        else if (macro->takes & JINJA_TAKES_KWARGS)
            jinja_dict_set(r, &rest, name, named->values.items[i]);
        else
            jinja_fail(r, "the macro \"%.*s\" takes no argument \"%.*s\", or has it twice",
                       JINJA_QUOTE(macro->value.string), JINJA_QUOTE(name.string));
    }
    if (macro->takes & JINJA_TAKES_KWARGS)
        set_special(r, scope, "kwargs", jinja_mapping(r, JINJA_DICT, rest));
}

jinja_value jinja_macro_call(jinja_run *r, const jinja_macro *macro, const jinja_args *args)
{
    const jinja_node *node = macro->node, *unfilled = node->items;
    jinja_scope *scope = jinja_scope_open(r, macro->scope);
    jinja_list rest = {0};
    if (node->takes & JINJA_TAKES_CALLER)
        set_special(r, scope, "caller", jinja_undefined(JINJA_ABSENT, NULL));
    for (size_t i = 0; i < args->positional.count; i++) {
        if (unfilled)
            jinja_scope_set(r, scope, unfilled->value, args->positional.items[i]);
        else
            jinja_push(r, &rest, args->positional.items[i]);
        unfilled = unfilled ? unfilled->next : NULL;
    }
    if (node->takes & JINJA_TAKES_VARARGS)
        set_special(r, scope, "varargs", jinja_sequence(r, JINJA_TUPLE, rest));
    else if (rest.count)
        jinja_fail(r, "too many arguments for the macro \"%.*s\"", JINJA_QUOTE(node->value.string));

    /* A default sees every parameter, given or not, in place of an outer variable. */
    for (const jinja_node *p = unfilled; p; p = p->next)
        jinja_scope_set(r, scope, p->value, jinja_undefined(JINJA_ABSENT, p->value.string));
    take_named(r, scope, node, unfilled, &args->named);
    for (const jinja_node *p = unfilled; p; p = p->next) {
        if (p->operand && jinja_dict_get(r, &args->named, p->value).kind == JINJA_ABSENT)
            jinja_scope_set(r, scope, p->value, jinja_eval(r, scope, p->operand));
    }
    jinja_value text = jinja_capture(r, scope, node->body);
    jinja_scope_close(r, scope);
    return text;
}
