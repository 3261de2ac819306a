/* The sampling fields, as a line of a batch and a request to the server have them. */
#ifndef TD_COMMON_SAMPLING_H
#define TD_COMMON_SAMPLING_H

#include <jansson.h>

#include "tandem/tandem.h"

/* What a request's parameters point to. Its texts are the JSON's own. */
typedef struct cli_sampling_lists {
    const char **stops, **breakers;
    int32_t *stop_tokens;
    tandem_logit_bias *biases;
} cli_sampling_lists;

bool cli_sampling_has(const char *key);

/* Checks the kind of the value. The library checks its range. */
bool cli_sampling_read(tandem_request_params *params, cli_sampling_lists *lists, const char *key,
                       json_t *value, tandem_error *err);
void cli_sampling_free(cli_sampling_lists *lists);

/* 16.0 counts: some writers have only one kind of number. */
bool cli_is_whole(const json_t *value, double min, double max);
bool cli_read_count(const char *key, const json_t *value, double min, uint32_t *out,
                    tandem_error *err);

/* For free(). NULL unless it is a list of whole numbers. */
int32_t *cli_read_ids(const json_t *list);

/* Fills `err`, and returns false. */
__attribute__((format(printf, 2, 3))) bool cli_refuse(tandem_error *err, const char *format, ...);

uint64_t cli_random(void);

#endif
