/* The fields that every protocol takes alike: sampling and reasoning, as OpenAI
 * spells them and as llama.cpp, vLLM, Ollama and LM Studio do. */
#ifndef TD_SERVER_CORE_SETTINGS_H
#define TD_SERVER_CORE_SETTINGS_H

#include "server/core/fields.h"
#include "server/core/request.h"

/* A protocol's table leads on to one of these. The second has all of the first. */
extern const srv_field srv_sampling_fields[], srv_conversation_fields[];

/* Gives a checked body our names for the fields that it has under others. Ours win. */
void srv_settings_respell(json_t *body);

/* Parses and respells the body, and fills a zeroed request with all that it says but the prompt and
 * the grammar. */
bool srv_settings_read(srv_request *request, const srv_served *served, cli_text body,
                       const srv_field *table, srv_client *client, srv_fault *fault);

#endif
