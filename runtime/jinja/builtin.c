#include "jinja/builtin.h"

#include <assert.h>
#include <string.h>

const jinja_builtin *jinja_builtin_find(const jinja_builtin *table, const jinja_string *name)
{
    while (table->name && !jinja_string_is(name, table->name))
        table++;
    return table->name ? table : NULL;
}

const jinja_builtin *jinja_filter_find(const jinja_string *name)
{
    const jinja_builtin *filter = jinja_builtin_find(jinja_value_filters, name);
    filter = filter ? filter : jinja_builtin_find(jinja_text_filters, name);
    return filter ? filter : jinja_builtin_find(jinja_list_filters, name);
}

const jinja_builtin *jinja_need_filter(jinja_run *r, const jinja_string *name)
{
    jinja_spend(r, 8);
    const jinja_builtin *filter = jinja_filter_find(name);
    if (!filter)
        jinja_fail(r, "the filter \"%.*s\" is not supported", JINJA_QUOTE(name));
    return filter;
}

const jinja_builtin *jinja_need_test(jinja_run *r, const jinja_string *name)
{
    jinja_spend(r, 4);
    const jinja_builtin *test = jinja_builtin_find(jinja_tests, name);
    if (!test)
        jinja_fail(r, "the test \"%.*s\" is not supported", JINJA_QUOTE(name));
    return test;
}

jinja_value jinja_bind(jinja_run *r, const jinja_builtin *builtin, jinja_value self)
{
    jinja_function *function = JINJA_NEW(r, jinja_function);
    *function = (jinja_function){builtin, self};
    return (jinja_value){.kind = JINJA_FUNCTION, .function = function};
}

static jinja_value find_named(jinja_run *r, const jinja_args *args, jinja_string name)
{
    return jinja_dict_get(r, &args->named, (jinja_value){.kind = JINJA_STRING, .string = &name});
}

jinja_value jinja_named_arg(jinja_run *r, const jinja_args *args, const char *name)
{
    return find_named(r, args, jinja_literal(name));
}

static void match_parameters(jinja_run *r, const jinja_builtin *builtin, jinja_call *call)
{
    const jinja_list *positional = &call->all->positional;
    size_t used = 0, i = 0;
    for (const char *at = builtin->parameters; *at; at += strspn(at, "? "), i++) {
        assert(i < JINJA_MAX_PARAMETERS);
        jinja_string name = jinja_string_of(at, strcspn(at, "? "));
        at += name.size;
        call->arg[i] =
            i < positional->count ? positional->items[i] : find_named(r, call->all, name);
        used += call->arg[i].kind != JINJA_ABSENT;
        if (call->arg[i].kind == JINJA_ABSENT && *at != '?')
            jinja_fail(r, "%s needs the argument \"%.*s\"", builtin->name, JINJA_QUOTE(&name));
    }
    if (used < positional->count + call->all->named.keys.count)
        jinja_fail(r, "too many, repeated or unknown arguments for %s(%s)", builtin->name,
                   builtin->parameters);
}

jinja_value jinja_builtin_call(jinja_run *r, const jinja_builtin *builtin, jinja_value self,
                               const jinja_args *args)
{
    jinja_call call = {.self = self, .all = args, .variant = builtin->variant};
    if (builtin->parameters[0] != '*')
        match_parameters(r, builtin, &call);
    jinja_enter(r);
    jinja_value result = builtin->fn(r, &call);
    jinja_leave(r);
    return result;
}
