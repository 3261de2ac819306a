/* The two ways in which `tandem run` generates. Each returns the exit status. */
#ifndef TD_CLI_RUN_H
#define TD_CLI_RUN_H

#include "cli/journal.h"
#include "cli/request.h"

typedef struct cli_run {
    const cli_options *options;
    tandem_model *model;
    cli_template template;
    tandem_engine *engine;
    bool was_cut_short; /* steps may be in flight that are not worth waiting for */

    cli_text prompt;     /* without --input */
    cli_lines input;     /* with it */
    size_t count;        /* of requests */
    cli_journal journal; /* with --output */
} cli_run;

/* Generates for the prompt, or for the lines of the input that the journal lacks. */
int cli_run_batch(cli_run *run);

/* A chat on the terminal. */
int cli_run_chat(cli_run *run);

#endif
