/* What may follow "is". */
#include "jinja/builtin.h"
#include "jinja/operators.h"
#include "jinja/unicode.h"

#define KIND(name) (1 << JINJA_##name)
#define SEQUENCES \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

/* The variant has a bit for each kind that passes. */
static jinja_value has_kind(jinja_run *r, const jinja_call *call)
{
    (void)r;
    return jinja_bool((call->variant & (1 << call->self.kind)) != 0);
}

static jinja_value is_boolean(jinja_run *r, const jinja_call *call)
{
    (void)r;
    return jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value is_escaped(jinja_run *r, const jinja_call *call)
{
    (void)r;
    return jinja_bool(call->self.flavour == JINJA_MARKUP);
}

static jinja_value is_same(jinja_run *r, const jinja_call *call)
{
    (void)r;
    jinja_value a = call->self, b = call->arg[0];
    return jinja_bool(a.kind == b.kind && a.kind != JINJA_UNDEFINED && a.integer == b.integer);
}

static jinja_value compares(jinja_run *r, const jinja_call *call)
{
    return jinja_bool(jinja_compare(r, (jinja_operator)call->variant, call->self, call->arg[0]));
}

static jinja_value has_remainder(jinja_run *r, const jinja_call *call)
{
    jinja_value divisor = call->arg[0].kind ? call->arg[0] : jinja_int(2);
    return jinja_bool(jinja_equal(r, jinja_operate(r, JINJA_MODULO, call->self, divisor),
                                  jinja_int(call->variant)));
}

static jinja_value names_filter(jinja_run *r, const jinja_call *call)
{
    jinja_need_hashable(r, call->self);
    return jinja_bool(call->self.kind == JINJA_STRING && jinja_filter_find(call->self.string));
}

static jinja_value names_test(jinja_run *r, const jinja_call *call)
{
    jinja_need_hashable(r, call->self);
    return jinja_bool(call->self.kind == JINJA_STRING &&
                      jinja_builtin_find(jinja_tests, call->self.string));
}

const jinja_builtin jinja_tests[] = {
    {"defined", has_kind, "", ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", KIND(UNDEFINED)},
    {"none", has_kind, "", KIND(NONE)},
    {"boolean", has_kind, "", KIND(BOOL)},
    {"integer", has_kind, "", KIND(INT)},
    {"float", has_kind, "", KIND(FLOAT)},
    {"number", has_kind, "", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", has_kind, "", KIND(STRING)},
    {"mapping", has_kind, "", KIND(DICT)},
    {"sequence", has_kind, "", SEQUENCES},
    {"iterable", has_kind, "", SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", has_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"escaped", is_escaped, "", 0},
    {"sameas", is_same, "other", 0},
    {"lower", jinja_string_has_case, "", JINJA_LOWER},
    {"upper", jinja_string_has_case, "", JINJA_UPPER},
    {"odd", has_remainder, "", 1},
    {"even", has_remainder, "", 0},
    {"divisibleby", has_remainder, "num", 0},
    {"filter", names_filter, "", 0},
    {"test", names_test, "", 0},
    {"in", compares, "seq", JINJA_IN},
    {"==", compares, "other", JINJA_EQ},
    {"eq", compares, "other", JINJA_EQ},
    {"equalto", compares, "other", JINJA_EQ},
    {"!=", compares, "other", JINJA_NE},
    {"ne", compares, "other", JINJA_NE},
    {"<", compares, "other", JINJA_LT},
    {"lt", compares, "other", JINJA_LT},
    {"lessthan", compares, "other", JINJA_LT},
    {"<=", compares, "other", JINJA_LE},
    {"le", compares, "other", JINJA_LE},
    {">", compares, "other", JINJA_GT},
    {"gt", compares, "other", JINJA_GT},
    {"greaterthan", compares, "other", JINJA_GT},
    {">=", compares, "other", JINJA_GE},
    {"ge", compares, "other", JINJA_GE},
    {0},
};
