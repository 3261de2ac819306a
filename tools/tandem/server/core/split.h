/* Splits a reply into reasoning, content and calls of tools, however its text is cut up. */
#ifndef TD_SERVER_CORE_SPLIT_H
#define TD_SERVER_CORE_SPLIT_H

#include "common/input.h"
#include "server/core/call_forms.h"

#define SRV_THINK "<think>"
#define SRV_THINK_END "</think>"
#define SRV_MAX_NAME_BYTES 64 /* of a tool */
#define SRV_NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

typedef enum srv_thinking {
    SRV_NO_THINKING,
    SRV_MAY_THINK,
    SRV_IS_THINKING, /* the prompt has opened the reasoning */
} srv_thinking;

/* Zero makes everything content. */
typedef struct srv_split_rules {
    srv_thinking thinking;
    const srv_call_form *form;
    json_t *openers;    /* texts that, at the start of the answer, begin a call */
    const char *marker; /* one that does so anywhere */
} srv_split_rules;

typedef struct srv_call {
    char name[SRV_MAX_NAME_BYTES + 1];
    cli_text arguments;
} srv_call;

/* Zero is one that has been given nothing. The owner may empty the texts. */
typedef struct srv_split {
    cli_text reasoning, content;
    srv_call *calls;
    size_t call_count;

    cli_text held; /* until it is clear where it belongs */
    unsigned state, depth;
    bool is_quoted, is_escaped;
} srv_split;

/* `text` has whole characters. The grammar has made sure that calls are well formed. */
void srv_split_push(srv_split *split, const srv_split_rules *rules, const char *text, size_t length,
                    bool is_last);
void srv_split_free(srv_split *split);

bool srv_split_is_reasoning(const srv_split *split);

/* Whether there are calls, and none is cut short. */
bool srv_split_has_called(const srv_split *split);

#endif
