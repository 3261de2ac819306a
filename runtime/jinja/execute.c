#include "jinja/eval.h"
#include "jinja/print.h"

typedef enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE
} flow;

static flow execute(jinja_run *r, jinja_scope *scope, const jinja_node *body);

static void assign(jinja_run *r, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    r->at = target->at;
    if (target->kind == JINJA_NODE_NAME) {
        jinja_scope_set(r, scope, target->value, value);
        return;
    }
    if (target->kind == JINJA_NODE_DOT) {
        jinja_value owner = jinja_eval(r, scope, target->subject);
        if (owner.kind != JINJA_NAMESPACE)
            jinja_fail_kind(r, owner, "a namespace");
        jinja_namespace_set(r, owner.dict, target->value, value);
        return;
    }
    jinja_list items = jinja_items(r, value);
    const jinja_node *part = target->items;
    size_t i = 0;
    jinja_enter(r);
    for (; part && i < items.count; part = part->next, i++)
        assign(r, scope, part, items.items[i]);
    jinja_leave(r);
    if (part || i < items.count)
        jinja_fail(r, "%zu values are too %s to unpack", items.count, part ? "few" : "many");
}

/* Runs a body in a scope that was opened for it. */
static flow execute_and_close(jinja_run *r, jinja_scope *scope, const jinja_node *body)
{
    flow result = execute(r, scope, body);
    jinja_scope_close(r, scope);
    return result;
}

static jinja_value next_accepted(jinja_run *r, jinja_iterator *it)
{
    const jinja_loop *loop = it->state;
    jinja_value item;
    for (bool is_accepted = false; !is_accepted && jinja_next_inner(r, it, &item);) {
        jinja_scope *scope = jinja_scope_open(r, loop->scope);
        assign(r, scope, loop->node->target, item);
        is_accepted = jinja_truth(jinja_eval(r, scope, loop->node->test));
        jinja_scope_close(r, scope);
    }
    return item;
}

static flow execute_loop(jinja_run *r, jinja_scope *scope, const jinja_node *node,
                         jinja_value items, int64_t depth)
{
    jinja_loop *loop = JINJA_NEW(r, jinja_loop);
    *loop = (jinja_loop){.node = node, .scope = scope, .depth = depth};
    if (node->test || node->is_recursive) /* a namespace may carry the loop out of here */
        jinja_scope_keep(scope);
    r->at = node->subject->at;
    loop->items =
        jinja_iterate(r, node->test ? jinja_generator(r, next_accepted, items, loop) : items);

    /* As in Jinja2, only a pass that reaches its end rules out the `else`. */
    bool has_completed = false;
    jinja_value name = jinja_text(r, jinja_literal("loop"));
    for (flow last = FLOW_ON; last != FLOW_BREAK && jinja_loop_advance(r, loop);) {
        jinja_scope *pass = jinja_scope_open(r, scope);
        assign(r, pass, node->target, loop->current);
        jinja_scope_set(r, pass, name, (jinja_value){.kind = JINJA_LOOP, .loop = loop});
        last = execute_and_close(r, pass, node->body);
        has_completed |= last == FLOW_ON;
    }
    return has_completed ? FLOW_ON
                         : execute_and_close(r, jinja_scope_open(r, scope), node->otherwise);
}

jinja_value jinja_loop_call(jinja_run *r, const jinja_loop *loop, const jinja_args *args)
{
    if (!loop->node->is_recursive || args->positional.count != 1 || args->named.keys.count)
        jinja_fail(r, "loop() takes one argument, in a loop that is marked recursive");
    jinja_value text = jinja_text(r, (jinja_string){0});
    jinja_string *outer = r->out;
    r->out = text.string;
    execute_loop(r, loop->scope, loop->node, args->positional.items[0], loop->depth + 1);
    r->out = outer;
    return text;
}

static flow execute_if(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    while (!jinja_truth(jinja_eval(r, scope, node->test))) {
        node = node->otherwise;
        if (!node || node->kind != JINJA_NODE_IF || node->next) /* no elif */
            return execute(r, scope, node);
    }
    return execute(r, scope, node->body);
}

static flow execute_with(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_scope *inner = jinja_scope_open(r, scope);
    for (const jinja_node *set = node->items; set; set = set->next)
        assign(r, inner, set->target, jinja_eval(r, scope, set->subject));
    return execute_and_close(r, inner, node->body);
}

static flow execute_statement(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    switch (node->kind) {
    case JINJA_NODE_PRINT:
        jinja_add_str(r, r->out, jinja_eval(r, scope, node->subject));
        return FLOW_ON;
    case JINJA_NODE_IF:
        return execute_if(r, scope, node);
    case JINJA_NODE_FOR:
        return execute_loop(r, scope, node, jinja_eval(r, scope, node->subject), 0);
    case JINJA_NODE_SET:
        assign(r, scope, node->target, jinja_eval(r, scope, node->subject));
        return FLOW_ON;
    case JINJA_NODE_WITH:
        return execute_with(r, scope, node);
    case JINJA_NODE_BLOCK:
        for (; scope->outer; scope = scope->outer)
            jinja_spend(r, 1);
        return execute_and_close(r, jinja_scope_open(r, scope), node->body);
    case JINJA_NODE_MACRO:
        jinja_scope_set(r, scope, node->value, jinja_macro_define(r, scope, node));
        return FLOW_ON;
    case JINJA_NODE_CALL_BLOCK:
        jinja_add_str(r, r->out, jinja_eval_call(r, scope, node->subject, node->operand));
        return FLOW_ON;
    default:
        return node->kind == JINJA_NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(jinja_run *r, jinja_scope *scope, const jinja_node *body)
{
    flow result = FLOW_ON;
    jinja_enter(r);
    for (; body && result == FLOW_ON; body = body->next)
        result = execute_statement(r, scope, body);
    jinja_leave(r);
    return result;
}

jinja_value jinja_capture(jinja_run *r, jinja_scope *scope, const jinja_node *body)
{
    jinja_value text = jinja_text(r, (jinja_string){0});
    jinja_string *outer = r->out;
    r->out = text.string;
    execute(r, scope, body);
    r->out = outer;
    return text;
}
