/* The formats of strings that JSON Schema names. */
#ifndef TD_GRAMMAR_FORMATS_H
#define TD_GRAMMAR_FORMATS_H

/* Two patterns, between which the format lies. */
typedef struct td_string_format {
    const char *name;
    const char *usual; /* matches only strings that have the format: those that may be written */
    const char *any;   /* matches all of them, so a string without a match surely lacks it */
} td_string_format;

/* NULL if it is unknown. */
const td_string_format *td_string_format_find(const char *name);

#endif
