#include "jinja/eval.h"

#include "jinja/access.h"

static void add_named(jinja_run *r, jinja_args *args, jinja_value name, jinja_value value)
{
    const jinja_string *text = jinja_need_string(r, name);
    if (jinja_dict_get(r, &args->named, name).kind != JINJA_ABSENT)
        jinja_fail(r, "the argument \"%.*s\" is given twice", JINJA_QUOTE(text));
    jinja_dict_set(r, &args->named, name, value);
}

static void eval_arguments(jinja_run *r, jinja_scope *scope, const jinja_node *item,
                           jinja_args *args)
{
    for (; item; item = item->next) {
        bool is_plain = item->kind < JINJA_NODE_PAIR;
        jinja_value value = jinja_eval(r, scope, is_plain ? item : item->operand);
        if (is_plain) {
            jinja_push(r, &args->positional, value);
        } else if (item->kind == JINJA_NODE_PAIR) {
            add_named(r, args, item->value, value);
        } else if (item->kind == JINJA_NODE_SPREAD) {
            jinja_list items = jinja_items(r, value);
            jinja_push_all(r, &args->positional, &items);
        } else if (value.kind != JINJA_DICT) {
            jinja_fail_kind(r, value, "a dict");
        } else {
            for (size_t i = 0; i < value.dict->keys.count; i++)
                add_named(r, args, value.dict->keys.items[i], value.dict->values.items[i]);
        }
    }
}

/* Filters and tests too. */
jinja_value jinja_eval_call(jinja_run *r, jinja_scope *scope, const jinja_node *node,
                            const jinja_node *caller)
{
    jinja_value subject = jinja_eval(r, scope, node->subject), room[3];
    jinja_args args = {.positional = {room, 0, TD_COUNT(room)}};
    eval_arguments(r, scope, node->items, &args);
    if (caller)
        add_named(r, &args, caller->value, jinja_macro_define(r, scope, caller));
    r->at = node->at;
    if (node->kind != JINJA_NODE_CALL) {
        const jinja_builtin *builtin = node->builtin;
        if (!builtin)
            builtin = node->kind == JINJA_NODE_TEST ? jinja_need_test(r, node->value.string)
                                                    : jinja_need_filter(r, node->value.string);
        return jinja_builtin_call(r, builtin, subject, &args);
    }
    if (subject.kind == JINJA_FUNCTION)
        return jinja_builtin_call(r, subject.function->builtin, subject.function->self, &args);
    if (subject.kind == JINJA_MACRO)
        return jinja_macro_call(r, subject.macro, &args);
    if (subject.kind == JINJA_LOOP)
        return jinja_loop_call(r, subject.loop, &args);
    jinja_fail_kind(r, subject, "something to call");
}

static jinja_value eval_list(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_list list = {0};
    for (const jinja_node *item = node->items; item; item = item->next)
        jinja_push(r, &list, jinja_eval(r, scope, item));
    return jinja_sequence(r, node->kind == JINJA_NODE_LIST ? JINJA_LIST : JINJA_TUPLE, list);
}

static jinja_value eval_dict(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_dict dict = {0};
    for (const jinja_node *pair = node->items; pair; pair = pair->next) {
        jinja_value key = jinja_eval(r, scope, pair->subject);
        jinja_dict_set(r, &dict, key, jinja_eval(r, scope, pair->operand));
    }
    return jinja_mapping(r, JINJA_DICT, dict);
}

static jinja_value eval_comparison(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_value left = jinja_eval(r, scope, node->subject);
    for (const jinja_node *link = node->items; link; link = link->next) {
        jinja_value right = jinja_eval(r, scope, link->operand);
        r->at = link->at;
        if (!jinja_compare(r, link->op, left, right))
            return jinja_bool(false);
        left = right;
    }
    return jinja_bool(true);
}

/* For the nodes that evaluate all their parts, and then do one thing with them. */
static jinja_value eval_operation(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_value subject = jinja_eval(r, scope, node->subject), parts[3] = {0};
    const jinja_node *part = node->operand; /* a slice's first item is its operand too */
    for (size_t i = 0; part && i < TD_COUNT(parts); i++, part = part->next)
        parts[i] = jinja_eval(r, scope, part);
    r->at = node->at;
    switch (node->kind) {
    case JINJA_NODE_DOT:
        return jinja_dot(r, subject, node->value);
    case JINJA_NODE_SUBSCRIPT:
        return jinja_subscript(r, subject, parts[0]);
    case JINJA_NODE_SLICE:
        return jinja_slice(r, subject, parts[0], parts[1], parts[2]);
    case JINJA_NODE_NOT:
        return jinja_bool(!jinja_truth(subject));
    case JINJA_NODE_SIGN:
        subject = jinja_negate(r, subject);
        return node->op == JINJA_SUBTRACT ? subject : jinja_negate(r, subject);
    default:
        return jinja_operate(r, node->op, subject, parts[0]);
    }
}

static jinja_value eval_node(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    jinja_value value;
    switch (node->kind) {
    case JINJA_NODE_CONSTANT:
        return node->value;
    case JINJA_NODE_NAME:
        return jinja_scope_get(r, scope, node->value);
    case JINJA_NODE_LIST:
    case JINJA_NODE_TUPLE:
        return eval_list(r, scope, node);
    case JINJA_NODE_DICT:
        return eval_dict(r, scope, node);
    case JINJA_NODE_CALL:
    case JINJA_NODE_FILTER:
    case JINJA_NODE_TEST:
        return jinja_eval_call(r, scope, node, NULL);
    case JINJA_NODE_COMPARE:
        return eval_comparison(r, scope, node);
    case JINJA_NODE_AND:
    case JINJA_NODE_OR:
        value = jinja_eval(r, scope, node->subject);
        return jinja_truth(value) == (node->kind == JINJA_NODE_OR)
                   ? value
                   : jinja_eval(r, scope, node->operand);
    case JINJA_NODE_CHOICE:
        node = jinja_truth(jinja_eval(r, scope, node->test)) ? node->subject : node->otherwise;
        return node ? jinja_eval(r, scope, node) : jinja_undefined(JINJA_ABSENT, NULL);
    case JINJA_NODE_CAPTURE:
        scope = jinja_scope_open(r, scope);
        value = jinja_capture(r, scope, node->body);
        jinja_scope_close(r, scope);
        return value;
    default:
        return eval_operation(r, scope, node);
    }
}

jinja_value jinja_eval(jinja_run *r, jinja_scope *scope, const jinja_node *node)
{
    r->at = node->at;
    jinja_enter(r);
    jinja_value value = eval_node(r, scope, node);
    jinja_leave(r);
    return value;
}
