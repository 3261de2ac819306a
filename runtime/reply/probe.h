/* Shows a template made-up replies, to see how it writes them. */
#ifndef TD_REPLY_PROBE_H
#define TD_REPLY_PROBE_H

#include "reply/syntax.h"
#include "text/chat.h"

/* In what a template writes for a probe, these and the blanks of delimiter.h stand for what the
 * probe gave it. */
#define TD_PROBED_STRING "\4"
#define TD_PROBED_NUMBER "\5"
#define TD_PROBED_REASONING "\6"
#define TD_PROBED_TEXT "\7"

/* For the JSON of probes. */
#define TD_PROBE_STRING "probedstring"
#define TD_PROBE_NUMBER "7531"
#define TD_PROBE_REASONING                                                         \
    "\"reasoning_content\": \"probedthought\", \"reasoning\": \"probedthought\", " \
    "\"thinking\": \"probedthought\""
#define TD_PROBE_TEXT "\"content\": \"probedtext\""
#define TD_PROBE_NO_TEXT "\"content\": \"\""
#define TD_PROBE_CALL_WITH_ID(id, name, members)                                    \
    "{\"id\": \"" id "\", \"type\": \"function\", \"function\": {\"name\": \"" name \
    "\", \"arguments\": {" members "}}}"
#define TD_PROBE_CALL(members) TD_PROBE_CALL_WITH_ID("probedid1", "probedtoola", members)
#define TD_PROBE_CALLS(calls) "\"tool_calls\": [" calls "]"
#define TD_PROBE_MEMBER "\"probedkeya\": " TD_PROBE_NUMBER
#define TD_PROBE_ONE_CALL TD_PROBE_CALLS(TD_PROBE_CALL(TD_PROBE_MEMBER))

typedef struct td_prober {
    const tandem_chat *chat;
    json_t *variables;
    size_t header; /* bytes between the user's message and the reply, once they are known */
    bool lacks_tools;
    bool lacks_memory;
} td_prober;

/* What the template wrote after the user's message and the header. Empty if it failed. */
typedef struct td_turn {
    char text[2048];
} td_turn;

/* Of a reply that has these fields, as JSON; without any, of the prompt for one. */
td_turn td_probe(td_prober *prober, const char *fields);

/* Of a reply of text, after which the user has spoken again. */
td_turn td_probe_history(td_prober *prober);

/* Where the first token that ends a text is spelled; NULL if none is. */
const char *td_probe_find_end(const td_prober *prober, const char *text);

/* Passes over any empty reasoning at the start of a turn, no further than `end`. */
const char *td_skip_reasoning(const tandem_syntax *syntax, const char *turn, const char *end);

/* The steps of learning, in their order. The first sets the prober's header. */
void td_learn_reasoning(td_prober *prober, tandem_syntax *syntax);
void td_learn_calls(td_prober *prober, tandem_syntax *syntax);
void td_learn_text(td_prober *prober, tandem_syntax *syntax);

/* Adds the spellings that models use and their templates do not show. */
void td_learn_habits(tandem_syntax *syntax);

#endif
