/* Filters of numbers, and of any value. */
#include <math.h>

#include "jinja/access.h"
#include "jinja/json.h"
#include "jinja/number.h"
#include "jinja/operators.h"

static jinja_value or_default(jinja_run *r, const jinja_call *call)
{
    bool is_missing = call->self.kind == JINJA_UNDEFINED ||
                      (jinja_truth(call->arg[1]) && !jinja_truth(call->self));
    if (!is_missing)
        return call->self;
    return call->arg[0].kind ? call->arg[0] : jinja_text(r, (jinja_string){0});
}

static jinja_value length(jinja_run *r, const jinja_call *call)
{
    size_t count;
    if (!jinja_length(r, call->self, &count))
        jinja_fail_kind(r, call->self, "something with a length");
    return jinja_int((int64_t)count);
}

static jinja_value attribute(jinja_run *r, const jinja_call *call)
{
    return jinja_attribute(r, call->self, call->arg[0]);
}

static jinja_value absolute(jinja_run *r, const jinja_call *call)
{
    double real = jinja_need_number(r, call->self);
    if (!jinja_is_whole(call->self))
        return jinja_float(fabs(real));
    return real < 0 ? jinja_negate(r, call->self) : jinja_int(call->self.integer);
}

/* Absent if the value is no number, nor the text of one. */
static jinja_value as_float(jinja_run *r, jinja_value value)
{
    jinja_need_defined(r, value);
    if (value.kind == JINJA_STRING)
        return jinja_read_float(r, value.string);
    return jinja_is_number(value) ? jinja_float(jinja_need_number(r, value)) : (jinja_value){0};
}

static jinja_value to_float(jinja_run *r, const jinja_call *call)
{
    jinja_value value = as_float(r, call->self);
    return value.kind ? value : call->arg[0].kind ? call->arg[0] : jinja_float(0);
}

static jinja_value to_int(jinja_run *r, const jinja_call *call)
{
    jinja_value value = call->self;
    if (value.kind == JINJA_STRING)
        value = jinja_read_int(r, value.string, jinja_int_or(r, call->arg[1], 10));
    if (jinja_is_whole(value))
        return jinja_int(value.integer);
    value = as_float(r, call->self);
    if (value.kind && isfinite(value.real))
        return jinja_int(jinja_truncate(r, value.real));
    return call->arg[0].kind ? call->arg[0] : jinja_int(0);
}

/* To the nearest decimal, and on a tie to the even one. */
static jinja_value round_common(jinja_run *r, jinja_value value, int64_t decimals)
{
    double real = jinja_need_number(r, value);
    if (decimals < 0 && isfinite(real)) {
        double unit = pow(10, (double)-TD_MAX(decimals, -308));
        real = nearbyint(real / unit) * unit;
        return jinja_is_whole(value) ? jinja_int(jinja_truncate(r, real)) : jinja_float(real);
    }
    if (jinja_is_whole(value))
        return jinja_int(value.integer);
    if (decimals > 100)
        return value;
    jinja_string text = {0};
    jinja_add_format(r, &text, false, "%.*f", (int)TD_MAX(decimals, 0), real);
    return jinja_read_float(r, &text);
}

static jinja_value round_number(jinja_run *r, const jinja_call *call)
{
    int64_t decimals = jinja_int_or(r, call->arg[0], 0);
    const jinja_string *method = call->arg[1].kind ? jinja_need_string(r, call->arg[1]) : NULL;
    if (!method || jinja_string_is(method, "common"))
        return round_common(r, call->self, decimals);
    if (!jinja_string_is(method, "ceil") && !jinja_string_is(method, "floor"))
        jinja_fail(r, "round's method must be common, ceil or floor");
    double scale = pow(10, (double)decimals), scaled = jinja_need_number(r, call->self) * scale;
    int64_t whole =
        jinja_truncate(r, jinja_string_is(method, "ceil") ? ceil(scaled) : floor(scaled));
    return jinja_operate(r, JINJA_DIVIDE, jinja_int(whole), jinja_float(scale));
}

const jinja_builtin jinja_value_filters[] = {
    {"default", or_default, "default_value? boolean?", 0},
    {"d", or_default, "default_value? boolean?", 0},
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"tojson", jinja_to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"attr", attribute, "name", 0},
    {"abs", absolute, "", 0},
    {"float", to_float, "default?", 0},
    {"int", to_int, "default? base?", 0},
    {"round", round_number, "precision? method?", 0},
    {0},
};
