#include "jinja/scope.h"

#include "jinja/builtin.h"

jinja_scope *jinja_scope_open(jinja_run *r, jinja_scope *outer)
{
    jinja_scope *scope = r->spare_scopes ? r->spare_scopes : JINJA_NEW(r, jinja_scope);
    r->spare_scopes = scope->outer;
    scope->outer = outer;
    return scope;
}

static void empty(jinja_list *list)
{
    list->spare += list->count;
    list->count = 0;
}

void jinja_scope_close(jinja_run *r, jinja_scope *scope)
{
    if (scope->is_kept)
        return;
    empty(&scope->variables.keys);
    empty(&scope->variables.values);
    scope->outer = r->spare_scopes;
    r->spare_scopes = scope;
}

jinja_scope *jinja_scope_keep(jinja_scope *scope)
{
    for (jinja_scope *s = scope; s && !s->is_kept; s = s->outer)
        s->is_kept = true;
    return scope;
}

jinja_value jinja_scope_get(jinja_run *r, const jinja_scope *scope, jinja_value name)
{
    for (; scope; scope = scope->outer) {
        jinja_spend(r, 1);
        jinja_value value = jinja_dict_get(r, &scope->variables, name);
        if (value.kind != JINJA_ABSENT)
            return value;
    }
    const jinja_builtin *global = jinja_builtin_find(jinja_globals, name.string);
    return global ? jinja_bind(r, global, JINJA_NONE_VALUE)
                  : jinja_undefined(JINJA_ABSENT, name.string);
}

void jinja_scope_set(jinja_run *r, jinja_scope *scope, jinja_value name, jinja_value value)
{
    jinja_dict_set(r, &scope->variables, name, value);
}
