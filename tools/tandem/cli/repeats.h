/* Counts how often each request of a batch has come before, so that under --seed each repeat can
 * draw differently. The counts are a hash table in a scratch file, since there is one for every
 * distinct line. */
#ifndef TD_CLI_REPEATS_H
#define TD_CLI_REPEATS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Zero is one that is not open. */
typedef struct cli_repeats {
    FILE *file;
    size_t slot_count;
} cli_repeats;

/* For at most that many lines. False after saying why. */
bool cli_repeats_open(cli_repeats *out, size_t line_count);
void cli_repeats_close(cli_repeats *repeats);

/* Counts a line, and gives how many before it asked for the same. Labels such as "custom_id", and
 * the order of fields, make no difference. False, with errno, if the scratch file fails. */
bool cli_repeats_add(cli_repeats *repeats, json_t *line, uint64_t *out_earlier);

#endif
