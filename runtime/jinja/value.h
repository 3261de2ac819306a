/* Python's values, as far as a template can meet them. Only lists, namespaces, generators, loops
 * and cyclers ever change. */
#ifndef TD_JINJA_VALUE_H
#define TD_JINJA_VALUE_H

#include "jinja/string.h"

typedef enum jinja_kind {
    JINJA_ABSENT, /* an argument that was not given, or a key that was not found */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_VIEW, /* a dict's keys, values or items */
    JINJA_RANGE,
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_GENERATOR, /* lazy, true even if empty, and used up by one pass */
    JINJA_LOOP,
    JINJA_CYCLER,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef enum jinja_flavour {
    JINJA_PLAIN,
    JINJA_MARKUP, /* a string from |safe or |escape, which escapes what is added to it */
    JINJA_GROUP,  /* a tuple from |groupby, whose two items have names */
    JINJA_KEYS,
    JINJA_VALUES,
    JINJA_ITEMS,
    JINJA_FORBIDDEN, /* undefined because the sandbox hides it */
} jinja_flavour;

typedef struct jinja_value {
    uint8_t kind, flavour;
    uint8_t owner; /* of an undefined value: the kind that lacked it; absent for a variable */
    union {
        int64_t integer; /* also a bool */
        double real;
        jinja_string *string;    /* also the name of an undefined value, or NULL */
        struct jinja_list *list; /* also a tuple or a view */
        struct jinja_range *range;
        struct jinja_dict *dict;         /* also a namespace */
        struct jinja_iterator *iterator; /* a generator or a cycler */
        struct jinja_loop *loop;
        struct jinja_macro *macro;
        struct jinja_function *function;
    };
} jinja_value;

/* Zero is the empty one. Lists share items as strings share bytes. */
typedef struct jinja_list {
    jinja_value *items;
    size_t count, spare;
} jinja_list;

/* In the order of insertion. */
typedef struct jinja_dict {
    jinja_list keys, values;
} jinja_dict;

typedef struct jinja_range {
    int64_t start, stop, step;
    size_t count;
} jinja_range;

#define JINJA_NONE_VALUE ((jinja_value){.kind = JINJA_NONE})

jinja_value jinja_bool(bool truth);
jinja_value jinja_int(int64_t integer);
jinja_value jinja_float(double real);
jinja_value jinja_undefined(jinja_kind owner, jinja_string *name);
jinja_value jinja_text(jinja_run *r, jinja_string string);
jinja_value jinja_sequence(jinja_run *r, jinja_kind kind, jinja_list list);
jinja_value jinja_pair(jinja_run *r, jinja_value first, jinja_value second);
jinja_value jinja_mapping(jinja_run *r, jinja_kind kind, jinja_dict dict);

/* A string that is markup if `model` is. */
jinja_value jinja_text_like(jinja_run *r, jinja_value model, jinja_string string);

void jinja_push(jinja_run *r, jinja_list *list, jinja_value item);
void jinja_push_all(jinja_run *r, jinja_list *list, const jinja_list *items);

/* Absent if the key is not there. */
jinja_value jinja_dict_get(jinja_run *r, const jinja_dict *dict, jinja_value key);
void jinja_dict_set(jinja_run *r, jinja_dict *dict, jinja_value key, jinja_value value);
void jinja_namespace_set(jinja_run *r, jinja_dict *space, jinja_value name, jinja_value value);
jinja_value jinja_dict_view(jinja_run *r, const jinja_dict *dict, jinja_flavour flavour);

/* Such as "a list", for messages. */
const char *jinja_kind_name(jinja_kind kind);

bool jinja_is_whole(jinja_value value); /* an int or a bool */
bool jinja_is_number(jinja_value value);
bool jinja_is_given(jinja_value value); /* neither absent nor none */
bool jinja_truth(jinja_value value);

/* False if it has no length. */
bool jinja_length(jinja_run *r, jinja_value value, size_t *out);

bool jinja_equal(jinja_run *r, jinja_value a, jinja_value b);

/* These fail unless the value is what they ask for. */
void jinja_need_defined(jinja_run *r, jinja_value value);
void jinja_need_hashable(jinja_run *r, jinja_value value);
jinja_string *jinja_need_string(jinja_run *r, jinja_value value);
int64_t jinja_need_int(jinja_run *r, jinja_value value);
double jinja_need_number(jinja_run *r, jinja_value value);
_Noreturn void jinja_fail_kind(jinja_run *r, jinja_value value, const char *wanted);

/* The same, with a default for an absent one. */
int64_t jinja_int_or(jinja_run *r, jinja_value value, int64_t fallback);

/* Towards zero. */
int64_t jinja_truncate(jinja_run *r, double real);
_Noreturn void jinja_fail_overflow(jinja_run *r);

#endif
