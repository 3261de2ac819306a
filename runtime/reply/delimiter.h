/* The texts that a model writes around the things in its reply, and finding them in a reply that
 * has only partly arrived. */
#ifndef TD_REPLY_DELIMITER_H
#define TD_REPLY_DELIMITER_H

#include <stdbool.h>
#include <stddef.h>

#define TD_SPACE " \t\r\n"

/* The delimiters of calls are *patterns*: white space counts for nothing in them, and these bytes
 * are blanks. Other delimiters stand for themselves. */
#define TD_BLANK_NAME "\1" /* the tool's */
#define TD_BLANK_KEY "\2"  /* an argument's name */
#define TD_BLANK_ID "\3"   /* the call's id or number, which means nothing to us */
#define TD_BLANKS TD_BLANK_NAME TD_BLANK_KEY TD_BLANK_ID

typedef struct td_delimiter {
    char text[256];
} td_delimiter;

#define TD_MAX_SPELLINGS 12U

/* The spellings of one delimiter. The first is the template's. */
typedef struct td_delimiters {
    td_delimiter items[TD_MAX_SPELLINGS];
    size_t count;
} td_delimiters;

/* Cut short, if it does not fit. */
td_delimiter td_delimiter_of(const char *begin, const char *end);
td_delimiter td_delimiter_trimmed(const char *begin, const char *end);

/* Does nothing if it is there already, or if there is no room. */
void td_delimiters_add(td_delimiters *list, td_delimiter item);

bool td_is_space(char c);
bool td_is_word_char(char c);

/* A *unit* is any white space and then a tag, a word, or one other character. A *tag* is written as
 * a control token would be: <like_this> or [LIKE THIS]. These give bytes: of the tag that `text`
 * starts with, or 0; of its first unit; and of the units that two texts both start with. */
size_t td_tag_length(const char *text);
size_t td_unit_length(const char *text);
size_t td_shared_units(const char *a, const char *b);

/* What is left to read of a reply. */
typedef struct td_input {
    const char *at, *end;
    bool is_last; /* no more will come */
} td_input;

void td_input_skip_space(td_input *in);

typedef enum td_match {
    TD_MATCH_NO,
    TD_MATCH_PARTLY, /* the input ends before it is clear */
    TD_MATCH_WHOLLY,
} td_match;

/* Whether the input starts with the text. */
td_match td_match_text(td_input in, const char *text);

typedef struct td_found {
    td_match match;
    const char *at; /* the input's end, if there is none */
    size_t index;   /* of the text, if it is there wholly */
} td_found;

/* The longest of the texts that the input starts with. Empty ones are passed over. Unless the input
 * is the last, one that is there partly comes before those that are there wholly. */
td_found td_match_any(td_input in, const char *const *texts, size_t count);

/* The same for the first place that has any of them. */
td_found td_find_any(td_input in, const char *const *texts, size_t count);

/* What may fill the blank for a name or a key, and what did. */
typedef struct td_filling {
    const char *const *known;
    size_t known_count;
    bool takes_others;

    const char *text; /* in the input */
    size_t length, index;
} td_filling;

/* If the input starts with the pattern, moves past its last character that is no white space.
 * `filling` may be NULL for one that has no name or key. */
td_match td_match_pattern(td_input *in, const char *pattern, td_filling *filling);

/* The same for a key, and then the pattern. */
td_match td_match_key(td_input *in, const char *pattern, td_filling *key);

/* The same for the spelling that reaches furthest. */
td_match td_match_patterns(td_input *in, const td_delimiters *patterns, td_filling *filling);

#endif
