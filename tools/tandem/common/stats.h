/* Statistics as JSON and as text, and the file that --stats writes. */
#ifndef TD_COMMON_STATS_H
#define TD_COMMON_STATS_H

#include <jansson.h>
#include <stdio.h>

#include "tandem/tandem.h"

/* `timing` is "measured", "paced" or "simulated". */
json_t *cli_stats_json(const tandem_stats *stats, const char *timing);
void cli_stats_print(const tandem_stats *stats, const char *timing);

/* As cli_output_open(). `trace_path` is that of --trace, or NULL. */
FILE *cli_stats_open(const char *path, const char *trace_path);

/* These replace its contents and close it; the first releases `stats`. False after saying why. */
bool cli_stats_save(FILE *file, const char *path, json_t *stats);
bool cli_stats_write(FILE *file, const char *path, tandem_engine *engine);

#endif
