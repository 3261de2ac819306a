/* The file that --stats writes. */
#ifndef TD_CLI_STATS_H
#define TD_CLI_STATS_H

#include <stdio.h>

#include "tandem/tandem.h"

/* Opens it without emptying it, so that a wrong path is found before the work and costs nothing.
 * NULL after saying why. */
FILE *cli_stats_open(const char *path, const char *model, const char *input);

/* Replaces its contents and closes it. False after saying why. */
bool cli_stats_write(FILE *file, const char *path, tandem_engine *engine);

#endif
