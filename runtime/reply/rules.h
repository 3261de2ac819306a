/* What stands behind the public tandem_reply_rules: a syntax, a prompt's end, and tools. */
#ifndef TD_REPLY_RULES_H
#define TD_REPLY_RULES_H

#include <stdatomic.h>

#include "base/error.h"
#include "reply/syntax.h"

/* Where the prompt leaves the model. */
typedef enum td_reply_start {
    TD_START_FREE, /* it may reason, if its syntax has reasoning */
    TD_START_IN_REASONING,
    TD_START_AFTER_REASONING,
    TD_START_IN_TEXT,
} td_reply_start;

/* Immutable but for `users`. */
struct tandem_reply_rules {
    atomic_uint users;
    tandem_syntax syntax;
    td_reply_start start;
    bool is_continued; /* the reply goes on from a message, so its first white space counts */

    /* The tools that may be called. Schemas are kept only where reading needs their types, and as
     * text, since a request may wait long. */
    char **names, **schemas;
    size_t tool_count;
    bool has_strict_tool, is_single_call;

    bool has_free_text; /* the answer has no grammar of its own */
    bool has_text_after_calls;
    char *grammar; /* NULL if the reply needs none */
};

/* Adds a user, who then calls tandem_reply_rules_destroy(). */
tandem_reply_rules *td_reply_rules_share(const tandem_reply_rules *rules);

/* Whether text has an opening of its own, so that sections of any kind may follow each other. */
static inline bool td_has_text_sections(const tandem_syntax *syntax)
{
    return syntax->text_open.count > 0;
}

/* What must follow a tool's name for a bare opening to start a call. */
static inline const char *td_bare_name_end(const td_call_syntax *calls)
{
    return calls->head.items[0].text[1] == '"' ? "\"" : "";
}

#endif
