/* The flags of `tandem serve`. */
#ifndef TD_SERVER_SERVE_FLAGS_H
#define TD_SERVER_SERVE_FLAGS_H

#include "common/engine_flags.h"
#include "common/input.h"

/* Texts point into argv. */
typedef struct srv_options {
    const char **models;
    size_t model_count;
    cli_text names; /* const char *: none, or one for each model */
    const char *host, *api_key, *api_key_file, *template_variables, *stats;
    cli_engine_options engine;
    cli_text origins, hosts; /* one a line */
    uint32_t port, max_connections, max_queue;
    uint64_t max_body_bytes, store_bytes;
    double idle_seconds, drain_seconds, unload_seconds;
    bool is_quiet;
} srv_options;

/* As cli_parse(). Free the options whatever the outcome. */
bool srv_parse_flags(int argc, char **argv, srv_options *out, int *status);
void srv_options_free(srv_options *options);

#endif
