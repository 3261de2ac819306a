/* A parsed template. */
#ifndef TD_JINJA_SYNTAX_H
#define TD_JINJA_SYNTAX_H

#include "jinja/builtin.h"
#include "jinja/operators.h"

typedef enum jinja_node_kind {
    /* Expressions */
    JINJA_NODE_CONSTANT,  /* value */
    JINJA_NODE_NAME,      /* value */
    JINJA_NODE_LIST,      /* [items] */
    JINJA_NODE_TUPLE,     /* (items) */
    JINJA_NODE_DICT,      /* {items}, which are pairs */
    JINJA_NODE_DOT,       /* subject.value */
    JINJA_NODE_SUBSCRIPT, /* subject[operand] */
    JINJA_NODE_SLICE,     /* subject[items], which are three */
    JINJA_NODE_CALL,      /* subject(items) */
    JINJA_NODE_FILTER,    /* subject|value(items) */
    JINJA_NODE_TEST,      /* subject is value(items) */
    JINJA_NODE_NOT,       /* not subject */
    JINJA_NODE_SIGN,      /* op subject */
    JINJA_NODE_BINARY,    /* subject op operand */
    JINJA_NODE_COMPARE,   /* subject, then the op and the operand of each of the items */
    JINJA_NODE_AND,       /* subject and operand */
    JINJA_NODE_OR,        /* subject or operand */
    JINJA_NODE_CHOICE,    /* subject if test else otherwise */
    JINJA_NODE_CAPTURE,   /* what the body writes */

    /* Among items */
    JINJA_NODE_PAIR,         /* subject: operand; value=operand */
    JINJA_NODE_SPREAD,       /* *operand */
    JINJA_NODE_SPREAD_NAMED, /* **operand */

    /* Statements */
    JINJA_NODE_PRINT,      /* subject */
    JINJA_NODE_IF,         /* if test, body, else otherwise */
    JINJA_NODE_FOR,        /* for target in subject if test, body, else otherwise */
    JINJA_NODE_SET,        /* target = subject */
    JINJA_NODE_WITH,       /* with items, which are sets; body */
    JINJA_NODE_BLOCK,      /* body, which sees only the outermost variables */
    JINJA_NODE_MACRO,      /* value(items), which are pairs, perhaps without an operand; body */
    JINJA_NODE_CALL_BLOCK, /* the call `subject`, with the macro `operand` as its caller */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

/* A macro takes these only if its body names them. */
enum {
    JINJA_TAKES_VARARGS = 1,
    JINJA_TAKES_KWARGS = 2,
    JINJA_TAKES_CALLER = 4
};

typedef struct jinja_node jinja_node;

struct jinja_node {
    jinja_node_kind kind;
    uint32_t at; /* in the source */
    jinja_operator op;
    uint8_t takes;
    bool is_recursive;
    jinja_value value;
    const jinja_builtin *builtin; /* the filter or test; an unknown one fails only if reached */
    jinja_node *subject, *operand, *test, *target, *otherwise;
    jinja_node *items, *body; /* the first of a list */
    jinja_node *next;
};

/* Parses r->source, and adds the variables that it names to `names`. */
jinja_node *jinja_parse(jinja_run *r, size_t size, jinja_list *names);

#endif
