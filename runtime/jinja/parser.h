/* What the parsers of expressions and of statements share. */
#ifndef TD_JINJA_PARSER_H
#define TD_JINJA_PARSER_H

#include "jinja/lexer.h"
#include "jinja/syntax.h"

typedef struct jinja_parser {
    jinja_run *r;
    jinja_lexer lexer;
    jinja_token token, ahead;
    jinja_list *names;
    uint8_t takes; /* of the macro that is being parsed */
    bool is_in_loop;
} jinja_parser;

void jinja_advance(jinja_parser *p);

/* For a keyword or a symbol. */
bool jinja_token_is(const jinja_token *token, const char *text);
bool jinja_sees(const jinja_parser *p, const char *text);
bool jinja_accept(jinja_parser *p, const char *text);
void jinja_expect(jinja_parser *p, const char *text);
_Noreturn void jinja_fail_expected(jinja_parser *p, const char *wanted);

/* These make a node at the current token; the last takes a name as its value. */
jinja_node *jinja_node_new(jinja_parser *p, jinja_node_kind kind);
jinja_node *jinja_node_constant(jinja_parser *p, jinja_value value);
jinja_node *jinja_node_named(jinja_parser *p, jinja_node_kind kind);

/* Puts `node` at the end of a list, and returns the new end. */
jinja_node **jinja_link(jinja_node **end, jinja_node *node);

/* False, having passed `closer`, at the end of a list with commas. `first` is its first node. */
bool jinja_list_continues(jinja_parser *p, const jinja_node *first, const char *closer);

typedef jinja_node *jinja_parse_fn(jinja_parser *p);

jinja_parse_fn jinja_parse_expression;
jinja_parse_fn jinja_parse_condition; /* an expression that stops before "if" */

/* One item, or a tuple of them without parentheses. */
jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_parse_fn *parse_item);

/* After the bar. */
jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *subject);

#endif
