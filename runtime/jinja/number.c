#include "jinja/number.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "jinja/unicode.h"

int jinja_digit_value(char c)
{
    int lower = tolower((unsigned char)c);
    return isdigit(lower) ? lower - '0' : islower(lower) ? lower - 'a' + 10 : 36;
}

int jinja_prefixed_base(const char *text)
{
    int letter = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    return letter == 'b' ? 2 : letter == 'o' ? 8 : letter == 'x' ? 16 : 0;
}

size_t jinja_skip_digits(const char *text, int base)
{
    size_t size = 0;
    while (jinja_digit_value(text[size + (text[size] == '_')]) < base)
        size += 1U + (text[size] == '_');
    return size;
}

static size_t skip_sign(const char *text)
{
    return text[0] == '-' || text[0] == '+';
}

static size_t skip_decimals(const char *text)
{
    return text[0] == '_' ? 0 : jinja_skip_digits(text, 10);
}

size_t jinja_skip_exponent(const char *text)
{
    if (text[0] != 'e' && text[0] != 'E')
        return 0;
    size_t start = 1 + skip_sign(text + 1), digits = skip_decimals(text + start);
    return digits ? start + digits : 0;
}

/* Without the white space around it. Empty if it has a NUL. */
static const char *stripped(jinja_run *r, const jinja_string *text)
{
    jinja_string core = jinja_strip(r, text, NULL, JINJA_BOTH);
    const char *copy = jinja_c_string(r, &core);
    jinja_spend(r, core.size);
    return strlen(copy) == core.size ? copy : "";
}

jinja_value jinja_read_int(jinja_run *r, const jinja_string *text, int64_t base)
{
    const char *start = stripped(r, text), *digits = start + skip_sign(start);
    int prefixed = jinja_prefixed_base(digits);
    if (prefixed && (base == 0 || base == prefixed)) {
        base = prefixed;
        digits += 2;
    } else if (*digits == '_' || (base == 0 && *digits == '0' && digits[strspn(digits, "0_")])) {
        return (jinja_value){0};
    }
    base = base ? base : 10;
    if (base < 2 || base > 36 || !*digits || digits[jinja_skip_digits(digits, (int)base)])
        return (jinja_value){0};
    int64_t value = 0, sign = *start == '-' ? -1 : 1;
    for (; *digits; digits++) {
        if (*digits != '_' &&
            (__builtin_mul_overflow(value, base, &value) ||
             __builtin_add_overflow(value, sign * jinja_digit_value(*digits), &value)))
            jinja_fail_overflow(r);
    }
    return jinja_int(value);
}

jinja_value jinja_read_float(jinja_run *r, const jinja_string *text)
{
    const char *start = stripped(r, text), *digits = start + skip_sign(start);
    size_t whole = skip_decimals(digits), size = whole;
    size_t fraction = digits[size] == '.' ? skip_decimals(digits + ++size) : 0;
    size += fraction;
    size += jinja_skip_exponent(digits + size);
    bool is_named = strcasecmp(digits, "inf") == 0 || strcasecmp(digits, "infinity") == 0 ||
                    strcasecmp(digits, "nan") == 0;
    if (!is_named && (whole + fraction == 0 || digits[size]))
        return (jinja_value){0};
    char *plain = jinja_alloc(r, strlen(start) + 1);
    for (char *to = plain; *start; start++) {
        if (*start != '_')
            *to++ = *start;
    }
    return jinja_float(strtod(plain, NULL));
}
