/* The two ways in which `tandem run` generates. Each returns the exit status. */
#ifndef TD_CLI_RUN_H
#define TD_CLI_RUN_H

#include "cli/request.h"

typedef struct cli_run {
    const cli_options *options;
    tandem_model *model;
    cli_template template;
    tandem_engine *engine;
    bool was_cut_short; /* steps may be in flight that are not worth waiting for */
} cli_run;

/* `input` is the prompt, or with --input the `count` lines of a batch. */
int cli_run_batch(cli_run *run, cli_text input, size_t count);

/* A chat on the terminal. */
int cli_run_chat(cli_run *run);

#endif
