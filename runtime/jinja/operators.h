/* Python's operators. */
#ifndef TD_JINJA_OPERATORS_H
#define TD_JINJA_OPERATORS_H

#include "jinja/value.h"

typedef enum jinja_operator {
    JINJA_EQ,
    JINJA_NE,
    JINJA_LT,
    JINJA_LE,
    JINJA_GT,
    JINJA_GE,
    JINJA_IN,
    JINJA_NOT_IN,
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_CONCAT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_OPERATOR_COUNT,
} jinja_operator;

/* As a template spells it. */
const char *jinja_operator_name(jinja_operator op);

/* For the operators up to JINJA_NOT_IN. */
bool jinja_compare(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b);

/* For the others. */
jinja_value jinja_operate(jinja_run *r, jinja_operator op, jinja_value a, jinja_value b);

jinja_value jinja_negate(jinja_run *r, jinja_value value);

#endif
