/* The settings of a chat on the terminal, which /set changes. */
#ifndef TD_CLI_CHAT_SETTINGS_H
#define TD_CLI_CHAT_SETTINGS_H

#include <jansson.h>
#include <stdio.h>

#include "cli/run_flags.h"

typedef struct cli_chat_settings {
    tandem_request_params params;   /* what each turn starts from */
    tandem_request_params defaults; /* with what the model suggests, and without the flags */
    unsigned chosen;                /* a bit for each setting that the user has given */
} cli_chat_settings;

/* The flags, and for the rest what the model suggests. If it suggests nothing, that is greedy. */
cli_chat_settings cli_chat_settings_start(const tandem_model *model, const cli_options *options);

/* With a fresh seed, unless one was chosen. */
tandem_request_params cli_chat_settings_for_turn(const cli_chat_settings *settings);

/* `value` is as a flag's, or "default". On failure nothing changes. */
bool cli_chat_settings_set(cli_chat_settings *settings, const char *name, const char *value,
                           tandem_error *err);

void cli_chat_settings_print(const cli_chat_settings *settings, FILE *to);

/* Those that were chosen, as an object for json_decref(); and back, changing nothing on failure. */
json_t *cli_chat_settings_save(const cli_chat_settings *settings);
bool cli_chat_settings_load(cli_chat_settings *settings, json_t *saved, tandem_error *err);

#endif
