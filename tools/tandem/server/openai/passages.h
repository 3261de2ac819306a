/* /v1/embeddings and /v1/rerank, which give an embedder a list of passages and answer in one
 * piece. The second follows Cohere's and Jina's route, since OpenAI has none. */
#ifndef TD_SERVER_OPENAI_PASSAGES_H
#define TD_SERVER_OPENAI_PASSAGES_H

#include <stdatomic.h>

#include "server/core/client.h"
#include "server/core/served.h"

typedef struct srv_passages srv_passages;

/* Reads a body for the model's own task. NULL after a fault. The model, which must be loaded, and
 * the client outlive the result. */
srv_passages *srv_passages_read(const srv_served *served, srv_client *client, cli_text body,
                                srv_fault *fault);

/* Computes the response and appends it, unless there is a fault. It gives up once the client has
 * left or *must_stop is set. Gives the tokens that were computed. */
uint64_t srv_passages_answer(srv_passages *passages, const atomic_bool *must_stop, cli_text *out,
                             srv_fault *fault);

/* Takes NULL. */
void srv_passages_destroy(srv_passages *passages);

#endif
