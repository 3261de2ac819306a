/* Statements. Each parser starts after its keyword and stops before its last "%}". */
#include <string.h>

#include "jinja/parser.h"

static jinja_node *parse_statements(jinja_parser *p);

/* From the end of a tag to the keyword of the next tag that starts no statement. */
static jinja_node *parse_body(jinja_parser *p)
{
    jinja_accept(p, ":");
    jinja_expect(p, "%}");
    return parse_statements(p);
}

/* No `break` can leave such a body. */
static jinja_node *parse_closed_body(jinja_parser *p, const char *closer)
{
    bool was_in_loop = p->is_in_loop;
    p->is_in_loop = false;
    jinja_node *body = parse_body(p);
    p->is_in_loop = was_in_loop;
    jinja_expect(p, closer);
    return body;
}

static jinja_node *parse_target(jinja_parser *p)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (size_t i = 0; i < TD_COUNT(constants); i++) {
        if (jinja_sees(p, constants[i]))
            jinja_fail_expected(p, "a variable");
    }
    if (jinja_accept(p, "(")) {
        jinja_enter(p->r);
        jinja_node *tuple = jinja_parse_tuple(p, parse_target);
        jinja_leave(p->r);
        jinja_expect(p, ")");
        return tuple;
    }
    jinja_node *name = jinja_node_named(p, JINJA_NODE_NAME);
    if (!jinja_accept(p, "."))
        return name;
    jinja_node *attribute = jinja_node_named(p, JINJA_NODE_DOT);
    attribute->subject = name;
    return attribute;
}

static jinja_node *parse_if(jinja_parser *p)
{
    jinja_node *first = jinja_node_new(p, JINJA_NODE_IF), *node = first;
    for (;; node = node->otherwise) {
        node->test = jinja_parse_tuple(p, jinja_parse_condition);
        node->body = parse_body(p);
        if (!jinja_accept(p, "elif"))
            break;
        node->otherwise = jinja_node_new(p, JINJA_NODE_IF);
    }
    node->otherwise = jinja_accept(p, "else") ? parse_body(p) : NULL;
    jinja_expect(p, "endif");
    return first;
}

static jinja_node *parse_for(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_FOR);
    node->target = jinja_parse_tuple(p, parse_target);
    jinja_expect(p, "in");
    node->subject = jinja_parse_tuple(p, jinja_parse_condition);
    node->test = jinja_accept(p, "if") ? jinja_parse_expression(p) : NULL;
    node->is_recursive = jinja_accept(p, "recursive");

    bool was_in_loop = p->is_in_loop;
    p->is_in_loop = true;
    node->body = parse_body(p);
    p->is_in_loop = was_in_loop && !node->is_recursive;
    node->otherwise = jinja_accept(p, "else") ? parse_body(p) : NULL;
    p->is_in_loop = was_in_loop;
    jinja_expect(p, "endfor");
    return node;
}

/* Filters, of which the first may need no bar, and then the body that they apply to. */
static jinja_node *parse_capture(jinja_parser *p, bool starts_with_filter, const char *closer)
{
    jinja_node *capture = jinja_node_new(p, JINJA_NODE_CAPTURE);
    jinja_node *node = starts_with_filter ? jinja_parse_filter(p, capture) : capture;
    while (jinja_accept(p, "|"))
        node = jinja_parse_filter(p, node);
    capture->body = parse_closed_body(p, closer);
    return node;
}

static jinja_node *parse_set(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_SET);
    node->target = jinja_parse_tuple(p, parse_target);
    node->subject = jinja_accept(p, "=") ? jinja_parse_tuple(p, jinja_parse_expression)
                                         : parse_capture(p, false, "endset");
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_PRINT);
    node->subject = parse_capture(p, true, "endfilter");
    return node;
}

static jinja_node *parse_with(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_WITH), **end = &node->items;
    while (!jinja_sees(p, "%}")) {
        if (node->items)
            jinja_expect(p, ",");
        jinja_node *set = jinja_node_new(p, JINJA_NODE_SET);
        set->target = jinja_parse_tuple(p, parse_target);
        jinja_expect(p, "=");
        set->subject = jinja_parse_expression(p);
        end = jinja_link(end, set);
    }
    node->body = parse_body(p);
    jinja_expect(p, "endwith");
    return node;
}

/* It marks the assistant's text for training. All that remains of it is a scope. */
static jinja_node *parse_generation(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_WITH);
    node->body = parse_closed_body(p, "endgeneration");
    return node;
}

static jinja_node *parse_block(jinja_parser *p)
{
    jinja_node *node = jinja_node_named(p, JINJA_NODE_BLOCK);
    node->kind = jinja_accept(p, "scoped") ? JINJA_NODE_WITH : JINJA_NODE_BLOCK;
    node->body = parse_closed_body(p, "endblock");
    jinja_accept(p, jinja_c_string(p->r, node->value.string));
    return node;
}

static void parse_parameters(jinja_parser *p, jinja_node *macro)
{
    jinja_expect(p, "(");
    bool has_defaults = false;
    for (jinja_node **end = &macro->items; jinja_list_continues(p, macro->items, ")");) {
        jinja_node *parameter = jinja_node_named(p, JINJA_NODE_PAIR);
        has_defaults |= jinja_sees(p, "=");
        if (has_defaults) {
            jinja_expect(p, "=");
            parameter->operand = jinja_parse_expression(p);
        }
        end = jinja_link(end, parameter);
    }
}

static void parse_macro_body(jinja_parser *p, jinja_node *macro, const char *closer)
{
    uint8_t outer = p->takes;
    p->takes = 0;
    macro->body = parse_closed_body(p, closer);
    macro->takes = p->takes;
    p->takes |= outer;
}

static jinja_node *parse_macro(jinja_parser *p)
{
    jinja_node *macro = jinja_node_named(p, JINJA_NODE_MACRO);
    parse_parameters(p, macro);
    parse_macro_body(p, macro, "endmacro");
    return macro;
}

static jinja_node *parse_call_block(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_CALL_BLOCK);
    node->operand = jinja_node_constant(p, jinja_text(p->r, jinja_literal("caller")));
    node->operand->kind = JINJA_NODE_MACRO;
    if (jinja_sees(p, "("))
        parse_parameters(p, node->operand);
    node->subject = jinja_parse_expression(p);
    if (node->subject->kind != JINJA_NODE_CALL)
        jinja_fail_expected(p, "the arguments of a call");
    parse_macro_body(p, node->operand, "endcall");
    return node;
}

static jinja_node *parse_print(jinja_parser *p)
{
    jinja_node *node = jinja_node_new(p, JINJA_NODE_PRINT);
    node->subject = jinja_parse_tuple(p, jinja_parse_expression);
    return node;
}

static jinja_node *loop_control(jinja_parser *p, jinja_node_kind kind)
{
    if (!p->is_in_loop)
        jinja_fail(p->r, "break and continue belong directly in a loop");
    return jinja_node_new(p, kind);
}

static jinja_node *parse_break(jinja_parser *p)
{
    return loop_control(p, JINJA_NODE_BREAK);
}

static jinja_node *parse_continue(jinja_parser *p)
{
    return loop_control(p, JINJA_NODE_CONTINUE);
}

/* After "{%". NULL, passing nothing, for a tag that ends a body. */
static jinja_node *parse_tag(jinja_parser *p)
{
    static const struct {
        const char *keyword;
        jinja_parse_fn *parse;
    } tags[] = {
        {"if", parse_if},       {"for", parse_for},           {"set", parse_set},
        {"macro", parse_macro}, {"call", parse_call_block},   {"filter", parse_filter_block},
        {"with", parse_with},   {"block", parse_block},       {"generation", parse_generation},
        {"break", parse_break}, {"continue", parse_continue}, {"print", parse_print},
    };
    for (size_t i = 0; i < TD_COUNT(tags); i++) {
        if (jinja_accept(p, tags[i].keyword)) {
            jinja_node *node = tags[i].parse(p);
            jinja_expect(p, "%}");
            return node;
        }
    }
    const jinja_string *word = &p->token.text;
    if (p->token.kind != JINJA_TOKEN_NAME)
        jinja_fail_expected(p, "the name of a tag");
    if (!jinja_sees(p, "else") && !jinja_sees(p, "elif") && strncmp(word->data, "end", 3) != 0)
        jinja_fail(p->r, "the tag \"%.*s\" is not supported", JINJA_QUOTE(word));
    return NULL;
}

/* NULL at the end of a body. */
static jinja_node *parse_statement(jinja_parser *p)
{
    jinja_node *node = NULL;
    if (p->token.kind == JINJA_TOKEN_TEXT) {
        node = jinja_node_new(p, JINJA_NODE_PRINT);
        node->subject = jinja_node_constant(p, jinja_text(p->r, p->token.text));
        jinja_advance(p);
    } else if (jinja_accept(p, "{{")) {
        node = parse_print(p);
        jinja_expect(p, "}}");
    } else if (jinja_accept(p, "{%")) {
        node = parse_tag(p);
    }
    return node;
}

static jinja_node *parse_statements(jinja_parser *p)
{
    jinja_node *first = NULL, **end = &first;
    jinja_enter(p->r);
    for (jinja_node *node; (node = parse_statement(p)) != NULL;)
        end = jinja_link(end, node);
    jinja_leave(p->r);
    return first;
}

jinja_node *jinja_parse(jinja_run *r, size_t size, jinja_list *names)
{
    jinja_parser p = {
        .r = r, .lexer = {.r = r, .source = jinja_string_of(r->source, size)}, .names = names};
    jinja_advance(&p);
    jinja_advance(&p);
    jinja_node *body = parse_statements(&p);
    if (p.token.kind != JINJA_TOKEN_END)
        jinja_fail(r, "\"%.*s\" belongs to no open block", JINJA_QUOTE(&p.token.text));
    return body;
}
