/* The regular expressions of tokenizers. They are written for Oniguruma and run by PCRE2. */
#ifndef TD_TEXT_PATTERN_H
#define TD_TEXT_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct td_pattern td_pattern;

/* Refuses an expression that the two libraries would read differently. */
tandem_status td_pattern_create(const char *source, bool is_literal, td_pattern **out,
                                tandem_error *err);
void td_pattern_destroy(td_pattern *pattern);

/* One thread's working memory, for texts of about `text_bytes`. NULL if memory runs out. */
typedef struct td_matcher td_matcher;

td_matcher *td_matcher_create(size_t text_bytes);
void td_matcher_destroy(td_matcher *matcher);

/* A walk over the matches in a UTF-8 text. Start it with `text` and `length` alone. */
typedef struct td_search {
    const char *text;
    size_t length;
    size_t begin, end; /* of the last match, which may be empty */
    bool found;
} td_search;

/* Moves to the next match. After the last, `found` is false, and `begin` and `end` are `length`. */
tandem_status td_pattern_next(const td_pattern *pattern, td_matcher *matcher, td_search *search,
                              tandem_error *err);

#endif
