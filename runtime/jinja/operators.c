#include "jinja/operators.h"

#include <math.h>

#include "jinja/format.h"
#include "jinja/iterate.h"
#include "jinja/print.h"

const char *jinja_operator_name(jinja_operator op)
{
    static const char *const names[JINJA_OPERATOR_COUNT] = {
        "==", "!=", "<", "<=", ">", ">=", "in", "not in", "+", "-", "~", "*", "/", "//", "%", "**"};
    return names[op];
}

_Noreturn static void fail_operands(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b)
{
    jinja_need_defined(r, a);
    jinja_need_defined(r, b);
    jinja_fail(r, "\"%s\" does not apply to %s and %s", jinja_operator_name(op),
               jinja_kind_name(a.kind), jinja_kind_name(b.kind));
}

static bool is_sequence(jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static bool contains(jinja_run *r, jinja_value whole, jinja_value item)
{
    if (whole.kind == JINJA_STRING)
        return jinja_find(r, whole.string, jinja_need_string(r, item), 0) != JINJA_NOWHERE;
    if (whole.kind == JINJA_DICT || whole.flavour == JINJA_KEYS)
        jinja_need_hashable(r, item);
    if (whole.kind == JINJA_DICT)
        return jinja_dict_get(r, whole.dict, item).kind != JINJA_ABSENT;
    if (!jinja_is_iterable(whole))
        fail_operands(r, JINJA_IN, item, whole);
    jinja_iterator *it = jinja_iterate(r, whole);
    for (jinja_value candidate; jinja_next(r, it, &candidate);) {
        if (jinja_equal(r, candidate, item))
            return true;
    }
    return false;
}

/* -1, 0 or 1; NaN if a number is. */
static double order(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b)
{
    jinja_spend(r, 1);
    if (jinja_is_whole(a) && jinja_is_whole(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (jinja_is_number(a) && jinja_is_number(b)) {
        double x = jinja_need_number(r, a), y = jinja_need_number(r, b);
        return isunordered(x, y) ? (double)NAN : (x > y) - (x < y);
    }
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING) {
        jinja_spend_bytes(r, TD_MIN(a.string->size, b.string->size));
        return jinja_string_compare(a.string, b.string);
    }
    if (!is_sequence(a) || a.kind != b.kind)
        fail_operands(r, op, a, b);
    size_t i = 0, common = TD_MIN(a.list->count, b.list->count);
    while (i < common && jinja_equal(r, a.list->items[i], b.list->items[i]))
        i++;
    jinja_enter(r);
    double result = i < common ? order(r, op, a.list->items[i], b.list->items[i])
                               : (a.list->count > common) - (b.list->count > common);
    jinja_leave(r);
    return result;
}

bool jinja_compare(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b)
{
    if (op == JINJA_EQ || op == JINJA_NE)
        return jinja_equal(r, a, b) == (op == JINJA_EQ);
    if (op == JINJA_IN || op == JINJA_NOT_IN)
        return contains(r, b, a) == (op == JINJA_IN);
    double sign = order(r, op, a, b);
    return op == JINJA_LT   ? sign < 0
           : op == JINJA_LE ? sign <= 0
           : op == JINJA_GT ? sign > 0
                            : sign >= 0;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out)
{
    for (*out = 1; exponent > 0; exponent >>= 1) {
        if (((exponent & 1) && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    }
    return false;
}

static int64_t operate_on_ints(jinja_run *r, jinja_operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflows = false;
    if (op == JINJA_ADD)
        overflows = __builtin_add_overflow(a, b, &result);
    else if (op == JINJA_SUBTRACT)
        overflows = __builtin_sub_overflow(a, b, &result);
    else if (op == JINJA_MULTIPLY)
        overflows = __builtin_mul_overflow(a, b, &result);
    else if (op == JINJA_POWER)
        overflows = power_overflows(a, b, &result);
    else if (b == 0)
        jinja_fail(r, "division by zero");
    else if (b == -1) /* where C's division may trap */
        overflows = op == JINJA_FLOOR_DIVIDE && __builtin_sub_overflow(0, a, &result);
    else if (a % b != 0 && (a < 0) != (b < 0))
        result = op == JINJA_MODULO ? a % b + b : a / b - 1;
    else
        result = op == JINJA_MODULO ? a % b : a / b;
    if (overflows)
        jinja_fail_overflow(r);
    return result;
}

static double operate_on_floats(jinja_run *r, jinja_operator op, double a, double b)
{
    if (op == JINJA_ADD || op == JINJA_SUBTRACT || op == JINJA_MULTIPLY)
        return op == JINJA_ADD ? a + b : op == JINJA_SUBTRACT ? a - b : a * b;
    if (op == JINJA_POWER) {
        if (!isfinite(pow(a, b)) && isfinite(a) && isfinite(b))
            jinja_fail(r, "%g to the power of %g is not a finite real number", a, b);
        return pow(a, b);
    }
    if (b == 0)
        jinja_fail(r, "division by zero");
    if (op == JINJA_DIVIDE)
        return a / b;
    jinja_spend(r, 16); /* fmod() is slow where the exponents differ much */
    double rest = fmod(a, b), quotient = round((a - rest) / b);
    if (rest != 0 && (rest < 0) != (b < 0)) {
        rest += b;
        quotient--;
    }
    if (op == JINJA_MODULO)
        return copysign(rest, b);
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

static jinja_value join_strings(jinja_run *r, jinja_value a, jinja_value b)
{
    if (a.flavour == JINJA_MARKUP || b.flavour == JINJA_MARKUP) {
        a = jinja_escape(r, a);
        b = jinja_escape(r, b);
    }
    jinja_string joined = jinja_extend(a.string);
    jinja_add(r, &joined, b.string);
    return jinja_text_like(r, a, joined);
}

static jinja_value repeat(jinja_run *r, jinja_value value, int64_t count)
{
    if (value.kind == JINJA_STRING) {
        jinja_string text = {0};
        jinja_add_copies(r, &text, value.string, count);
        return jinja_text_like(r, value, text);
    }
    jinja_list list = {0};
    for (int64_t i = 0; value.list->count && i < count; i++)
        jinja_push_all(r, &list, value.list);
    return jinja_sequence(r, value.kind, list);
}

jinja_value jinja_operate(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b)
{
    if (op == JINJA_CONCAT) {
        a = jinja_str(r, a);
        b = jinja_str(r, b);
        a.flavour = b.flavour = JINJA_PLAIN;
        return join_strings(r, a, b);
    }
    if (jinja_is_whole(a) && jinja_is_whole(b) && op != JINJA_DIVIDE &&
        (op != JINJA_POWER || b.integer >= 0))
        return jinja_int(operate_on_ints(r, op, a.integer, b.integer));
    if (jinja_is_number(a) && jinja_is_number(b))
        return jinja_float(
            operate_on_floats(r, op, jinja_need_number(r, a), jinja_need_number(r, b)));
    if (op == JINJA_ADD && a.kind == JINJA_STRING && b.kind == JINJA_STRING)
        return join_strings(r, a, b);
    if (op == JINJA_ADD && is_sequence(a) && a.kind == b.kind) {
        jinja_list joined = *a.list;
        a.list->spare = 0;
        jinja_push_all(r, &joined, b.list);
        return jinja_sequence(r, a.kind, joined);
    }
    if (op == JINJA_MULTIPLY && (is_sequence(a) || a.kind == JINJA_STRING) && jinja_is_whole(b))
        return repeat(r, a, b.integer);
    if (op == JINJA_MULTIPLY && (is_sequence(b) || b.kind == JINJA_STRING) && jinja_is_whole(a))
        return repeat(r, b, a.integer);
    if (op == JINJA_MODULO && a.kind == JINJA_STRING)
        return jinja_format_percent(r, a, b);
    fail_operands(r, op, a, b);
}

jinja_value jinja_negate(jinja_run *r, jinja_value value)
{
    if (jinja_is_whole(value))
        return jinja_int(operate_on_ints(r, JINJA_SUBTRACT, 0, value.integer));
    return jinja_float(-jinja_need_number(r, value));
}
