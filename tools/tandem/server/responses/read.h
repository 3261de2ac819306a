/* Reading a request for a response. read.c has the whole, items.c the input and tools.c the tools.
 */
#ifndef TD_SERVER_RESPONSES_READ_H
#define TD_SERVER_RESPONSES_READ_H

#include "server/core/chat.h"
#include "server/core/transcript.h"

/* "encrypted_content" is this and the reasoning, which the client is shown anyway. Some clients
 * send back nothing else of it. */
#define SRV_PLAIN_REASONING "plain:"

/* A model knows only functions, so a custom tool is one with a text of this name. */
#define SRV_CUSTOM_ARGUMENT "input"

/* What a writer keeps of a body. The texts are much smaller than their trees. */
typedef struct srv_response_options {
    cli_text echo;   /* the members of a response that repeat the request's */
    cli_text inputs; /* for srv_record_put() */

    /* From the name that the model knows a tool by, to the "type", "name" and any "namespace" of
     * its calls. Plain functions are not in it. */
    json_t *callees;

    bool is_stored, has_logprobs, has_encrypted_content;
    uint32_t top_logprobs;
} srv_response_options;

/* Fills a zeroed request and options. Free both after a fault too. */
bool srv_response_read(const srv_served *served, srv_client *client, cli_text body,
                       srv_request *request, srv_response_options *options, srv_fault *fault);
void srv_response_options_free(srv_response_options *options);

/* A body that is being read. */
typedef struct srv_response_reader {
    srv_client *client;
    srv_response_options *options;
    srv_fault *fault;

    srv_transcript transcript;
    srv_chat chat;
    json_t *tools;           /* as templates take them */
    size_t recalled_bytes;   /* of JSON from the store */
    uint64_t borrowed_bytes; /* from the client's account, to read that */
} srv_response_reader;

/* Adds the conversation of "previous_response_id", and then "input". */
bool srv_response_read_items(srv_response_reader *reader, json_t *body);

/* Adds a list of tools that the body has at `path`, and removes from it those that are left out.
 * With `may_repeat`, one that is known already is passed over. */
bool srv_response_read_tools(srv_response_reader *reader, json_t *tools, const char *path,
                             bool may_repeat);
bool srv_response_read_choice(srv_response_reader *reader, const json_t *choice);

/* The name that the model knows a tool by. `space` is its namespace's, or NULL. */
json_t *srv_qualified_name(const json_t *space, json_t *name);

#endif
