/* How a model writes a reply, as data that is learnt from its template. docs/tools.md has examples.
 *
 * A reply is *sections*, and then any calls. If those are enclosed, text and calls may follow:
 *
 *     reasoning   reasoning_open ... reasoning_close
 *     text        text_open ... text_close           most syntaxes have neither
 *     calls       first HEAD ARGUMENTS (between HEAD ARGUMENTS)* last
 *
 * A call's head starts with the tool's name. Its arguments are an object in braces, or else
 * *members*, each of which is
 *
 *     before KEY spelling.open VALUE spelling.close end after_end
 *
 * Hermes, for one, has `<tool_call>{"name": "` as `first`, `NAME", "arguments":` as the head, and
 * `}</tool_call>` as `last`. */
#ifndef TD_REPLY_SYNTAX_H
#define TD_REPLY_SYNTAX_H

#include "reply/delimiter.h"
#include "reply/types.h"
#include "tandem/chat.h"

/* What a member has around a value of certain types. */
typedef struct td_value_spelling {
    unsigned types;
    td_delimiter open; /* a pattern, from the key on */
    td_delimiter close;
} td_value_spelling;

typedef struct td_member_syntax {
    td_delimiter before, between; /* patterns */
    td_value_spelling spellings[8];
    size_t spelling_count;

    /* A string is written as it is, up to `end`. Without an `end`, it is quoted as in Python. */
    td_delimiter end;
    td_delimiter after_end;             /* a pattern */
    td_delimiter pad_before, pad_after; /* white space around a value that is no part of it */

    /* If set, objects and arrays are members again, and an array's all have this key. */
    td_delimiter item;
} td_member_syntax;

typedef struct td_call_syntax {
    td_delimiters first, head, between, last; /* patterns; with no `between`, one call a reply */

    /* How `first` is recognised. A *marker* starts the calls wherever it stands. A *bare* opening
     * could as well be text, so it counts only at a section's start, and before a tool's name. */
    td_delimiters markers, bare;

    /* `last` ends in the tag that closes the marker, as </tool_call> does. Any other ending may be
     * the end of the model's turn, after which it would make up the tool's result. */
    bool is_enclosed;

    bool has_members;
    td_member_syntax members;
    td_delimiter quote; /* if an object's strings stand between two of these, and keys are bare */
} td_call_syntax;

typedef struct td_token_list {
    int32_t ids[64];
    size_t count;
} td_token_list;

/* It holds no pointers, so it may be copied. */
struct tandem_syntax {
    unsigned features; /* TANDEM_SYNTAX_* */
    td_delimiter reasoning_open, reasoning_close;
    td_delimiters text_open, text_close;
    td_call_syntax calls;

    td_token_list section_controls; /* the control tokens in the delimiters of sections */
    td_token_list reasoning_end;    /* spells reasoning_close */
};

#endif
