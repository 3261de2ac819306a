/* What a protocol is: it reads a body into a srv_request, and writes a response from events.
 *
 * Everything between the two is the same for all protocols, and is in this folder. One reply gives
 * these events, mixed with those of the request's other replies:
 *
 *     START  ( REASONING?  ARGUMENTS?  TEXT?  (CALL | ARGUMENTS)*  TOKEN )*  END
 *
 * USAGE follows the last END. Text that might be the start of a marker is held back until that is
 * clear, so a TOKEN may have no text before it, or that of several tokens. */
#ifndef TD_SERVER_CORE_PROTOCOL_H
#define TD_SERVER_CORE_PROTOCOL_H

#include "server/core/request.h"

typedef enum srv_event_kind {
    SRV_EVENT_START, /* `token` is the first, which has the prompt's scores if they are wanted */
    SRV_EVENT_REASONING, /* more `text` */
    SRV_EVENT_TEXT,      /* more `text` */
    SRV_EVENT_CALL,      /* a call begins: `call`, `call_id`, and the tool's name in `text` */
    SRV_EVENT_ARGUMENTS, /* more `text` of the JSON of a `call` */
    SRV_EVENT_TOKEN,     /* `token` is what gave the events since the one before */
    SRV_EVENT_END,       /* `ending` */
    SRV_EVENT_USAGE,     /* `usage` is final */
} srv_event_kind;

typedef enum srv_ending {
    SRV_ENDED_TURN,     /* by the model's choice, or at a stop text */
    SRV_ENDED_IN_CALLS, /* likewise, after calls that are whole */
    SRV_ENDED_AT_LIMIT, /* of tokens, or of the context */
} srv_ending;

/* Tokens of a whole request. A prompt counts once, however many replies it has. */
typedef struct srv_usage {
    json_int_t prompt, cached_prompt, generated, reasoning;
} srv_usage;

/* What it points to lasts only as long as the call of write(). */
typedef struct srv_event {
    srv_event_kind kind;
    srv_ending ending;
    size_t reply;
    const char *text; /* whole characters */
    size_t length;
    size_t call; /* counted within the reply */
    const char *call_id;
    const tandem_event *token;
    srv_usage usage; /* so far, in every event */
} srv_event;

typedef struct srv_protocol {
    /* Fills a zeroed request. Returns a *writer*, the protocol's state for the response, or NULL
     * after a fault. The client and the request outlive the writer, but the request's `body` is
     * emptied once it is queued. */
    void *(*open)(const srv_served *served, srv_client *client, cli_text body, srv_request *request,
                  srv_fault *fault);

    /* Appends what is ready to send: server-sent events, or else the whole response at USAGE. A
     * fault ends the request. */
    void (*write)(void *writer, const srv_event *event, cli_text *out, srv_fault *fault);

    /* Appends what a stream sends while it has nothing to say, so that it is not given up. */
    void (*write_wait)(void *writer, cli_text *out);

    /* Appends a fault as the end of the writer's stream; or with NULL, as a response's body. */
    void (*write_fault)(void *writer, const srv_fault *fault, cli_text *out);

    void (*close)(void *writer);
} srv_protocol;

/* The tokens of a body's first prompt, which may be more than the context holds. */
size_t srv_protocol_count(const srv_protocol *protocol, const srv_served *served,
                          srv_client *client, cli_text body, srv_fault *fault);

#endif
