#include "jinja/parser.h"

#include <stdio.h>

void jinja_advance(jinja_parser *p)
{
    p->token = p->ahead;
    p->ahead = jinja_lex(&p->lexer);
    p->r->at = p->token.at;
}

bool jinja_token_is(const jinja_token *token, const char *text)
{
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) &&
           jinja_string_is(&token->text, text);
}

bool jinja_sees(const jinja_parser *p, const char *text)
{
    return jinja_token_is(&p->token, text);
}

bool jinja_accept(jinja_parser *p, const char *text)
{
    if (!jinja_sees(p, text))
        return false;
    jinja_advance(p);
    return true;
}

_Noreturn void jinja_fail_expected(jinja_parser *p, const char *wanted)
{
    if (p->token.kind == JINJA_TOKEN_END)
        jinja_fail(p->r, "expected %s, but the template ends", wanted);
    jinja_fail(p->r, "expected %s, but found \"%.*s\"", wanted, JINJA_QUOTE(&p->token.text));
}

_Noreturn static void fail_expected_text(jinja_parser *p, const char *text)
{
    char quoted[32];
    snprintf(quoted, sizeof(quoted), "\"%s\"", text);
    jinja_fail_expected(p, quoted);
}

void jinja_expect(jinja_parser *p, const char *text)
{
    if (!jinja_accept(p, text))
        fail_expected_text(p, text);
}

jinja_node *jinja_node_new(jinja_parser *p, jinja_node_kind kind)
{
    jinja_node *node = JINJA_NEW(p->r, jinja_node);
    node->kind = kind;
    node->at = p->token.at;
    return node;
}

jinja_node *jinja_node_constant(jinja_parser *p, jinja_value value)
{
    if (value.kind == JINJA_STRING) { /* leave nothing for a rendering to write */
        value.string->spare = 0;
        jinja_string_length(p->r, value.string);
    }
    jinja_node *node = jinja_node_new(p, JINJA_NODE_CONSTANT);
    node->value = value;
    return node;
}

jinja_node *jinja_node_named(jinja_parser *p, jinja_node_kind kind)
{
    if (p->token.kind != JINJA_TOKEN_NAME)
        jinja_fail_expected(p, "a name");
    jinja_node *node = jinja_node_constant(p, jinja_text(p->r, p->token.text));
    node->kind = kind;
    jinja_advance(p);
    return node;
}

jinja_node **jinja_link(jinja_node **end, jinja_node *node)
{
    *end = node;
    return &node->next;
}

bool jinja_list_continues(jinja_parser *p, const jinja_node *first, const char *closer)
{
    if (first && !jinja_accept(p, ",") && !jinja_sees(p, closer))
        fail_expected_text(p, closer);
    return !jinja_accept(p, closer);
}
