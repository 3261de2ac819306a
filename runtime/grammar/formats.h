/* The formats of strings that JSON Schema names. */
#ifndef TD_GRAMMAR_FORMATS_H
#define TD_GRAMMAR_FORMATS_H

/* A regular expression for the format's usual spellings; NULL if it is unknown. */
const char *td_format_pattern(const char *name);

#endif
