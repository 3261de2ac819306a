/* The routes that answer without the engine. Those with a fault give NULL. */
#ifndef TD_SERVER_OPENAI_LOOKUPS_H
#define TD_SERVER_OPENAI_LOOKUPS_H

#include "common/input.h"
#include "server/core/fault.h"
#include "server/core/names.h"
#include "server/core/served.h"

json_t *srv_tokenizer_info(const srv_served *served);
json_t *srv_detokenize(const srv_served *served, srv_names *ignored, cli_text body,
                       srv_fault *fault);

/* Appends JSON to `out`: a tree of millions of ids would be many times larger. */
void srv_tokenize(const srv_served *served, srv_names *ignored, cli_text body, cli_text *out,
                  srv_fault *fault);

#endif
