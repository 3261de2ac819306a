/* The command line: one table of flags, from which parsing and help both come. */
#ifndef TD_CLI_OPTIONS_H
#define TD_CLI_OPTIONS_H

#include "tandem/tandem.h"

#define CLI_MAX_STOPS 64

/* Bits, so that a flag can name several commands. */
typedef enum cli_command {
    CLI_RUN = 1,
    CLI_BENCH = 2,
    CLI_DEVICES = 4,
} cli_command;

/* Texts point into argv. */
typedef struct cli_options {
    const char *model;
    bool help, json;
    tandem_engine_params engine;
    const char *kv_type, *max_token_gap;

    const char *prompt, *input, *chat_template, *stats;
    bool raw, has_seed;
    tandem_request_params request; /* what a line of a batch starts from */
    const char *stops[CLI_MAX_STOPS];

    uint32_t bench_prompt, bench_generate, bench_batch, bench_depth, bench_repeat;
    bool read_rate;
} cli_options;

/* `argv` starts after the command's name. False, after saying why, on wrong usage. */
bool cli_parse(cli_command command, const char *name, int argc, char **argv, cli_options *out);
void cli_print_flags(cli_command command);

#endif
