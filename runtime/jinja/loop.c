#include "jinja/loop.h"

#include "jinja/builtin.h"

static bool has_more(jinja_run *r, jinja_loop *loop)
{
    return loop->ahead.kind != JINJA_ABSENT || jinja_next(r, loop->items, &loop->ahead);
}

bool jinja_loop_advance(jinja_run *r, jinja_loop *loop)
{
    if (!has_more(r, loop))
        return false;
    loop->previous = loop->current;
    loop->current = loop->ahead;
    loop->ahead = (jinja_value){0};
    loop->index++;
    return true;
}

static int64_t length(jinja_run *r, jinja_loop *loop)
{
    if (!loop->length) {
        jinja_list rest =
            jinja_items(r, (jinja_value){.kind = JINJA_GENERATOR, .iterator = loop->items});
        loop->items = jinja_generator_over(r, rest).iterator;
        loop->length = loop->index + (loop->ahead.kind != JINJA_ABSENT) + (int64_t)rest.count;
    }
    return loop->length;
}

jinja_value jinja_loop_attribute(jinja_run *r, jinja_loop *loop, jinja_string *name)
{
    if (jinja_string_is(name, "index") || jinja_string_is(name, "index0"))
        return jinja_int(loop->index - jinja_string_is(name, "index0"));
    if (jinja_string_is(name, "first"))
        return jinja_bool(loop->index == 1);
    if (jinja_string_is(name, "last"))
        return jinja_bool(!has_more(r, loop));
    if (jinja_string_is(name, "previtem"))
        return loop->previous;
    if (jinja_string_is(name, "nextitem"))
        return has_more(r, loop) ? loop->ahead : (jinja_value){0};
    if (jinja_string_is(name, "length"))
        return jinja_int(length(r, loop));
    if (jinja_string_is(name, "revindex") || jinja_string_is(name, "revindex0"))
        return jinja_int(length(r, loop) - loop->index + jinja_string_is(name, "revindex"));
    if (jinja_string_is(name, "depth") || jinja_string_is(name, "depth0"))
        return jinja_int(loop->depth + jinja_string_is(name, "depth"));
    return (jinja_value){0};
}

static jinja_value loop_cycle(jinja_run *r, const jinja_call *call)
{
    const jinja_list *items = &call->all->positional;
    if (!items->count)
        jinja_fail(r, "loop.cycle needs at least one item");
    return items->items[(size_t)(call->self.loop->index - 1) % items->count];
}

static jinja_value loop_changed(jinja_run *r, const jinja_call *call)
{
    jinja_list copy = {0};
    jinja_push_all(r, &copy, &call->all->positional);
    jinja_value before = call->self.loop->last_changed;
    call->self.loop->last_changed = jinja_sequence(r, JINJA_TUPLE, copy);
    return jinja_bool(!jinja_equal(r, before, call->self.loop->last_changed));
}

const jinja_builtin jinja_loop_methods[] = {
    {"cycle", loop_cycle, "*", 0},
    {"changed", loop_changed, "*", 0},
    {0},
};
