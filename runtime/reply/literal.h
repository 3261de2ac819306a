/* Rewrites one value as JSON while it arrives: from JSON, which passes as it is, from Python's
 * literals, or from Gemma's, whose keys are bare and whose strings stand between two tokens.
 *
 * It checks nothing. What it makes is JSON if a grammar has held the value to its notation. */
#ifndef TD_REPLY_LITERAL_H
#define TD_REPLY_LITERAL_H

#include "base/alloc.h"
#include "reply/delimiter.h"

/* Text that is being made. After a lack of memory it is incomplete, and says so. */
typedef struct td_sink {
    td_bytes bytes;
    bool lacks_memory;
} td_sink;

void td_sink_put(td_sink *sink, const void *data, size_t size);
void td_sink_put_text(td_sink *sink, const char *text);

/* As the inside of a JSON string. */
void td_sink_put_escaped(td_sink *sink, const char *begin, const char *end);

/* Zero is one that has read nothing. After a whole value it is ready for the next. */
typedef struct td_literal {
    td_sink open;      /* the brackets that are not closed yet */
    const char *quote; /* that will close the string, inside one */
    bool expects_key;
} td_literal;

/* Takes what it can of the input. True once the value is whole. `own_quote` may be empty. */
bool td_literal_read(td_literal *literal, const char *own_quote, td_input *in, td_sink *out);
void td_literal_destroy(td_literal *literal);

#endif
