/* The flags of every command that makes or plans an engine. */
#ifndef TD_COMMON_ENGINE_FLAGS_H
#define TD_COMMON_ENGINE_FLAGS_H

#include "common/flags.h"
#include "common/model.h"
#include "tandem/tandem.h"

typedef struct cli_engine_options {
    tandem_engine_params params;
    const char *max_token_gap, *chat_template;
    cli_model_path draft_path;
} cli_engine_options;

/* Sets the defaults, and gives the group that fills them in. */
cli_flag_group cli_engine_flags(cli_engine_options *options);

/* A further group, for the commands that answer users' prompts. */
cli_flag_group cli_prompt_cache_flags(cli_engine_options *options);

/* Call it after parsing. False, after saying why, if the flags make no sense together. */
bool cli_engine_settle(cli_engine_options *options);

#endif
