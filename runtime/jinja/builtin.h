/* Filters, tests, methods and global functions: their tables, and how they are called. */
#ifndef TD_JINJA_BUILTIN_H
#define TD_JINJA_BUILTIN_H

#include "jinja/value.h"

/* Lives only as long as the call. */
typedef struct jinja_args {
    jinja_list positional;
    jinja_dict named;
} jinja_args;

#define JINJA_MAX_PARAMETERS 4

typedef struct jinja_call {
    jinja_value self;                      /* what is filtered or tested, or has the method */
    jinja_value arg[JINJA_MAX_PARAMETERS]; /* in the order of the parameters */
    const jinja_args *all;                 /* for "*" */
    int variant;
} jinja_call;

typedef jinja_value jinja_builtin_fn(jinja_run *r, const jinja_call *call);

/* A table of these ends with {0}. */
typedef struct jinja_builtin {
    const char *name;
    jinja_builtin_fn *fn;   /* NULL for a method that the sandbox hides */
    const char *parameters; /* such as "old new count?", where ? is optional; "*" takes anything */
    int variant;            /* lets one function serve several rows */
} jinja_builtin;

typedef struct jinja_function {
    const jinja_builtin *builtin;
    jinja_value self;
} jinja_function;

extern const jinja_builtin jinja_list_filters[], jinja_text_filters[], jinja_value_filters[],
    jinja_tests[], jinja_globals[], jinja_string_methods[], jinja_list_methods[],
    jinja_dict_methods[], jinja_cycler_methods[], jinja_loop_methods[];

/* NULL if there is none. */
const jinja_builtin *jinja_builtin_find(const jinja_builtin *table, const jinja_string *name);
const jinja_builtin *jinja_filter_find(const jinja_string *name);

/* These fail if there is none. */
const jinja_builtin *jinja_need_filter(jinja_run *r, const jinja_string *name);
const jinja_builtin *jinja_need_test(jinja_run *r, const jinja_string *name);

jinja_value jinja_bind(jinja_run *r, const jinja_builtin *builtin, jinja_value self);
jinja_value jinja_builtin_call(jinja_run *r, const jinja_builtin *builtin, jinja_value self,
                               const jinja_args *args);

/* Absent if no argument has that name. */
jinja_value jinja_named_arg(jinja_run *r, const jinja_args *args, const char *name);

/* Methods of strings that filters and tests build on. */
jinja_builtin_fn jinja_string_case, jinja_string_has_case, jinja_string_justify, jinja_string_lines,
    jinja_string_replace, jinja_string_split, jinja_string_strip, jinja_string_partition;

#endif
