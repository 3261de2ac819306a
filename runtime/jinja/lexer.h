/* A template's source as tokens, with comments and the white space around tags taken out. */
#ifndef TD_JINJA_LEXER_H
#define TD_JINJA_LEXER_H

#include "jinja/value.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_END,
    JINJA_TOKEN_TEXT,     /* outside tags */
    JINJA_TOKEN_NAME,     /* keywords too */
    JINJA_TOKEN_SYMBOL,   /* an operator, a bracket, or one of {{ }} {% %} */
    JINJA_TOKEN_CONSTANT, /* a string or a number */
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    uint32_t at;
    jinja_string text; /* as it is spelt */
    jinja_value value; /* of a constant */
} jinja_token;

/* Set `r` and `source`, whose lines end with LF and which a NUL follows. */
typedef struct jinja_lexer {
    jinja_run *r;
    jinja_string source;
    size_t at;
    const char *closer; /* inside a tag: "}}" or "%}" */
    size_t brackets;    /* open ones, inside which no tag ends */
    bool is_raw;
} jinja_lexer;

jinja_token jinja_lex(jinja_lexer *lexer);

#endif
