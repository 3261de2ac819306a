/* Classes of characters and changes of case, as Python has them. */
#ifndef TD_JINJA_UNICODE_H
#define TD_JINJA_UNICODE_H

#include "jinja/string.h"

bool jinja_is_space(int32_t c);
bool jinja_is_line_break(int32_t c);
bool jinja_is_alpha(int32_t c);
bool jinja_is_decimal(int32_t c);
bool jinja_is_digit(int32_t c);
bool jinja_is_numeric(int32_t c);
bool jinja_is_word(int32_t c); /* \w */
bool jinja_is_printable(int32_t c);
bool jinja_is_lower(int32_t c);
bool jinja_is_upper(int32_t c);
bool jinja_is_cased(int32_t c);

typedef enum jinja_case {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_FOLD,
    JINJA_SWAP,
    JINJA_CAPITALIZE,
    JINJA_TITLE,
} jinja_case;

jinja_string jinja_change_case(jinja_run *r, const jinja_string *s, jinja_case to);

enum {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH = 3
};

/* Without `chars`, it strips white space. */
jinja_string jinja_strip(jinja_run *r, const jinja_string *s, const jinja_string *chars, int sides);

#endif
