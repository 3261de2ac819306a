/* The fields of each route, after OpenAI's specification. */
#ifndef TD_SERVER_OPENAI_TABLES_H
#define TD_SERVER_OPENAI_TABLES_H

#include "server/core/fields.h"

#define SRV_MAX_REPLIES 256 /* to one request */

extern const srv_field srv_chat_fields[], srv_completion_fields[];
extern const srv_field srv_tokenize_fields[], srv_detokenize_fields[];

#define SRV_MAX_PASSAGES 2048U /* in one request, as OpenAI has it */

extern const srv_field srv_embedding_fields[], srv_rerank_fields[];

#endif
