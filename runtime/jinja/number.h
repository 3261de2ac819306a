/* Numbers from text, as Python reads them. */
#ifndef TD_JINJA_NUMBER_H
#define TD_JINJA_NUMBER_H

#include "jinja/value.h"

/* int(text, base) and float(text). Absent if the text is no such number. */
jinja_value jinja_read_int(jinja_run *r, const jinja_string *text, int64_t base);
jinja_value jinja_read_float(jinja_run *r, const jinja_string *text);

/* 0 to 35; 36 for anything else. */
int jinja_digit_value(char c);

/* 2, 8 or 16 for a text that starts with 0b, 0o or 0x; otherwise 0. */
int jinja_prefixed_base(const char *text);

/* How many bytes the digits take, each of which may follow an underscore. */
size_t jinja_skip_digits(const char *text, int base);

/* The same for an exponent such as e-5; 0 if there is none. */
size_t jinja_skip_exponent(const char *text);

#endif
