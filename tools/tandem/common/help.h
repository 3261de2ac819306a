/* A command's --help, from its tables. packaging/completion.bash reads it too. */
#ifndef TD_COMMON_HELP_H
#define TD_COMMON_HELP_H

#include "common/flags.h"

void cli_print_help(const cli_command *command, const cli_flag_group *groups);

#endif
