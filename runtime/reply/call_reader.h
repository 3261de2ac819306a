/* Reads the calls of a reply while they arrive, and gives each one's name and the JSON of its
 * arguments. */
#ifndef TD_REPLY_CALL_READER_H
#define TD_REPLY_CALL_READER_H

#include "reply/literal.h"
#include "reply/rules.h"
#include "tandem/engine.h"

typedef enum td_call_state {
    TD_CALL_FIRST,
    TD_CALL_HEAD,
    TD_CALL_OBJECT,
    TD_CALL_MEMBER,    /* or the end of the members */
    TD_CALL_NESTED,    /* a value that may be members again */
    TD_CALL_VALUE,     /* before it is known which of the next three it is */
    TD_CALL_LITERAL,   /* a value that shows where it ends */
    TD_CALL_STRING,    /* written as it is */
    TD_CALL_UNDECIDED, /* a string, unless it turns out to be the literal of another type */
    TD_CALL_VALUE_END,
    TD_CALL_AFTER_END,
    TD_CALL_BETWEEN,
    TD_CALL_LAST,
    TD_CALL_CLOSED, /* the syntax's `last` has been passed */
    TD_CALL_BROKEN, /* the text is no call, as only that of reasoning can be */
} td_call_state;

/* Zero, but for the rules, is one that has read nothing. */
typedef struct td_call_reader {
    const tandem_reply_rules *rules;
    bool stops_at_close; /* after a whole `last`, even where that could go on to be a `between` */
    td_call_state state;
    uint32_t call_count;

    /* What has been read since it was last emptied: tandem_call_delta, whose `arguments` are not
     * set, and those arguments one after the other. */
    td_sink deltas, arguments;

    td_literal literal;
    json_t *schema;  /* of the tool, if its arguments are members */
    td_sink keys;    /* const char *: the schema's properties */
    td_sink path;    /* the keys of the members that are open, each with its NUL */
    td_sink closers; /* for each value that is members again, the bracket that will close it */
    bool follows_member;
    const td_value_spelling *spelling;
    unsigned types; /* that the member's value may have */
    td_sink value;  /* an undecided one */
} td_call_reader;

/* Takes what it can of the input, which starts with the syntax's `first`. */
void td_call_reader_read(td_call_reader *reader, td_input *in);

/* Whether what it has read is whole calls, and `rest` no more than what ends them. */
bool td_call_reader_is_whole(const td_call_reader *reader, td_input rest);

bool td_call_reader_lacks_memory(const td_call_reader *reader);
void td_call_reader_destroy(td_call_reader *reader);

#endif
