/* UTF-8 strings in which each byte is marked as foreign or not. */
#ifndef TD_JINJA_STRING_H
#define TD_JINJA_STRING_H

#include "jinja/run.h"

/* Zero is the empty string, and appending to it builds one. Bytes never change once written, so
 * strings share them; the one string that has `spare` may write after its end. */
typedef struct jinja_string {
    char *data;
    uint8_t *marks; /* NULL if no byte is foreign */
    size_t size, spare;
    size_t length; /* in characters; 0 if they have not been counted */
} jinja_string;

/* For "%.*s" in a message. */
#define JINJA_QUOTE(s) (int)jinja_prefix_bytes((s), 100), (s)->size ? (s)->data : ""

/* Borrows the bytes. */
jinja_string jinja_string_of(const char *data, size_t size);
jinja_string jinja_literal(const char *text);
jinja_string jinja_part(const jinja_string *s, size_t begin, size_t end);

void jinja_add(jinja_run *r, jinja_string *to, const jinja_string *s);
void jinja_add_part(jinja_run *r, jinja_string *to, const jinja_string *s, size_t begin,
                    size_t end);
void jinja_add_bytes(jinja_run *r, jinja_string *to, const char *data, size_t size,
                     bool is_foreign);
void jinja_add_text(jinja_run *r, jinja_string *to, const char *text);
void jinja_add_char(jinja_run *r, jinja_string *to, int32_t c, bool is_foreign);
void jinja_add_copies(jinja_run *r, jinja_string *to, const jinja_string *s, int64_t count);

/* For short ASCII, such as numbers. */
TD_PRINTF(4)
void jinja_add_format(jinja_run *r, jinja_string *to, bool is_foreign, const char *format, ...);

/* A copy of `s` to append to. It takes over the spare room, so that a string which grows in a loop
 * costs linear time and memory. */
jinja_string jinja_extend(jinja_string *s);

/* A copy that ends with a NUL. */
const char *jinja_c_string(jinja_run *r, const jinja_string *s);

bool jinja_is_foreign(const jinja_string *s, size_t at);
bool jinja_string_is(const jinja_string *s, const char *text);
int jinja_string_compare(const jinja_string *a, const jinja_string *b);

/* The character at *at, or before it; *at moves over it. */
int32_t jinja_char_next(const jinja_string *s, size_t *at);
int32_t jinja_char_previous(const jinja_string *s, size_t *at);

size_t jinja_string_length(jinja_run *r, jinja_string *s);

/* The byte at which a character starts, or the size. */
size_t jinja_string_offset(jinja_run *r, jinja_string *s, size_t index);

/* The bytes of the whole characters that fit in `most`. */
size_t jinja_prefix_bytes(const jinja_string *s, size_t most);

#define JINJA_NOWHERE SIZE_MAX

/* The first match that starts at or after `from`; the last that ends by `end`. */
size_t jinja_find(jinja_run *r, const jinja_string *s, const jinja_string *needle, size_t from);
size_t jinja_find_last(jinja_run *r, const jinja_string *s, const jinja_string *needle, size_t end);

#endif
