/* The flags of `tandem run`. */
#ifndef TD_CLI_RUN_FLAGS_H
#define TD_CLI_RUN_FLAGS_H

#include "common/engine_flags.h"

/* Texts point into argv. */
typedef struct cli_options {
    const char *model;
    cli_engine_options engine;
    const char *prompt, *input, *output, *system, *template_variables, *stats;
    bool json, raw;
    bool has_seed, has_temperature, has_top_k, has_top_p, has_min_p; /* the flag was given */
    tandem_request_params request; /* what a line of a batch starts from */
    const char *stops[TANDEM_MAX_STOPS];
} cli_options;

/* As cli_parse(). */
bool cli_run_parse(const cli_command *command, int argc, char **argv, cli_options *out,
                   int *status);

/* Says so if the flags ask for a filter that does nothing at this temperature. */
void cli_warn_of_idle_filters(const cli_options *options, float temperature);

#endif
