/* Tells whether two commands would give a batch the same results. */
#ifndef TD_CLI_SETTINGS_HASH_H
#define TD_CLI_SETTINGS_HASH_H

#include "cli/run_flags.h"

/* Of the model, the chat template and the flags that shape results. Devices, budgets and paths are
 * left out, so that a batch can go on elsewhere. Output files store it: a flag that is added to it
 * must leave it as it is while that flag is not given. */
uint32_t cli_settings_hash(const cli_options *options);

#endif
