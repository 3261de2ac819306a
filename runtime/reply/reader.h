/* Splits a reply into reasoning, text and calls while it arrives, however it is cut up. */
#ifndef TD_REPLY_READER_H
#define TD_REPLY_READER_H

#include "reply/call_reader.h"

typedef enum td_section {
    TD_SECTION_START, /* it is not clear yet which kind comes */
    TD_SECTION_REASONING,
    TD_SECTION_TEXT,
    TD_SECTION_FINAL_TEXT, /* in which nothing is a delimiter */
    TD_SECTION_CALLS,
} td_section;

typedef struct td_reader {
    const tandem_reply_rules *rules;
    td_section section;
    bool may_reason;
    bool is_over;     /* a call has begun where no more may be made, and the reply is to end */
    bool drops_space; /* a delimiter has just been passed */

    td_sink held;   /* until it is clear where it belongs */
    size_t scanned; /* bytes of that in which no delimiter starts */

    /* Reasoning from where it seems to make a call. It is one if the reply ends there. */
    td_sink tentative;

    td_sink reasoning, text; /* what the last push gave */
    td_call_reader calls;
} td_reader;

typedef enum td_reply_end {
    TD_REPLY_GOES_ON,
    TD_REPLY_ENDS,
    TD_REPLY_IS_CUT, /* by a limit: what the model left open stays open */
} td_reply_end;

/* The rules must outlive it. */
void td_reader_init(td_reader *reader, const tandem_reply_rules *rules);
void td_reader_destroy(td_reader *reader);

/* What a push gave. It points into the reader, until the next. */
typedef struct td_reading {
    const char *reasoning, *text;
    size_t reasoning_len, text_len;
    const tandem_call_delta *calls;
    size_t call_count;
} td_reading;

/* `text` is whole characters. False if memory runs out. */
bool td_reader_push(td_reader *reader, const char *text, size_t length, td_reply_end end,
                    td_reading *out);

#endif
