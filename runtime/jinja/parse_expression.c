/* Expressions, from the tightest binding to the loosest. */
#include "jinja/parser.h"

static bool is_string(const jinja_token *token)
{
    return token->value.kind == JINJA_STRING;
}

static jinja_node *parse_constant(jinja_parser *p)
{
    jinja_value value = p->token.value;
    for (; is_string(&p->token) && is_string(&p->ahead); jinja_advance(p))
        jinja_add(p->r, value.string, p->ahead.value.string);
    jinja_node *node = jinja_node_constant(p, value);
    jinja_advance(p);
    return node;
}

static jinja_node *parse_name(jinja_parser *p)
{
    bool is_true = jinja_sees(p, "true") || jinja_sees(p, "True");
    if (is_true || jinja_sees(p, "false") || jinja_sees(p, "False"))
        p->token.value = jinja_bool(is_true);
    else if (jinja_sees(p, "none") || jinja_sees(p, "None"))
        p->token.value = JINJA_NONE_VALUE;
    if (p->token.value.kind != JINJA_ABSENT)
        return parse_constant(p);

    p->takes |= jinja_sees(p, "varargs")  ? JINJA_TAKES_VARARGS
                : jinja_sees(p, "kwargs") ? JINJA_TAKES_KWARGS
                : jinja_sees(p, "caller") ? JINJA_TAKES_CALLER
                                          : 0;
    jinja_node *node = jinja_node_named(p, JINJA_NODE_NAME);
    jinja_push(p->r, p->names, node->value);
    return node;
}

static jinja_node *parse_entry(jinja_parser *p)
{
    jinja_node *pair = jinja_node_new(p, JINJA_NODE_PAIR);
    pair->subject = jinja_parse_expression(p);
    jinja_expect(p, ":");
    pair->operand = jinja_parse_expression(p);
    return pair;
}

/* At the opening bracket. */
static jinja_node *parse_list(jinja_parser *p, jinja_node_kind kind, jinja_parse_fn *parse_item,
                              const char *closer)
{
    jinja_node *node = jinja_node_new(p, kind), **end = &node->items;
    jinja_advance(p);
    while (jinja_list_continues(p, node->items, closer))
        end = jinja_link(end, parse_item(p));
    return node;
}

static jinja_node *parse_primary(jinja_parser *p)
{
    if (p->token.kind == JINJA_TOKEN_NAME)
        return parse_name(p);
    if (p->token.kind == JINJA_TOKEN_CONSTANT)
        return parse_constant(p);
    if (jinja_sees(p, "["))
        return parse_list(p, JINJA_NODE_LIST, jinja_parse_expression, "]");
    if (jinja_sees(p, "{"))
        return parse_list(p, JINJA_NODE_DICT, parse_entry, "}");
    if (!jinja_accept(p, "("))
        jinja_fail_expected(p, "an expression");
    jinja_node *node = jinja_sees(p, ")") ? jinja_node_new(p, JINJA_NODE_TUPLE)
                                          : jinja_parse_tuple(p, jinja_parse_expression);
    jinja_expect(p, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *p)
{
    jinja_node *node;
    if (jinja_sees(p, "*") || jinja_sees(p, "**"))
        node = jinja_node_new(p, jinja_sees(p, "*") ? JINJA_NODE_SPREAD : JINJA_NODE_SPREAD_NAMED);
    else if (p->token.kind == JINJA_TOKEN_NAME && jinja_token_is(&p->ahead, "="))
        node = jinja_node_named(p, JINJA_NODE_PAIR);
    else
        return jinja_parse_expression(p);
    jinja_advance(p);
    node->operand = jinja_parse_expression(p);
    return node;
}

static jinja_node *parse_call(jinja_parser *p, jinja_node *subject)
{
    jinja_node *call = parse_list(p, JINJA_NODE_CALL, parse_argument, ")");
    call->subject = subject;
    return call;
}

static jinja_node *parse_bound(jinja_parser *p)
{
    return jinja_sees(p, ":") || jinja_sees(p, "]") ? jinja_node_constant(p, JINJA_NONE_VALUE)
                                                    : jinja_parse_tuple(p, jinja_parse_expression);
}

static jinja_node *parse_subscript(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_SUBSCRIPT);
    jinja_advance(p);
    node->operand = parse_bound(p);
    if (jinja_accept(p, ":")) {
        node->kind = JINJA_NODE_SLICE;
        jinja_node **end = jinja_link(jinja_link(&node->items, node->operand), parse_bound(p));
        *end = jinja_accept(p, ":") ? parse_bound(p) : jinja_node_constant(p, JINJA_NONE_VALUE);
    }
    jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_dot(jinja_parser *p)
{
    jinja_advance(p);
    if (p->token.value.kind != JINJA_INT)
        return jinja_node_named(p, JINJA_NODE_DOT);
    jinja_node *node = jinja_node_new(p, JINJA_NODE_SUBSCRIPT);
    node->operand = parse_constant(p);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p, jinja_node *subject)
{
    while (jinja_sees(p, ".") || jinja_sees(p, "[") || jinja_sees(p, "(")) {
        jinja_node *node = jinja_sees(p, ".")   ? parse_dot(p)
                           : jinja_sees(p, "[") ? parse_subscript(p)
                                                : parse_call(p, NULL);
        node->subject = subject;
        subject = node;
    }
    return subject;
}

jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject)
{
    jinja_node *node = jinja_node_named(p, JINJA_NODE_FILTER);
    node->builtin = jinja_filter_find(node->value.string);
    node->subject = subject;
    node->items = jinja_sees(p, "(") ? parse_call(p, NULL)->items : NULL;
    return node;
}

static bool sees_bare_argument(const jinja_parser *p)
{
    if (p->token.kind == JINJA_TOKEN_NAME)
        return !jinja_sees(p, "else") && !jinja_sees(p, "or") && !jinja_sees(p, "and");
    return p->token.kind == JINJA_TOKEN_CONSTANT || jinja_sees(p, "[") || jinja_sees(p, "{");
}

/* After "is". */
static jinja_node *parse_test(jinja_parser *p, jinja_node *subject)
{
    jinja_node *negation = jinja_accept(p, "not") ? jinja_node_new(p, JINJA_NODE_NOT) : NULL;
    jinja_node *node = jinja_node_named(p, JINJA_NODE_TEST);
    node->builtin = jinja_builtin_find(jinja_tests, node->value.string);
    node->subject = subject;
    if (jinja_sees(p, "("))
        node->items = parse_call(p, NULL)->items;
    else if (sees_bare_argument(p))
        node->items = parse_postfix(p, parse_primary(p));
    if (negation)
        negation->subject = node;
    return negation ? negation : node;
}

static jinja_node *parse_signed(jinja_parser *p)
{
    jinja_node *node;
    jinja_enter(p->r);
    if (jinja_sees(p, "-") || jinja_sees(p, "+")) {
        node = jinja_node_new(p, JINJA_NODE_SIGN);
        node->op = jinja_sees(p, "-") ? JINJA_SUBTRACT : JINJA_ADD;
        jinja_advance(p);
        node->subject = parse_signed(p);
    } else {
        node = parse_postfix(p, parse_primary(p));
    }
    jinja_leave(p->r);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p)
{
    for (jinja_node *node = parse_signed(p);;) {
        if (jinja_accept(p, "|"))
            node = jinja_parse_filter(p, node);
        else if (jinja_accept(p, "is"))
            node = parse_test(p, node);
        else if (jinja_sees(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* Passes an operator from `first` to `last`, and gives a node for it; or NULL. */
static jinja_node *accept_operator(jinja_parser *p, jinja_operator first, jinja_operator last)
{
    for (jinja_operator op = first; op <= last; op++) {
        if (op == JINJA_NOT_IN ? !jinja_sees(p, "not") || !jinja_token_is(&p->ahead, "in")
                               : !jinja_sees(p, jinja_operator_name(op)))
            continue;
        jinja_node *node = jinja_node_new(p, JINJA_NODE_BINARY);
        node->op = op;
        jinja_advance(p);
        if (op == JINJA_NOT_IN)
            jinja_advance(p);
        return node;
    }
    return NULL;
}

/* Every level groups from the left: unlike in Python, powers do too. */
static jinja_node *parse_arithmetic(jinja_parser *p, size_t level)
{
    static const struct {
        jinja_operator first, last;
    } levels[] = {{JINJA_ADD, JINJA_SUBTRACT},
                  {JINJA_CONCAT, JINJA_CONCAT},
                  {JINJA_MULTIPLY, JINJA_MODULO},
                  {JINJA_POWER, JINJA_POWER}};
    if (level == TD_COUNT(levels))
        return parse_filtered(p);
    jinja_node *left = parse_arithmetic(p, level + 1), *node;
    while ((node = accept_operator(p, levels[level].first, levels[level].last)) != NULL) {
        node->subject = left;
        node->operand = parse_arithmetic(p, level + 1);
        left = node;
    }
    return left;
}

static jinja_node *parse_comparison(jinja_parser *p)
{
    jinja_node *subject = parse_arithmetic(p, 0), *items = NULL, **end = &items, *link;
    while ((link = accept_operator(p, JINJA_EQ, JINJA_NOT_IN)) != NULL) {
        link->operand = parse_arithmetic(p, 0);
        end = jinja_link(end, link);
    }
    if (!items)
        return subject;
    jinja_node *node = jinja_node_new(p, JINJA_NODE_COMPARE);
    node->subject = subject;
    node->items = items;
    return node;
}

static jinja_node *parse_not(jinja_parser *p)
{
    jinja_enter(p->r);
    jinja_node *node = jinja_accept(p, "not") ? jinja_node_new(p, JINJA_NODE_NOT) : NULL;
    if (node)
        node->subject = parse_not(p);
    else
        node = parse_comparison(p);
    jinja_leave(p->r);
    return node;
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind,
                               jinja_parse_fn *parse_operand)
{
    jinja_node *left = parse_operand(p);
    while (jinja_accept(p, word)) {
        jinja_node *node = jinja_node_new(p, kind);
        node->subject = left;
        node->operand = parse_operand(p);
        left = node;
    }
    return left;
}

static jinja_node *parse_and(jinja_parser *p)
{
    return parse_logic(p, "and", JINJA_NODE_AND, parse_not);
}

jinja_node *jinja_parse_condition(jinja_parser *p)
{
    return parse_logic(p, "or", JINJA_NODE_OR, parse_and);
}

jinja_node *jinja_parse_expression(jinja_parser *p)
{
    jinja_enter(p->r);
    jinja_node *left = jinja_parse_condition(p);
    while (jinja_accept(p, "if")) {
        jinja_node *node = jinja_node_new(p, JINJA_NODE_CHOICE);
        node->subject = left;
        node->test = jinja_parse_condition(p);
        node->otherwise = jinja_accept(p, "else") ? jinja_parse_expression(p) : NULL;
        left = node;
    }
    jinja_leave(p->r);
    return left;
}

jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_parse_fn *parse_item)
{
    jinja_node *first = parse_item(p);
    if (!jinja_sees(p, ","))
        return first;
    jinja_node *tuple = jinja_node_new(p, JINJA_NODE_TUPLE),
               **end = jinja_link(&tuple->items, first);
    while (jinja_accept(p, ",") && !jinja_sees(p, ")") && !jinja_sees(p, "}}") &&
           !jinja_sees(p, "%}"))
        end = jinja_link(end, parse_item(p));
    return tuple;
}
