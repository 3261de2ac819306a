/* The states of a td_call_reader in which it reads arguments that are members. */
#ifndef TD_REPLY_MEMBERS_H
#define TD_REPLY_MEMBERS_H

#include "reply/call_reader.h"

/* `schema` is the text of the tool's, or NULL. */
void td_members_start(td_call_reader *r, const char *schema);

/* Gives the next state, which is the same one if more input is needed. */
td_call_state td_members_advance(td_call_reader *r, td_input *in);

/* The state after something that had to come. */
static inline td_call_state td_after_match(const td_call_reader *r, td_match match,
                                           td_call_state next)
{
    if (match == TD_MATCH_PARTLY)
        return r->state;
    return match == TD_MATCH_WHOLLY ? next : TD_CALL_BROKEN;
}

#endif
