/* The functions that every template has. */
#include <time.h>

#include "jinja/builtin.h"
#include "jinja/iterate.h"
#include "jinja/print.h"

#define MAX_RANGE 100000 /* the sandbox's */

static jinja_value range(jinja_run *r, const jinja_call *call)
{
    bool has_start = call->arg[1].kind != JINJA_ABSENT;
    int64_t start = has_start ? jinja_need_int(r, call->arg[0]) : 0;
    int64_t stop = jinja_need_int(r, call->arg[has_start]), step = jinja_int_or(r, call->arg[2], 1);
    if (step == 0)
        jinja_fail(r, "a range's step must not be zero");
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (count > MAX_RANGE)
        jinja_stop(r, TANDEM_E_UNSUPPORTED, "a range is over the limit of %d items", MAX_RANGE);
    jinja_value value = {.kind = JINJA_RANGE, .range = JINJA_NEW(r, jinja_range)};
    *value.range = (jinja_range){start, stop, step, count};
    return value;
}

static jinja_value mapping(jinja_run *r, const jinja_call *call)
{
    const jinja_args *args = call->all;
    void (*set)(jinja_run *, jinja_dict *, jinja_value, jinja_value) =
        call->variant == JINJA_DICT ? jinja_dict_set : jinja_namespace_set;
    jinja_dict dict = {0}, given = {0};
    if (args->positional.count > 1)
        jinja_fail(r, "dict and namespace take at most one argument without a name");
    if (args->positional.count) {
        jinja_need_defined(r, args->positional.items[0]);
        given = jinja_pairs(r, args->positional.items[0]);
    }
    for (size_t i = 0; i < given.keys.count; i++)
        set(r, &dict, given.keys.items[i], given.values.items[i]);
    for (size_t i = 0; i < args->named.keys.count; i++)
        set(r, &dict, args->named.keys.items[i], args->named.values.items[i]);
    return jinja_mapping(r, (jinja_kind)call->variant, dict);
}

static jinja_value cycler(jinja_run *r, const jinja_call *call)
{
    jinja_list items = {0};
    jinja_push_all(r, &items, &call->all->positional);
    if (!items.count)
        jinja_fail(r, "a cycler needs at least one item");
    jinja_value value = jinja_generator_over(r, items);
    value.kind = JINJA_CYCLER;
    return value;
}

static jinja_value cycler_next(jinja_run *r, const jinja_call *call)
{
    jinja_iterator *it = call->self.iterator;
    jinja_value item = it->next(r, it);
    it->at %= it->source.list->count;
    return item;
}

static jinja_value cycler_reset(jinja_run *r, const jinja_call *call)
{
    (void)r;
    call->self.iterator->at = 0;
    return JINJA_NONE_VALUE;
}

const jinja_builtin jinja_cycler_methods[] = {
    {"next", cycler_next, "", 0},
    {"reset", cycler_reset, "", 0},
    {0},
};

/* Its state is a pair: the separator, and what the next call gives. */
static jinja_value joiner_next(jinja_run *r, const jinja_call *call)
{
    (void)r;
    jinja_value *state = call->self.list->items, result = state[1];
    state[1] = state[0];
    return result;
}

static jinja_value joiner(jinja_run *r, const jinja_call *call)
{
    static const jinja_builtin next = {"joiner", joiner_next, "", 0};
    jinja_value separator = call->arg[0].kind ? call->arg[0] : jinja_text(r, jinja_literal(", "));
    return jinja_bind(r, &next, jinja_pair(r, separator, jinja_text(r, (jinja_string){0})));
}

static jinja_value raise_exception(jinja_run *r, const jinja_call *call)
{
    const jinja_string *text = jinja_str(r, call->arg[0]).string;
    jinja_stop(r, TANDEM_E_INVALID, "the template raised \"%.*s\"",
               (int)jinja_prefix_bytes(text, 600), text->size ? text->data : "");
}

/* Python's own directives are %f, and %z and %Z, which are empty for its local time. */
static void add_directive(jinja_run *r, jinja_string *to, const char *directive, char letter,
                          const struct timespec *now)
{
    struct tm local;
    char text[128];
    if (letter == 'f')
        jinja_add_format(r, to, false, "%06ld", now->tv_nsec / 1000);
    else if (letter != 'z' && letter != 'Z' && localtime_r(&now->tv_sec, &local))
        jinja_add_bytes(r, to, text, strftime(text, sizeof(text), directive, &local), false);
}

static jinja_value strftime_now(jinja_run *r, const jinja_call *call)
{
    const jinja_string *format = jinja_need_string(r, call->arg[0]);
    jinja_string out = {0};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    tzset();
    for (size_t at = 0, end = 1; at < format->size; at = end++) {
        const char *c = format->data + at;
        size_t left = format->size - at;
        size_t letter =
            left > 2 && (c[1] == '-' || c[1] == '_' || c[1] == '^' || c[1] == '0') ? 2 : 1;
        jinja_spend(r, 16);
        if (c[0] != '%' || letter >= left || (unsigned char)c[letter] >= 0x80) {
            jinja_add_part(r, &out, format, at, end);
            continue;
        }
        end = at + letter + 1;
        jinja_string directive = jinja_part(format, at, end);
        add_directive(r, &out, jinja_c_string(r, &directive), c[letter], &now);
    }
    return jinja_text(r, out);
}

const jinja_builtin jinja_globals[] = {
    {"range", range, "start stop? step?", 0},
    {"namespace", mapping, "*", JINJA_NAMESPACE},
    {"dict", mapping, "*", JINJA_DICT},
    {"cycler", cycler, "*", 0},
    {"joiner", joiner, "sep?", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0},
    {0},
};
