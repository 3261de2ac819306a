/* A request for text, in no protocol's terms: what a protocol reads a body into. */
#ifndef TD_SERVER_CORE_REQUEST_H
#define TD_SERVER_CORE_REQUEST_H

#include "common/input.h"
#include "common/sampling.h"
#include "server/core/client.h"
#include "server/core/conversation.h"
#include "server/core/fault.h"
#include "server/core/served.h"

typedef struct srv_prompt {
    int32_t *ids;
    size_t count;
    size_t shared_count; /* of those, that other conversations are likely to start with */
    cli_text text;       /* empty for a conversation */
} srv_prompt;

/* Its replies are numbered through: those to the first prompt, then those to the second. */
typedef struct srv_request {
    srv_prompt *prompts;
    size_t prompt_count;
    uint32_t replies_per_prompt;
    bool is_streamed;
    bool is_scoring; /* only the prompts matter: the one token that the engine gives is dropped */

    tandem_request_params params; /* all but the prompt, the grammar and the rules */
    cli_sampling_lists lists;     /* what `params` points to */
    char *grammar;                /* for prompts that are no conversation; may be NULL */

    /* Of a conversation. Its prompt's text is kept only until the rules are made. */
    tandem_reply_rules *rules;
    tandem_prompt rendered;
    size_t continued_len;
    bool has_short_ids; /* for calls */

    const char *cache_salt; /* the client's own, in `body`; may be NULL */
    cli_text prefix_salt;

    /* For faults, which name fields as the client spelled them. */
    json_t *body;
    const char *prompt_field, *grammar_field;
} srv_request;

/* These give a request its prompts. First say how many there will be. */
void srv_request_reserve(srv_request *request, size_t prompt_count);
bool srv_request_add_text(srv_request *request, const srv_served *served, const char *text,
                          size_t length, srv_fault *fault);

/* Takes over `ids`. */
bool srv_request_add_ids(srv_request *request, const srv_served *served, int32_t *ids, size_t count,
                         srv_fault *fault);

/* Then call srv_shape_reply(). conversation.h has the arguments. */
bool srv_request_add_conversation(srv_request *request, const srv_served *served,
                                  json_t *conversation, const char *tools_field, srv_fault *fault);

/* Whether each prompt has tokens, and leaves room for a reply. */
bool srv_request_check_lengths(const srv_request *request, uint32_t context, srv_fault *fault);

/* Has the request share prefixes only with those that have the same key and the same cache_salt. */
void srv_request_set_salt(srv_request *request, size_t key_number);

/* The most memory that the server and the engine hold for it, but for its replies' text. */
uint64_t srv_request_bytes(const srv_request *request, uint32_t context);

/* The field to name for a fault that the engine finds and does not place. */
const char *srv_request_suspect(const srv_request *request);

void srv_request_free(srv_request *request);

#endif
