/* The steps by which every protocol turns a conversation and its tools into a request.
 *
 * A protocol first rewrites its body into a chat, as templates take one (docs/chat.md): "messages",
 * "tools" and the fields of settings.h. Beside that it adds each tool here, and says which of them
 * may or must be called. srv_chat_finish() then gives the request its prompt and its rules. */
#ifndef TD_SERVER_CORE_CHAT_H
#define TD_SERVER_CORE_CHAT_H

#include "server/core/shape.h"

/* Zero, but for the shape's `tools_field`, is one without tools. */
typedef struct srv_chat {
    srv_shape shape;
    json_t *places;  /* from a tool's name to its index */
    bool has_subset; /* only the tools that were named may be called */
} srv_chat;

void srv_chat_free(srv_chat *chat);

/* A tool as templates take it. The last two may be NULL, and none is taken over. */
json_t *srv_chat_tool(json_t *name, json_t *description, json_t *schema);

/* `function` has "name" and perhaps "parameters", and must outlive the chat. The client's body has
 * it at `path`, with its schema under `schema_key`. */
bool srv_chat_add_tool(srv_chat *chat, const json_t *function, bool is_strict, const char *path,
                       const char *schema_key, srv_fault *fault);

/* Adds a tool to those that may be called, which are otherwise all. `field` is for faults. */
bool srv_chat_allow(srv_chat *chat, const json_t *name, const char *field, srv_fault *fault);

/* From "none", "required" or "any". Any other word, or NULL, leaves it to the model. */
srv_calling srv_calling_of(const json_t *word);

/* Call it after the tools have been added and allowed. */
bool srv_chat_choose(srv_chat *chat, srv_calling calling, const char *field, srv_fault *fault);

/* Takes out of the messages what would only do harm: a billing line at the head of the system
 * prompt, which changes with each request, and lone surrogates in the arguments of calls. */
void srv_chat_tidy(json_t *messages);

/* The request must have its `prompt_field`. */
bool srv_chat_finish(srv_chat *chat, srv_request *request, const srv_served *served,
                     srv_fault *fault);

#endif
