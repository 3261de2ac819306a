/* Makes the "messages" of a chat from the items or blocks that other protocols have.
 *
 * Neighbours with one role become one message, with a blank line between their texts. So a turn's
 * reasoning, text and calls are rendered as the model wrote them, and templates that need the roles
 * to alternate are content. */
#ifndef TD_SERVER_CORE_TRANSCRIPT_H
#define TD_SERVER_CORE_TRANSCRIPT_H

#include <jansson.h>

#include "common/input.h"

/* Zero is an empty one. */
typedef struct srv_transcript {
    json_t *messages;
    json_t *open; /* the last message, which does not yet have these texts */
    cli_text content, reasoning;
} srv_transcript;

/* Makes sure that the last message has this role. "developer" is "system". */
void srv_transcript_turn(srv_transcript *transcript, const char *role);

/* Begins the message with a call's result. `call_id` may be NULL. */
void srv_transcript_result(srv_transcript *transcript, json_t *call_id);

/* Adds to the last message. */
void srv_transcript_say(srv_transcript *transcript, cli_text text);

/* Adds a note in place of an image or a file in a call's result. A refusal would end the agent's
 * work for good, since each later request has that result too. */
void srv_transcript_leave_out(srv_transcript *transcript);

/* These add to the assistant's turn. `arguments` are an object or its JSON. */
void srv_transcript_think(srv_transcript *transcript, cli_text text);
void srv_transcript_call(srv_transcript *transcript, json_t *call_id, json_t *name,
                         json_t *arguments);

/* The messages. It frees the rest, so call it after a fault too. */
json_t *srv_transcript_finish(srv_transcript *transcript);

#endif
